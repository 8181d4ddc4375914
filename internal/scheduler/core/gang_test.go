package core

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/pass"
	"github.com/billet-sched/billet/pkg/api"
)

// waitingPairs returns a pool of one host with 8 cores, where so many pairs wait of which only one member fits.
func waitingPairs(t *testing.T, pairs int, change func(i int, task *api.Task)) *world {
	w := newWorld(t.Fatalf)
	w.reviewBudget = 0
	w.join(api.Host{ID: "a", Capacity: api.Resources{api.CPU: 8 * api.Core, api.Memory: 1 << 40}})
	w.submit("ann", api.Task{ID: "long", Resources: cores(2)})
	var tasks []api.Task
	for i := range pairs {
		task := api.Task{ID: fmt.Sprint("g", i), Gang: fmt.Sprint("g", i), Count: 2, Resources: cores(4)}
		change(i, &task)
		tasks = append(tasks, task)
	}
	w.submit("ann", tasks...)
	w.catchUp()
	return w
}

func (w *world) succeed(ids ...string) {
	for _, id := range ids {
		w.control(w.reportOf(id, 0, protocol.Report{Outcome: protocol.Exited, ExitCode: new(0)}))
	}
}

func unlikeOthers(i int, task *api.Task) { task.Resources[api.Memory] = api.Quantity(100+i) << 20 }

func TestWaitingGangsCostOtherWorkFewTries(t *testing.T) {
	t.Parallel()
	const pairs, short = 2000, 50
	for name, c := range map[string]struct {
		change  func(int, *api.Task)
		perStep int
	}{
		"alike":            {func(int, *api.Task) {}, 1},
		"a context each":   {func(i int, task *api.Task) { task.Context = fmt.Sprint("c", i) }, 1},
		"no two ask alike": {unlikeOthers, pass.FailuresPerPass},
	} {
		w := waitingPairs(t, pairs, c.change)
		before := w.writer.writer.scheduler.GangStats().Failures
		for i := range short {
			id := fmt.Sprint("short", i)
			w.submit("bob", api.Task{ID: id})
			w.succeed(id)
		}
		if tries := w.writer.writer.scheduler.GangStats().Failures - before; tries == 0 || tries > short*c.perStep {
			t.Errorf("%s: %d short tasks caused %d tries of gangs", name, short, tries)
		}
		w.succeed("long")
		if w.writer.TaskState("g0.1") != api.Assigned {
			t.Errorf("%s: the first gang has not got the room", name)
		}
	}
}

func TestTicksReachAGangBehindManyThatDoNotFit(t *testing.T) {
	t.Parallel()
	w := waitingPairs(t, 1000, unlikeOthers)
	w.submit("bob", api.Task{ID: "blocker", Resources: cores(2)}, api.Task{ID: "late", Gang: "late", Count: 2, Resources: cores(3)})
	w.succeed("blocker")
	if why, _ := w.writer.Why("late.0"); !strings.Contains(why.Summary, "is tried again") {
		t.Errorf("while it waits for its turn: %s", why.Summary)
	}
	seen := w.writer.writer.scheduler.GangStats().Failures
	w.afterStep = func() {
		if tries := w.writer.writer.scheduler.GangStats().Failures - seen; tries > pass.FailuresPerTick+pass.FailuresPerPass {
			t.Fatalf("one step tried %d gangs", tries)
		}
		seen = w.writer.writer.scheduler.GangStats().Failures
	}
	w.pass(4*time.Second, false)
	if state := w.writer.TaskState("late.0"); state != api.Assigned {
		t.Errorf("the gang is %s", state)
	}
	// Once all have been tried in the pool as it is, ticks try none.
	w.pass(4*time.Second, false)
	before := seen
	w.pass(4*time.Second, false)
	if seen != before {
		t.Errorf("an unchanged pool tried %d gangs", seen-before)
	}
	w.control(Control{Sender: "ann", Request: protocol.ControlRequest{CancelContext: w.writer.replicated.Tasks.Named("g0").Context()}})
	w.catchUp()
	if p := w.writer.writer.scheduler.GangStats(); p.Kept > 0 {
		t.Errorf("cancelled gangs have left %+v", p)
	}
}

// Each shape of member has a ticket in the backlog, and all must go when their class does.
func TestGangsOfSeveralShapesComeAndGo(t *testing.T) {
	t.Parallel()
	w := newWorld(t.Fatalf)
	w.join(api.Host{ID: "a", Capacity: api.Resources{api.CPU: 8 * api.Core, api.Memory: 1 << 40}})
	w.submit("ann", api.Task{ID: "long", Resources: cores(3)})
	const gangs = 40
	member := func(gang, rank int) string { return fmt.Sprint("g", gang, "-", rank) }
	for i := range gangs {
		var tasks []api.Task
		for rank := range 3 {
			task := api.Task{ID: member(i, rank), Gang: "g", Resources: cores(api.Quantity(1 + rank))}
			unlikeOthers(i%10, &task)
			tasks = append(tasks, task)
		}
		w.submit("ann", tasks...)
	}
	for i := 0; i < gangs; i += 2 {
		w.control(Control{Sender: "ann", Request: protocol.ControlRequest{Cancel: []string{member(i, 0)}}})
	}
	w.succeed("long")
	for i := 1; i < gangs; i += 2 {
		if state := w.writer.TaskState(member(i, 0)); state != api.Assigned {
			t.Fatalf("gang %d is %s when its turn has come", i, state)
		}
		w.succeed(member(i, 0), member(i, 1), member(i, 2))
	}
}
