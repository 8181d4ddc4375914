package supervisor

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/workdir"
)

// retiredCgroup returns the cgroup of an attempt that a retired supervisor runs, or "".
func retiredCgroup(dir workdir.Layout) string {
	retired := retiredID(dir)
	if retired == "" {
		return ""
	}
	entries, _ := os.ReadDir(dir.Records())
	for _, entry := range entries {
		r := readRecord(dir.Record(entry.Name()), entry.Name())
		if r.ofRetired(retired) && len(r.Cgroups) > 0 {
			return r.Cgroups[0]
		}
	}
	return ""
}

// retiredID returns the lockID of the retired supervisor, or "" if there is none.
func retiredID(dir workdir.Layout) string {
	var lock unix.Stat_t
	if unix.Lstat(dir.RetiredLock(), &lock) != nil {
		return ""
	}
	return inodeID(&lock)
}

// ofRetired reports whether the supervisor that retiredID names runs the attempt. Earlier revisions name none in their records.
func (r record) ofRetired(id string) bool {
	return id != "" && !r.Over() && (r.Revision < revision || r.Supervisor == id)
}
