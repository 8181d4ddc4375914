package supervisor

import (
	"os"

	"github.com/billet-sched/billet/internal/agent/workdir"
)

// retiredCgroup returns the cgroup of an attempt that a retired supervisor runs, or "".
func retiredCgroup(dir workdir.Layout) string {
	if _, err := os.Lstat(dir.RetiredLock()); err != nil {
		return ""
	}
	entries, _ := os.ReadDir(dir.Records())
	for _, entry := range entries {
		r := readRecord(dir.Record(entry.Name()), entry.Name())
		if r.ofRetired() && len(r.Cgroups) > 0 {
			return r.Cgroups[0]
		}
	}
	return ""
}

// ofRetired reports whether a retired supervisor, if there is one, runs the attempt.
func (r record) ofRetired() bool { return !r.Over() && r.Revision < revision }
