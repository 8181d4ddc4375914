package supervisor

import (
	"fmt"
	"testing"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
)

func TestHostWithoutProcessSlotsDeclines(t *testing.T) {
	t.Parallel()
	f, host := smallHost(t, "pids")
	supervisor := f.SupervisorPID()
	set(t, host, "pids.max", 1)
	f.start(confined("first", "true", cgroup.Limits{}))
	f.wantEnd("first", HostFault, -1, "resource temporarily unavailable")

	// The shortage came before there was a tree, and must not leave the supervisor without one.
	set(t, host, "pids.max", "max")
	f.start(confined("running", "exec sleep 600", cgroup.Limits{}))
	f.treeOf("running")

	set(t, host, "pids.max", 1)
	for i := range 50 {
		f.start(confined(fmt.Sprint(i), "true", cgroup.Limits{}))
	}
	for i := range 50 {
		f.wantEnd(fmt.Sprint(i), HostFault, -1, "resource temporarily unavailable")
	}
	set(t, host, "pids.max", "max")
	if f.SupervisorPID() != supervisor || f.latest["running"].Over() {
		t.Errorf("the supervisor died: %+v", f.latest["running"])
	}
}

func TestEndlessForksLeaveSlotsForOthers(t *testing.T) {
	t.Parallel()
	f, host := smallHost(t, "pids")
	set(t, host, "pids.max", 200)
	// The inner shell gives up at the first fork that fails. Its children stay.
	f.start(confined("forker", `sh -c 'while :; do sleep 600 & done'; echo $$ > full; exec sleep 600`, cgroup.Limits{}))
	pidIn(t, f.dir.Work("forker"), "full")
	f.start(confined("neighbour", "true | true | true | true", cgroup.Limits{}))
	f.wantEnd("neighbour", Exited, 0, "")
}

func TestRemovedCgroupsAreMadeAgain(t *testing.T) {
	t.Parallel()
	needCgroups(t)
	f := open(t, t.TempDir())
	f.start(confined("first", untilReleased, cgroup.Limits{}))
	tree := f.treeOf("first")
	f.release("first")
	f.ended("first")
	if err := cgroup.Destroy(tree...); err != nil {
		t.Fatal(err)
	}
	f.start(confined("plain", "true", cgroup.Limits{}))
	f.wantEnd("plain", Exited, 0, "")
	f.start(confined("limited", "dd if=/dev/zero iflag=fullblock of=/dev/null bs=64M count=1", cgroup.Limits{Memory: 16 << 20}))
	f.wantEnd("limited", Exited, 137, "its own limit")
}

func TestAttemptIsDeclinedWithoutAControllerThatItsHostHasListed(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(confined("a", "true", cgroup.Limits{Required: []string{"absent"}}))
	f.wantEnd("a", HostFault, -1, "cgroup")
}
