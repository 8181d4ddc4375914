package core

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/api"
)

func TestMain(m *testing.M) {
	// A default: -rapid.seed on the command line is parsed later, and wins.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func pick[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

func drawHost(t *rapid.T) api.Host {
	id := rapid.IntRange(0, 5).Draw(t, "host")
	// Capacity follows from the id: a host that shrinks may rightly be over it.
	return api.Host{
		ID: fmt.Sprint("h", id), Zone: pick(t, "zone", "a", "b"), Pod: fmt.Sprint("p", id%2), Cluster: pick(t, "cluster", "", "", "c"), MaxTasks: id % 2 * 3,
		Capacity: api.Resources{api.CPU: api.Quantity(2+id) * api.Core, api.GPU: api.Quantity(id%3) * api.Device, "seat": 2},
	}
}

func drawTask(t *rapid.T, id string, earlier []string) api.Task {
	task := api.Task{
		ID: id, Context: pick(t, "context", "x", "y"), Zone: pick(t, "zone", "", "", "a"),
		Exclusivity: pick(t, "exclusivity", api.Shared, api.Shared, api.ContextExclusive, api.Exclusive),
		Priority:    pick(t, "priority", 0, 0, 1), Retries: pick(t, "retries", 0, 1),
		LostAfter: pick(t, "lost after", nil, new(api.Duration(0))), RetryDelay: pick(t, "retry delay", nil, new(api.Duration(0))),
		Planner: pick(t, "planner", append(api.Planners(), "", "", "")...), Pod: pick(t, "pod", "", "", "", "p1"),
		Avoid: pick(t, "avoid", nil, nil, nil, &api.Avoid{Hosts: []string{"h4"}}, &api.Avoid{Clusters: []string{"c"}}),
		Resources: api.Resources{
			api.CPU: pick[api.Quantity](t, "cpu", 500, 1000, 3000), api.GPU: pick[api.Quantity](t, "gpu", 0, 0, 400, 1000, 2000),
			"seat": pick[api.Quantity](t, "seat", 0, 0, 1),
		},
	}
	if len(earlier) > 0 && rapid.IntRange(0, 4).Draw(t, "dependent") == 0 {
		task.After, task.AfterFailure = []string{pick(t, "after", earlier...)}, rapid.Bool().Draw(t, "after failure")
	}
	return task
}

func drawSettings(t *rapid.T) api.Settings {
	return api.Settings{
		Planner: pick(t, "planner", api.Planners()...), Administrators: pick(t, "administrators", nil, []string{"root", "ann"}),
		Topology: api.Topology{
			PodsFirst: rapid.Bool().Draw(t, "pods first"), Thresholds: api.Ratios{CPU: pick(t, "threshold", 0, 0.4, 0.6)},
			HostOrder: pick(t, "order", api.InTurn, api.ByID, api.MostFree, api.FewestOwn), RetriesSkipThresholds: rapid.Bool().Draw(t, "skip"),
		},
		Groups: []api.Group{{Pod: "p0", Disabled: pick(t, "disabled", false, false, true)}},
	}
}

// TestInvariants drives a pool at random. Each action is also played to a twin,
// whose ledger must come out the same, byte for byte.
func TestInvariants(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		w, twin := newTwins(t.Fatalf)
		both := func(act func(*world)) { act(w); act(twin) }
		var ids []string
		someHost := func() string {
			if len(w.hostOrder) == 0 {
				t.Skip()
			}
			return pick(t, "host", w.hostOrder...)
		}
		someTask := func(want func(*task.Task) bool) string {
			candidates := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !want(w.writer.replicated.Tasks.Get(id)) })
			if len(candidates) == 0 {
				t.Skip()
			}
			return pick(t, "task", candidates...)
		}
		submit := func(t *rapid.T) {
			var tasks []api.Task
			for range rapid.IntRange(1, 5).Draw(t, "tasks") {
				tasks = append(tasks, drawTask(t, fmt.Sprint("t", len(ids)), ids))
				ids = append(ids, tasks[len(tasks)-1].ID)
			}
			both(func(w *world) { w.submit("ann", tasks...); w.submit("ann", tasks...) })
		}
		report := func(t *rapid.T) {
			var messages []Control
			for range rapid.IntRange(1, 3).Draw(t, "reports") {
				id := someTask(func(t *task.Task) bool { return t.Active() || t.Attempts() > 0 && t.Serial()%4 == 0 })
				r := protocol.Report{Outcome: pick(t, "outcome", "", protocol.Exited, protocol.Exited, protocol.Exited, protocol.Stopped, protocol.TimedOut, protocol.Lost, protocol.Declined)}
				r.Started, r.ExitCode = r.Outcome != protocol.Declined, new(pick(t, "exit", 0, 0, 1))
				messages = append(messages, w.reportOf(id, 0, r))
			}
			both(func(w *world) { w.control(messages...) })
		}
		t.Repeat(map[string]func(*rapid.T){
			"join":   func(t *rapid.T) { h := drawHost(t); both(func(w *world) { w.join(h) }) },
			"submit": submit, "submit more": submit, "report": report, "report more": report,
			"cancel": func(*rapid.T) {
				id := someTask(func(*task.Task) bool { return true })
				both(func(w *world) {
					w.control(Control{Sender: "ann", Request: protocol.ControlRequest{Cancel: []string{id}}})
				})
			},
			"measure": func(t *rapid.T) {
				id, used := someHost(), pick[int64](t, "used", 10, 95)
				both(func(w *world) { w.measure(id, &fleet.MemoryUse{Used: used, Total: 100}) })
			},
			"silence": func(*rapid.T) { id := someHost(); both(func(w *world) { w.silent[id] = !w.silent[id] }) },
			"wait": func(t *rapid.T) {
				d := pick(t, "time", time.Second, 12*time.Second, 61*time.Second)
				both(func(w *world) { w.pass(d, false) })
			},
			"settings": func(t *rapid.T) {
				settings := drawSettings(t)
				both(func(w *world) {
					w.control(Control{Sender: "root", Request: protocol.ControlRequest{Settings: &settings}})
				})
			},
			"takeover": func(*rapid.T) { both((*world).takeOver) },
			"": func(t *rapid.T) {
				checkHosts(t, w.writer)
				checkTasks(t, w, ids)
				checkFollower(t, w)
			},
		})
		checkEvents(t, w)
		if !slices.EqualFunc(w.ledger, twin.ledger, slices.Equal) {
			t.Fatal("equal input gave different ledgers")
		}
	})
}

