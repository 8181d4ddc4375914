package e2e

import (
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

func TestTwoOwnersContextsOfOneNameShareNoHold(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Hosts: 1, Embedded: true})
	mine := c.HeldTask("mine")
	mine.Context = "bench"
	mine.Exclusivity = api.ContextExclusive
	c.StartTask(mine)
	if out := c.Billet("run", "--client", "bob", "--detach", "--id", "theirs", "--context", "bench", "--", "true"); out.Code != 0 {
		t.Fatalf("billet run gives %+v", out)
	}
	if out := c.Billet("why", "theirs"); !strings.Contains(out.Stdout, "another owner's context bench") {
		t.Errorf("billet why gives %+v", out)
	}
	c.Finish("mine")
	c.AwaitState("theirs", api.Succeeded)
}

func TestAnArrayWithBadInputsQuarantinesNoHost(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true})
	array := c.ScriptTask("t", `[ "$BILLET_INDEX" -lt 2 ] || exit 1; hold`)
	array.Count = 8
	array.Resources = api.Resources{api.CPU: harness.CoresPerHost * api.Core}
	c.Submit(array)
	// The last is sent after a pause, by when the first two have run long enough to count as doing well.
	c.AwaitState("t.7", api.Failed)
	c.Finish("t.0", "t.1")
	if set := c.Events("t.0", "t.1").OfKind(api.EventHostQuarantined); len(set) > 0 {
		t.Errorf("bad inputs have sidelined a host: %+v", set)
	}
}

func TestAGangStartsInTheOnlyArrangementThatFits(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Hosts: 2, Embedded: true, AgentFlags: []string{"--capacity", "gpu=8"}})
	var gang []api.Task
	var ids []string
	for rank, gpus := range []api.Quantity{4, 4, 3, 3, 2} {
		member := c.QuickTask(api.MemberID("m", rank))
		member.Gang = "g"
		member.Resources = api.Resources{api.GPU: gpus * api.Device}
		gang = append(gang, member)
		ids = append(ids, member.ID)
	}
	c.Submit(gang...)
	c.CheckRanOnce(ids...)
}

func TestARetriedGangRunsAllItsMembersAgain(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true})
	// Each rank needs the mark of the one before it from the same attempt. The first exits at once, and the last fails once.
	gang := c.ScriptTask("m", `mark "$BILLET_RANK in $BILLET_ATTEMPT"; mark "$BILLET_GANG_HOSTS"
[ "$BILLET_RANK" = 0 ] && exit 0
until grep -q "^$((BILLET_RANK - 1)) in $BILLET_ATTEMPT|" "$dir/marks"; do [ -e "$tester" ] || exit 1; sleep 0.05; done
[ "$BILLET_ATTEMPT" = 2 ] || { hold; exit 1; }`)
	gang.Gang = "g"
	gang.Count = 3
	gang.Retries = 1
	c.Submit(gang)
	expect.Eventually(t, func() error { return expect.That(c.Status("m.0").ExitCode != nil, "the first member has not exited") })
	c.AwaitMark("2 in 1", "m.2")
	c.Release("m.2")
	c.AwaitState("m", api.Succeeded)
	hosts := []string{c.Status("m.0").Host, c.Status("m.1").Host, c.Status("m.2").Host}
	for rank := range hosts {
		id := api.MemberID("m", rank)
		told := c.Marks().Where(strings.Join(hosts, ","), id)
		if c.Status(id).Attempt != 2 || len(told) == 0 || told[len(told)-1].Attempt != 2 {
			t.Errorf("%s ended in attempt %d, and was told the hosts %v in %+v", id, c.Status(id).Attempt, hosts, told)
		}
	}
	c.CheckIdle()
}

func TestAHigherPriorityGoesBeforeAReservation(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Hosts: 1, Embedded: true, WorkerFlags: []string{"--reserve-after", "1s"}})
	c.StartTask(c.HeldTask("long"))
	low := c.QuickTask("low")
	urgent := c.QuickTask("urgent")
	low.Priority = -100
	low.Resources = api.Resources{api.CPU: harness.CoresPerHost * api.Core}
	urgent.Priority = 1000
	c.Submit(low)
	expect.Eventually(t, func() error { return expect.That(c.Status("low").Reserved == "h1", "the host is not reserved") })
	c.Submit(urgent)
	c.AwaitState("urgent", api.Succeeded)
	c.Finish("long")
	c.AwaitState("low", api.Succeeded)
}

func TestADrainAndAMisspeltHostAreNamed(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Hosts: 1, Embedded: true})
	if out := c.Billet("run", "--avoid-host", "H1", "--", "true"); out.Code == 0 || !strings.Contains(out.Stderr, `off "h1"`) {
		t.Errorf("with a misspelt host to avoid, billet run gives %+v", out)
	}
	c.Billet("drain", "h1")
	c.Submit(c.QuickTask("waits"))
	out := c.Billet("why", "waits")
	if !strings.Contains(out.Stdout, "billet drain h1 --undo") || strings.Contains(out.Stdout, "will not help") {
		t.Errorf("billet why gives %+v", out)
	}
	c.Billet("drain", "h1", "--undo")
	c.AwaitState("waits", api.Succeeded)
}
