package supervisor

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
)

// Each limit lets a start get one descriptor further, so that every step of it fails once.
func TestHostWithoutDescriptorsDeclines(t *testing.T) {
	t.Parallel()
	needCgroups(t)
	f := open(t, t.TempDir())
	supervisor := f.SupervisorPID()
	var plenty unix.Rlimit
	if err := unix.Prlimit(supervisor, unix.RLIMIT_NOFILE, nil, &plenty); err != nil {
		t.Fatal(err)
	}
	setLimit := func(limit uint64) {
		if err := unix.Prlimit(supervisor, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: plenty.Max}, nil); err != nil {
			t.Fatal(err)
		}
	}
	inUse, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", supervisor))
	for limit := uint64(len(inUse)); ; limit++ {
		key := fmt.Sprint(limit)
		setLimit(limit)
		f.start(confined(key, "dd if=/dev/zero iflag=fullblock bs=64M count=1 2>/dev/null | true; true", cgroup.Limits{Memory: 16 << 20}))
		s := f.await(key, func(s Status) bool { return s.PID != 0 || s.Over() })
		if s.PID != 0 {
			// Whatever failed on the way, the limit holds and the kill is seen.
			f.wantEnd(key, Exited, 137, "its own limit")
			break
		}
		f.wantEnd(key, HostFault, -1, "too many open files")
	}
	setLimit(plenty.Cur)
	if f.SupervisorPID() != supervisor {
		t.Error("the supervisor died")
	}
}