// checkHosts adds up the active tasks afresh: nothing is overbooked or shared against its will.
func checkHosts(t *rapid.T, s *State) {
	for _, h := range s.replicated.Hosts.All() {
		id := h.ID()
		used, devices := api.Resources{}, map[int]api.Quantity{}
		for task := range s.replicated.Tasks.Active(h) {
			for name, q := range task.Spec().Request() {
				used[name] += q
			}
			for _, device := range task.Last().GPUs {
				devices[device] += min(task.Spec().Resources[api.GPU], api.Device)
				if devices[device] > api.Device || device >= h.Devices() {
					t.Fatalf("device %d of %s is overbooked", device, id)
				}
			}
			for other := range s.replicated.Tasks.Active(h) {
				if other != task && (task.Spec().Exclusivity == api.Exclusive ||
					task.Spec().Exclusivity == api.ContextExclusive && other.Context() != task.Context()) {
					t.Fatalf("%s shares %s with %s", task.ID(), id, other.ID())
				}
			}
		}
		for name, q := range h.Spec().Capacity {
			if used[name] > q || used[name] != h.Used().Of(name) {
				t.Fatalf("%s has %d of %s, its tasks use %d, its account says %d", id, q, name, used[name], h.Used().Of(name))
			}
		}
		if limit := h.Spec().MaxTasks; limit > 0 && s.replicated.Tasks.ActiveCount(h) > limit || !h.Lost && len(s.replicated.Tasks.GivenUp(h)) > 0 {
			t.Fatalf("%s has %d tasks", id, s.replicated.Tasks.ActiveCount(h))
		}
	}
}

// checkTasks demands that no task is lost, and that none waits without need.
func checkTasks(t *rapid.T, w *world, ids []string) {
	s := w.writer
	if s.replicated.Tasks.Len() != len(ids) {
		t.Fatalf("%d tasks from %d submitted", s.replicated.Tasks.Len(), len(ids))
	}
	for task := range s.replicated.Tasks.All() {
		blocked := slices.ContainsFunc(task.Spec().After, func(id string) bool { return !s.replicated.Tasks.Get(id).State().Final() })
		if task.Active() && (blocked || s.replicated.Tasks.ActiveAttempt(task.Host(), task.Key()) != task) {
			t.Fatalf("%s is active too early, or on no host", task.ID())
		}
		for _, h := range s.replicated.Hosts.All() {
			if task.State() == api.Pending && !blocked && !task.Delayed() && placement.Fits(h.Host, s.replicated.Tasks.Demand(task)) {
				t.Fatalf("%s waits although it fits %s", task.ID(), h.ID())
			}
		}
	}
}

