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
		request := func(r protocol.Request) { both(func(w *world) { w.control(Control{Sender: "ann", Request: r}) }) }
		configure := func(t *rapid.T) { request(protocol.Request{Settings: new(drawQueues(t))}) }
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
			if ids = append(ids, task.ID); task.Gang != "" && rapid.Bool().Draw(t, "mixed") {
				task.ID, task.Resources = task.ID+"b", cores(1)
				tasks = append(tasks, task)
			}
			both(func(w *world) { w.submit(client, tasks...); w.submit(client, tasks...) })
		}
		report := func(t *rapid.T) {
			active := slices.DeleteFunc(slices.Collect(w.writer.allTasks()), func(t *task) bool { return !t.active() })
			if len(active) == 0 {
				t.Skip()
			}
			r := protocol.Report{Outcome: pick(t, "outcome", protocol.Exited, protocol.Exited, protocol.Stopped, protocol.Declined), ExitCode: new(pick(t, "exit", 0, 0, 1))}
			m := w.reportOf(active[rapid.IntRange(0, len(active)-1).Draw(t, "task")].id, 0, r)
			both(func(w *world) { w.control(m) })
		}
		t.Repeat(map[string]func(*rapid.T){
			"join": join, "settings": configure, "submit": submit, "submit more": submit, "report": report, "report more": report,
			"cancel": func(t *rapid.T) {
				request(protocol.Request{Cancel: []string{fmt.Sprint("t", rapid.IntRange(0, 12).Draw(t, "id"))}})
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
		for _, task := range slices.Collect(w.writer.allTasks()) {
			w.control(Control{Sender: task.owner, Request: protocol.Request{CancelContext: task.context}})
		}
		for _, task := range slices.Collect(w.writer.allTasks()) {
			if task.active() {
				w.control(w.reportOf(task.id, 0, protocol.Report{Outcome: protocol.Stopped}))
			}
		}
		if s := w.writer; s.ContextOpen("x") || s.ContextOpen("y") || len(s.lines)+len(s.reservedHosts)+len(s.warned) > 0 {
			t.Fatal("cancelling both contexts left something behind")
		}
	})
}

// checkQueues adds each queue's use up afresh, and demands that no task waits without need.
func checkQueues(t *rapid.T, w *world) {
	s := w.writer
	used, byOwner := map[*queue]fleet.Amounts{}, map[string]api.Quantity{}
	// An attempt that is reclaimed has been running all along, so no limit can refuse it.
	reclaimed, excused := map[string]int{}, map[*queue]api.Quantity{}
	for _, e := range w.events {
		if e.Kind == api.EventReclaimed {
			reclaimed[e.Task] = e.Attempt
		}
	}
	for task := range s.allTasks() {
		if need := fleet.AmountsOf(task.spec.Request()); task.active() || task.reservation != nil {
			excuse := need.CPU * api.Quantity(oneIf(task.active() && reclaimed[task.id] == len(task.attempts)))
			for q := task.queue; q.parent != nil; q = q.parent {
				used[q], excused[q] = used[q].Plus(need), excused[q]+excuse
			}
			byOwner[task.queue.path+" "+task.owner] += need.CPU - excuse
		}
		if task.warning.by != nil && !task.spec.Preemptible {
			t.Fatalf("%s is a victim", task.id)
		}
		if l := task.line; l != nil && !s.mustering && l.gang == nil && task == l.first() && l.queue.hasTurn() && l.limit().Code == "" {
			demand := s.demand(task)
			for _, h := range s.hosts {
				if placement.Fits(h.Host, demand) {
					t.Fatalf("%s waits although it fits %s", task.id, h.ID())
				}
			}
		}
	}
	for path, q := range s.queues {
		if most, limited := q.spec.Max[api.CPU]; !used[q].Equal(q.used) || limited && q.used.CPU-excused[q] > most {
			t.Fatalf("queue %s counts %v, and its tasks use %v", path, q.used, used[q])
		}
	}
	if max(byOwner["a/x ann"], byOwner["a/x bob"]) > 4*api.Core {
		t.Fatalf("an owner is over the limit: %v", byOwner)
	}
}

// checkParkedGangs demands that no gang fits that has been tried in the pool as it is.
func checkParkedGangs(t *rapid.T, s *State) {
	parked := 0
	for _, l := range s.lines {
		if l.gang == nil || !l.blocked() {
			continue
		}
		parked++
		if party := l.party(); s.hopeless(l.gang.class) && s.arrange(party, s.demands(party)).Choices != nil {
			t.Fatalf("the gang of %s waits although it fits", l.first().id)
		}
	}
	if parked > s.gangs.count {
		t.Fatalf("%d gangs are parked, and %d are counted", parked, s.gangs.count)
	}
}

// checkGangs demands that no member runs on while another waits or has failed.
func checkGangs(t *rapid.T, s *State) {
	for task := range s.allTasks() {
		if task.done() && !task.gang.mayRestart(nil) {
			t.Fatalf("%s is done, and waits for a restart that cannot come", task.id)
		}
		if task.gang != nil && task.active() && task.stopping == "" {
			for _, other := range task.gang.members {
				// One that has succeeded could not start again with the rest.
				if other.state == api.Succeeded && task.spent < task.spec.Retries {
					t.Fatalf("%s has succeeded, and %s may still be retried", other.id, task.id)
				}
				if !other.active() && !other.done() && other.state != api.Succeeded {
					t.Fatalf("%s runs while %s is %s", task.id, other.id, other.state)
				}
			}
		}
	}
}
