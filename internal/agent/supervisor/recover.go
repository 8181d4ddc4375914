package supervisor

import (
	"os"
	"slices"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
)

// recoverAttempts takes over the records of earlier supervisors. An attempt
// without an end was cut off from its parent, the only process that could have
// learnt its exit status, so it is killed and counted as lost. One whose
// parent is a retired supervisor is left to that.
func (s *supervisor) recoverAttempts() error {
	entries, err := os.ReadDir(s.dir.records())
	if err != nil {
		return err
	}
	retired := present(s.dir.retiredLock())
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, entry := range entries {
		if s.attempts[entry.Name()] != nil {
			continue
		}
		r := readRecord(s.dir.record(entry.Name()), entry.Name())
		if retired && !r.Over() && r.Revision < revision {
			continue
		}
		a := s.add(r.Status)
		if !r.Over() {
			go func() { s.publish(a, s.abandon(r)) }()
		}
	}
	return nil
}

func (s *supervisor) abandon(r record) record {
	if r.Boot != s.boot {
		return r.lost("the host restarted while it ran")
	}
	logFailure(cgroup.Destroy(r.Cgroups...))
	if r.PID > 1 && r.owns(members(r.PID)) {
		killGroup(r.PID)
	}
	return r.lost("its supervisor process died, so its result is unknown")
}

// owns reports whether the group that now has the attempt's id is still the
// attempt's. The leader may be gone, but a group never changes its session.
func (r record) owns(group []processInfo) bool {
	stranger := func(p processInfo) bool {
		return p.session != r.Session || p.pid == r.PID && p.birth != r.Birth
	}
	group = slices.DeleteFunc(group, func(p processInfo) bool { return p.zombie })
	return len(group) > 0 && !slices.ContainsFunc(group, stranger)
}