func checkFollower(t *rapid.T, w *world) {
	view := func(s *State) (all []any) {
		for _, status := range s.Tasks(0, protocol.TaskFilter{}) {
			all = append(all, status)
		}
		for status := range s.Hosts("") {
			all = append(all, status, s.replicated.Hosts.Get(status.ID).OrderNumber())
		}
		for _, v := range s.replicated.Services.All() {
			for _, list := range s.Replicas(v.Spec().Name, 0) {
				all = append(all, list)
			}
			all = append(all, v.Outdated(), v.Updating(), len(s.replicated.Services.Moving()))
		}
		return append(all, s.Cursor(), s.replicated.Token(), s.NextEvent())
	}
	if a, b := view(w.writer), view(w.follower); !slices.Equal(codec.MustMarshal(a), codec.MustMarshal(b)) {
		t.Fatalf("the follower differs from the writer:\n%s", cmp.Diff(a, b))
	}
	if len(w.ledger)%4 != 0 {
		return
	}
	if a, b := view(w.writer), view(w.restored(w.writer)); !slices.Equal(codec.MustMarshal(a), codec.MustMarshal(b)) {
		t.Fatalf("a snapshot differs from the writer:\n%s", cmp.Diff(a, b))
	}
}

// checkEvents reads the stream as a subscriber would.
func checkEvents(t *rapid.T, w *world) {
	last, starts := map[string]api.EventKind{}, map[string]int{}
	for i, e := range w.events {
		if e.Seq != uint64(i+1) {
			t.Fatalf("event %d is at %d", e.Seq, i+1)
		}
		if e.Task == "" {
			continue
		}
		before := last[e.Task]
		if last[e.Task] = e.Kind; api.TaskState(before).Final() ||
			e.Kind == api.EventAssigned && (before == api.EventAssigned || before == api.EventStarted) ||
			e.Kind == api.EventStarted && before != api.EventAssigned && before != api.EventReclaimed {
			t.Fatalf("%s: %s follows %s", e.Task, e.Kind, before)
		}
		if e.Kind == api.EventStarted {
			starts[e.Task]++
			if starts[e.Task] > 1+w.writer.replicated.Tasks.Get(e.Task).Spec().Retries {
				t.Fatalf("%s started %d times", e.Task, starts[e.Task])
			}
		}
	}
	// An array's members have events once they are created, or cancelled with its remainder.
	for task := range w.writer.replicated.Tasks.All() {
		if last[task.ID()] == "" {
			t.Fatalf("%s has no event", task.ID())
		}
	}
	for id := range last {
		if w.writer.TaskState(id) == "" {
			t.Fatalf("%s has events, and the pool has no such task", id)
		}
	}
}

// TestPassesGoByPriorityThenArrival compares a pass with trying every waiting task in turn.
func TestPassesGoByPriorityThenArrival(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t.Fatalf)
		for range 5 {
			w.join(drawHost(t))
		}
		var tasks []api.Task
		for i := range 40 {
			tasks = append(tasks, drawTask(t, fmt.Sprint("t", i), nil))
		}
		w.submit("ann", tasks...)
		slices.SortStableFunc(tasks, func(a, b api.Task) int { return b.Priority - a.Priority })
		for range 8 {
			var ends []Control
			for _, task := range tasks {
				if w.writer.replicated.Tasks.Get(task.ID).Active() && rapid.Bool().Draw(t, "ends") {
					ends = append(ends, w.reportOf(task.ID, 0, protocol.Report{Outcome: protocol.Exited, ExitCode: new(0)}))
				}
			}
			naive, seen := New(testConfig), len(w.ledger)
			for _, stored := range w.ledger {
				w.replay(naive, stored)
			}
			w.control(ends...)
			if len(w.ledger) == seen {
				continue
			}
			var commit Commit
			if err := codec.Unmarshal(w.ledger[seen], &commit); err != nil {
				t.Fatal(err)
			}
			for _, c := range commit.Changes {
				decoded, err := new(change.Codec).Decode(&c)
				if err != nil {
					t.Fatal(err)
				}
				if _, assigned := decoded.(*change.Assigned); assigned {
					first := slices.IndexFunc(tasks, func(task api.Task) bool {
						_, fits := naive.replicated.Hosts.Index().Select(naive.replicated.Tasks.Demand(naive.replicated.Tasks.Get(task.ID)))
						return fits && naive.TaskState(task.ID) == api.Pending
					})
					if tasks[first].ID != c.Task {
						t.Fatalf("%s was placed before %s", c.Task, tasks[first].ID)
					}
				}
				if err := naive.replicated.Apply(decoded, &c); err != nil {
					t.Fatal(err)
				}
			}
		}
	})
}
