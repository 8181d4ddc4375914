package tests

import (
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
)

func TestTwoOwnersContextsOfOneNameShareNoHold(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{hosts: 1, embedded: true})
	mine := c.held("mine")
	mine.Context, mine.Exclusivity = "bench", api.ContextExclusive
	c.run(mine)
	if out := c.billet("run", "--client", "bob", "--detach", "--id", "theirs", "--context", "bench", "--", "true"); out.code != 0 {
		t.Fatalf("billet run gives %+v", out)
	}
	if out := c.billet("why", "theirs"); !strings.Contains(out.stdout, "another owner's context bench") {
		t.Errorf("billet why gives %+v", out)
	}
	c.finish("mine")
	c.await("theirs", api.Succeeded)
}

func TestAnArrayWithBadInputsQuarantinesNoHost(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true})
	array := c.script("t", `[ "$BILLET_INDEX" -lt 2 ] || exit 1; hold`)
	array.Count, array.Resources = 8, api.Resources{api.CPU: slotsPerHost * api.Core}
	c.submit(array)
	// The last is sent after a pause, by when the first two have run long enough to count as doing well.
	c.await("t.7", api.Failed)
	c.finish("t.0", "t.1")
	if set := c.events("t.0", "t.1").ofKind(api.EventHostQuarantined); len(set) > 0 {
		t.Errorf("bad inputs have sidelined a host: %+v", set)
	}
}

func TestAGangStartsInTheOnlyArrangementThatFits(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{hosts: 2, embedded: true, agentFlags: []string{"--capacity", "gpu=8"}})
	var gang []api.Task
	var ids []string
	for rank, gpus := range []api.Quantity{4, 4, 3, 3, 2} {
		member := c.quick(api.MemberID("m", rank))
		member.Gang, member.Resources = "g", api.Resources{api.GPU: gpus * api.Device}
		gang, ids = append(gang, member), append(ids, member.ID)
	}
	c.submit(gang...)
	c.checkRanOnce(ids...)
}

func TestARetriedGangRunsAllItsMembersAgain(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true})
	// Each rank needs the mark of the one before it from the same attempt. The first exits at once, and the last fails once.
	gang := c.script("m", `mark "$BILLET_RANK in $BILLET_ATTEMPT"; mark "$BILLET_GANG_HOSTS"
[ "$BILLET_RANK" = 0 ] && exit 0
until grep -q "^$((BILLET_RANK - 1)) in $BILLET_ATTEMPT|" "$dir/marks"; do kill -0 "$tester" || exit 1; sleep 0.05; done
[ "$BILLET_ATTEMPT" = 2 ] || { hold; exit 1; }`)
	gang.Gang, gang.Count, gang.Retries = "g", 3, 1
	c.submit(gang)
	eventually(t, func() error { return unless(c.status("m.0").ExitCode != nil, "the first member has not exited") })
	c.awaitMark("2 in 1", "m.2")
	c.release("m.2")
	c.await("m", api.Succeeded)
	hosts := []string{c.status("m.0").Host, c.status("m.1").Host, c.status("m.2").Host}
	for rank := range hosts {
		id := api.MemberID("m", rank)
		told := c.marks().where(strings.Join(hosts, ","), id)
		if c.status(id).Attempt != 2 || len(told) == 0 || told[len(told)-1].attempt != 2 {
			t.Errorf("%s ended in attempt %d, and was told the hosts %v in %+v", id, c.status(id).Attempt, hosts, told)
		}
	}
	c.checkIdle()
}

func TestAHigherPriorityGoesBeforeAReservation(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{hosts: 1, embedded: true, workerFlags: []string{"--reserve-after", "1s"}})
	c.run(c.held("long"))
	low, urgent := c.quick("low"), c.quick("urgent")
	low.Priority, low.Resources, urgent.Priority = -100, api.Resources{api.CPU: slotsPerHost * api.Core}, 1000
	c.submit(low)
	eventually(t, func() error { return unless(c.status("low").Reserved == "h1", "the host is not reserved") })
	c.submit(urgent)
	c.await("urgent", api.Succeeded)
	c.finish("long")
	c.await("low", api.Succeeded)
}

func TestADrainAndAMisspeltHostAreNamed(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{hosts: 1, embedded: true})
	if out := c.billet("run", "--avoid-host", "H1", "--", "true"); out.code == 0 || !strings.Contains(out.stderr, `off "h1"`) {
		t.Errorf("with a misspelt host to avoid, billet run gives %+v", out)
	}
	c.billet("drain", "h1")
	c.submit(c.quick("waits"))
	if out := c.billet("why", "waits"); !strings.Contains(out.stdout, "billet drain h1 --undo") || strings.Contains(out.stdout, "will not help") {
		t.Errorf("billet why gives %+v", out)
	}
	c.billet("drain", "h1", "--undo")
	c.await("waits", api.Succeeded)
}
