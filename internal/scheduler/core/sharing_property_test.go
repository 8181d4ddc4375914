package core

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/state/queue"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/api"
)

func drawQueues(t *rapid.T) api.Settings {
	return api.Settings{
		Planner:    pick(t, "planner", api.LeastTasks, api.FirstFit),
		Preemption: api.Preemption{Enabled: rapid.Bool().Draw(t, "preemption"), Grace: new(api.Duration(pick(t, "grace", 0, 5*time.Second)))},
		Queues: []api.Queue{
			{Name: "a", Percent: 50, Max: cores(8), Queues: []api.Queue{{Name: "x", OwnerMax: cores(4)}, {Name: "y", Max: cores(5)}}},
			{Name: "b", Percent: 50, Priority: pick(t, "priority", 0, 1)}, {Name: "c"},
		},
	}
}

// TestSharingInvariants is TestInvariants with queues, arrays, gangs, backfill and preemption.
func TestSharingInvariants(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		w, twin := newTwins(t.Fatalf)
		// Explaining is the costly part, and must make no difference to the ledger.
		twin.reviewBudget = 0
		w.afterStep = func() { checkQueues(t, w); checkGangs(t, w.writer) }
		both := func(act func(*world)) { act(w); act(twin) }
		request := func(r protocol.ControlRequest) {
			both(func(w *world) { w.control(Control{Sender: "ann", Request: r}) })
		}
		configure := func(t *rapid.T) { request(protocol.ControlRequest{Settings: new(drawQueues(t))}) }
		join := func(t *rapid.T) { h := drawHost(t); both(func(w *world) { w.join(h) }) }
		configure(t)
		join(t)
		join(t)
		var ids []string
		submit := func(t *rapid.T) {
			task := drawTask(t, fmt.Sprint("t", len(ids)), ids)
			task.Queue, task.Count = pick(t, "queue", "a/x", "a/y", "b", "c"), pick(t, "count", 0, 2, 4)
			task.Timeout, task.Gang = api.Duration(pick(t, "timeout", 0, 20*time.Second, time.Hour)), pick(t, "gang", "", "", "g")
			task.Preemptible = task.Gang == ""
			tasks, client := []api.Task{task}, pick(t, "client", "ann", "bob")
			ids = append(ids, task.ID)
			if task.Gang != "" && rapid.Bool().Draw(t, "mixed") {
				task.ID, task.Resources = task.ID+"b", cores(1)
				tasks = append(tasks, task)
			}
			both(func(w *world) { w.submit(client, tasks...); w.submit(client, tasks...) })
		}
		report := func(t *rapid.T) {
			active := slices.DeleteFunc(slices.Collect(w.writer.replicated.Tasks.All()), func(t *task.Task) bool { return !t.Active() })
			if len(active) == 0 {
				t.Skip()
			}
			r := protocol.Report{Outcome: pick(t, "outcome", protocol.Exited, protocol.Exited, protocol.Stopped, protocol.Declined), ExitCode: new(pick(t, "exit", 0, 0, 1))}
			m := w.reportOf(active[rapid.IntRange(0, len(active)-1).Draw(t, "task")].ID(), 0, r)
			both(func(w *world) { w.control(m) })
		}
		t.Repeat(map[string]func(*rapid.T){
			"join": join, "settings": configure, "submit": submit, "submit more": submit, "report": report, "report more": report,
			"cancel": func(t *rapid.T) {
				request(protocol.ControlRequest{Cancel: []string{fmt.Sprint("t", rapid.IntRange(0, 12).Draw(t, "id"))}})
			},
			"silence": func(t *rapid.T) {
				id := pick(t, "host", w.hostOrder...)
				both(func(w *world) { w.silent[id] = !w.silent[id] })
			},
			"takeover": func(*rapid.T) { both((*world).takeOver) },
			"wait": func(t *rapid.T) {
				d := pick(t, "time", 4*time.Second, 61*time.Second)
				both(func(w *world) { w.pass(d, false) })
				checkParkedGangs(t, w.writer)
			},
			"": func(t *rapid.T) {
				checkHosts(t, w.writer)
				checkFollower(t, w)
				for _, id := range ids {
					if w.writer.TaskState(id) != api.Pending {
						continue
					}
					if why, _ := w.writer.Why(id); len(why.Reasons) == 0 {
						t.Fatalf("%s waits for no reason: %s", id, why.Summary)
					}
				}
			},
		})
		checkEvents(t, w)
		if !slices.EqualFunc(w.ledger, twin.ledger, slices.Equal) {
			t.Fatal("equal input gave different ledgers")
		}
		for _, task := range slices.Collect(w.writer.replicated.Tasks.All()) {
			w.control(Control{Sender: task.Owner(), Request: protocol.ControlRequest{CancelContext: task.Context()}})
		}
		for _, task := range slices.Collect(w.writer.replicated.Tasks.All()) {
			if task.Active() {
				w.control(w.reportOf(task.ID(), 0, protocol.Report{Outcome: protocol.Stopped}))
			}
		}
		if s := w.writer; s.ContextOpen("x", "") || s.ContextOpen("y", "") || s.replicated.Tasks.ClassCount()+len(s.replicated.Tasks.Reservations())+len(s.replicated.Tasks.Warned()) > 0 {
			t.Fatal("cancelling both contexts left something behind")
		}
	})
}

// checkQueues adds each queue's use up afresh, and demands that no task waits without need.
func checkQueues(t *rapid.T, w *world) {
	s := w.writer
	used, byOwner := map[*queue.Queue]fleet.Amounts{}, map[string]api.Quantity{}
	// An attempt that is reclaimed has been running all along, so no limit can refuse it.
	reclaimed, excused := map[string]int{}, map[*queue.Queue]api.Quantity{}
	for _, e := range w.events {
		if e.Kind == api.EventReclaimed {
			reclaimed[e.Task] = e.Attempt
		}
	}
	for task := range s.replicated.Tasks.All() {
		if need := fleet.AmountsOf(task.Spec().Request()); task.Active() || task.Reservation() != nil {
			excuse := need.CPU * api.Quantity(asInt(task.Active() && reclaimed[task.ID()] == task.Attempts()))
			for q := task.Queue(); q.Parent() != nil; q = q.Parent() {
				used[q], excused[q] = used[q].Plus(need), excused[q]+excuse
			}
			byOwner[task.Queue().Path()+" "+task.Owner()] += need.CPU - excuse
		}
		if task.Preemptor() != nil && !task.Spec().Preemptible {
			t.Fatalf("%s is a victim", task.ID())
		}
		if l := task.Class(); l != nil && !s.resyncing() && l.Gang() == nil && task == l.First() && !s.writer.scheduler.Stalled(l.Queue()) && s.writer.scheduler.Limit(l).Code == "" {
			demand := s.replicated.Tasks.Demand(task)
			for _, h := range s.replicated.Hosts.All() {
				if placement.Fits(h.Host, demand) {
					t.Fatalf("%s waits although it fits %s", task.ID(), h.ID())
				}
			}
		}
	}
	for _, q := range s.replicated.Queues.All()[1:] {
		path := q.Path()
		if most, limited := q.Spec().Max[api.CPU]; !used[q].Equal(q.Used()) || limited && q.Used().CPU-excused[q] > most {
			t.Fatalf("queue %s counts %v, and its tasks use %v", path, q.Used(), used[q])
		}
	}
	if max(byOwner["a/x ann"], byOwner["a/x bob"]) > 4*api.Core {
		t.Fatalf("an owner is over the limit: %v", byOwner)
	}
}

// checkParkedGangs demands that no gang fits that has been tried in the pool as it is.
func checkParkedGangs(t *rapid.T, s *State) {
	if err := s.writer.scheduler.CheckParked(); err != nil {
		t.Fatal(err)
	}
}

// checkGangs demands that no member runs on while another waits or has failed.
func checkGangs(t *rapid.T, s *State) {
	for task := range s.replicated.Tasks.All() {
		if task.Done() && !slices.ContainsFunc(task.Gang().Members(), mayRestart) {
			t.Fatalf("%s is done, and waits for a restart that cannot come", task.ID())
		}
		if task.Gang() != nil && task.Active() && task.StopReason() == "" {
			for _, other := range task.Gang().Members() {
				// One that has succeeded could not start again with the rest.
				if other.State() == api.Succeeded && task.RetriesUsed() < task.Spec().Retries {
					t.Fatalf("%s has succeeded, and %s may still be retried", other.ID(), task.ID())
				}
				if !other.Active() && !other.Done() && other.State() != api.Succeeded {
					t.Fatalf("%s runs while %s is %s", task.ID(), other.ID(), other.State())
				}
			}
		}
	}
}

// mayRestart reports whether a task waits, or would be retried if it failed.
func mayRestart(t *task.Task) bool {
	return t.Pending() || t.Active() && !t.Cancelling() && (t.Displaced() || t.HasRetries())
}
