package core

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/api"
)

func hostOf(id string, n api.Quantity) api.Host {
	return api.Host{ID: id, Capacity: api.Resources{api.CPU: n * api.Core}}
}

func (w *world) send(client string, r protocol.ControlRequest) {
	w.control(Control{Sender: client, Request: r})
}

func (w *world) exit(code int, ids ...string) {
	for _, id := range ids {
		w.control(w.reportOf(id, 0, protocol.Report{Started: true, Outcome: protocol.Exited, ExitCode: new(code)}))
	}
}

// catchUp runs the steps that large work needs.
func (w *world) catchUp() {
	for w.writer.Behind() {
		w.step((*State).Continue)
	}
}

// boundSteps fails the test if a step yields many more events than a slice has.
func (w *world) boundSteps() {
	seen := len(w.events)
	w.afterStep = func() {
		if n := len(w.events) - seen; n > 2*step.MaxChanges {
			w.fatalf("a step has %d events", n)
		}
		seen = len(w.events)
	}
}

func TestAHugeArrayCostsNothingForEachTask(t *testing.T) {
	t.Parallel()
	const count = 200_000
	w := newWorld(t.Fatalf)
	w.join(hostOf("h", 2))
	w.boundSteps()
	w.submit("ann", api.Task{ID: "huge", Count: count}, api.Task{ID: "then", After: []string{"huge"}, AfterFailure: true})
	w.exit(0, "huge.0")
	if status, _ := w.writer.Task("huge.199999"); status.State != api.Pending || status.Array != "huge" {
		t.Fatalf("%+v", status)
	}
	if why, _ := w.writer.Why("huge.199999"); !strings.Contains(why.Summary, "is behind huge.3") || len(why.Reasons) == 0 {
		t.Fatalf("%+v", why)
	}
	if waiting := w.writer.Queues()[0].Waiting.Tasks; waiting != count-3 {
		t.Fatalf("the queue has %d tasks waiting", waiting)
	}
	w.send("ann", protocol.ControlRequest{Cancel: []string{"huge"}})
	w.exit(143, "huge.1", "huge.2")
	if w.writer.TaskState("huge") != api.Cancelled || w.writer.TaskState("then") != api.Assigned {
		t.Fatalf("the array is %s, and its dependent %s", w.writer.TaskState("huge"), w.writer.TaskState("then"))
	}
	w.fromSnapshots = true
	w.takeOver()
	w.catchUp()
	if created := w.writer.replicated.Tasks.Len(); created > 2*task.ArrayWindow {
		t.Errorf("%d tasks were created", created)
	}
	ends := map[string]int{}
	for _, e := range w.events {
		ends[e.Task] += asInt(api.TaskState(e.Kind).Final())
	}
	for index := range count {
		if id := api.MemberID("huge", index); ends[id] != 1 {
			t.Fatalf("%s has %d final events", id, ends[id])
		}
	}
}

func TestManyGangsAreCreatedAndCancelledInSlices(t *testing.T) {
	t.Parallel()
	w := newWorld(t.Fatalf)
	w.join(hostOf("h", 2))
	w.boundSteps()
	var gangs []api.Task
	for i := range 20 {
		gangs = append(gangs, api.Task{ID: fmt.Sprint("g", i), Gang: fmt.Sprint("g", i), Count: 1000, Context: "big"})
	}
	w.submit("ann", gangs...)
	w.submit("bob", api.Task{ID: "pair", Gang: "pair", Count: 2})
	if !w.writer.Behind() || w.writer.TaskState("pair") != api.Running {
		t.Fatalf("a small gang is %s behind the large ones", w.writer.TaskState("pair"))
	}
	w.step((*State).Continue)
	w.step((*State).Continue)
	w.send("ann", protocol.ControlRequest{CancelContext: "big"})
	cancellation := w.inbox
	w.submit("ann", api.Task{ID: "later", Context: "big"})
	w.fromSnapshots = true
	w.takeOver()
	if !w.writer.Deciding(cancellation) {
		t.Fatal("the successor does not know of the cancellation")
	}
	w.catchUp()
	status, _ := w.writer.Context("big", "")
	if want := (map[api.TaskState]int{api.Cancelled: 20_000, api.Pending: 1}); w.writer.Deciding(cancellation) || !maps.Equal(status.Counts, want) {
		t.Fatalf("%+v", status)
	}
}

// TestArraysAgreeWithTheirEvents follows every task by its events alone, and compares that with what the pool says.
func TestArraysAgreeWithTheirEvents(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		w, twin := newTwins(t.Fatalf)
		both := func(act func(*world)) { act(w); act(twin) }
		both(func(w *world) { w.join(hostOf("h", 4)) })
		var entries []api.Task
		someID := func() string {
			if len(entries) == 0 {
				t.Skip()
			}
			entry := pick(t, "entry", entries...)
			id := entry.ID
			if entry.Count > 0 && rapid.Bool().Draw(t, "member") {
				id = api.MemberID(id, pick(t, "index", 0, entry.Count/2, max(0, entry.Count-2), entry.Count-1))
			}
			if w.writer.replicated.Tasks.Named(id) == nil {
				t.Skip()
			}
			return id
		}
		finish := func(t *rapid.T) {
			active := w.writer.activeOn("h")
			if len(active) == 0 {
				t.Skip()
			}
			id, code := pick(t, "task", task.IDs(active)...), pick(t, "code", 0, 0, 1)
			both(func(w *world) { w.exit(code, id) })
		}
		t.Repeat(map[string]func(*rapid.T){
			"submit": func(t *rapid.T) {
				entry := api.Task{
					ID: fmt.Sprint("e", len(entries)), Context: pick(t, "context", "x", "y"), Count: pick(t, "count", 0, 1, 3, 300, 600),
					Retries: pick(t, "retries", 0, 1), Priority: pick(t, "priority", 0, 1),
				}
				if entry.Count <= 3 {
					entry.Gang = pick(t, "gang", "", "g")
				}
				if len(entries) > 0 && rapid.Bool().Draw(t, "dependent") {
					entry.After, entry.AfterFailure = []string{someID()}, rapid.Bool().Draw(t, "after failure")
				}
				entries = append(entries, entry)
				both(func(w *world) { w.submit("ann", entry) })
			},
			"finish": finish, "finish more": finish,
			"cancel": func(*rapid.T) {
				id := someID()
				both(func(w *world) { w.send("ann", protocol.ControlRequest{Cancel: []string{id}}) })
			},
			"cancel context": func(t *rapid.T) {
				name := pick(t, "context", "x", "y")
				both(func(w *world) { w.send("ann", protocol.ControlRequest{CancelContext: name}) })
			},
			"wait": func(t *rapid.T) {
				d := pick(t, "time", 2*time.Second, 40*time.Minute)
				both(func(w *world) { w.now = w.now.Add(d); w.pass(time.Second, false) })
			},
			"takeover": func(*rapid.T) { both((*world).takeOver) },
		})
		both((*world).catchUp)
		checkAgainstEvents(t, w, entries)
		checkFollower(t, w)
		if !slices.EqualFunc(w.ledger, twin.ledger, slices.Equal) {
			t.Fatal("a writer that began with a snapshot decided differently")
		}
		if a, b := w.encoded(w.writer), w.encoded(w.restored(w.writer)); !slices.Equal(a, b) {
			t.Fatal("a snapshot changes when it is loaded and stored again")
		}
	})
}

func checkAgainstEvents(t *rapid.T, w *world, entries []api.Task) {
	s, final := w.writer, map[string]api.TaskState{}
	for _, e := range w.events {
		if final[e.Task] != "" {
			t.Fatalf("%s: %s follows %s", e.Task, e.Kind, final[e.Task])
		}
		if state := api.TaskState(e.Kind); state.Final() {
			final[e.Task] = state
		}
	}
	var kept []string
	open := 0
	for _, entry := range entries {
		ended := map[api.TaskState]int{}
		for index := range max(1, entry.Count) {
			id := entry.ID
			if entry.Count > 0 {
				id = api.MemberID(id, index)
			}
			state := s.TaskState(id)
			if want := final[id]; want != "" && state != want && state != "" || want == "" && (state == "" || state.Final()) {
				t.Fatalf("%s is %q, and its events say %q", id, state, want)
			}
			if state != "" {
				kept = append(kept, id)
			}
			ended[final[id]]++
		}
		open += ended[""]
		status, known := s.Task(entry.ID)
		for state, n := range ended {
			if known && entry.Count > 0 && state != "" && status.Counts[state] != n {
				t.Fatalf("%s counts %v, and its events %v", entry.ID, status.Counts, ended)
			}
		}
		if why, _ := s.Why(entry.ID); known && why.Summary == "" {
			t.Fatalf("%s has no explanation", entry.ID)
		}
		blocked := len(entry.After) > 0 && s.TaskState(entry.After[0]) != "" && !s.TaskState(entry.After[0]).Final()
		if first := s.replicated.Tasks.Named(entry.ID); ended[""] > 0 && blocked != first.AwaitsOthers() {
			t.Fatalf("%s awaits others: %t", entry.ID, !blocked)
		}
		if a := s.replicated.Tasks.Array(entry.ID); a != nil && a.Remainder().State() == api.Pending && a.Uncreated() > 0 && !slices.ContainsFunc(a.Members(), func(m *task.Task) bool { return m.Pending() && m.Attempts() == 0 }) {
			t.Fatalf("%s has tasks to run, and none waits", entry.ID)
		}
	}
	if open != s.replicated.Tasks.OpenCount() {
		t.Fatalf("%d tasks are open, and the pool counts %d", open, s.replicated.Tasks.OpenCount())
	}
	for _, newest := range []bool{false, true} {
		listed := listInPages(s, protocol.TaskFilter{Newest: newest}, 97)
		if newest {
			slices.Reverse(listed)
		}
		if !slices.Equal(listed, kept) {
			t.Fatalf("with newest %t, %d tasks are listed and %d kept", newest, len(listed), len(kept))
		}
	}
	for _, name := range []string{"x", "y"} {
		a, _ := s.Context(name, "")
		b, _ := w.restored(s).Context(name, "")
		if !reflect.DeepEqual(a, b) {
			t.Fatalf("%+v is restored as %+v", a, b)
		}
	}
}

func listInPages(s *State, filter protocol.TaskFilter, size int) (ids []string) {
	for after, full := uint64(0), true; full; {
		n := 0
		for position, status := range s.Tasks(after, filter) {
			ids, after, n = append(ids, status.ID), position, n+1
			if n == size {
				break
			}
		}
		full = n == size
	}
	return ids
}

func TestAFoldedListHasOneRowForAnArray(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.submit("ann", api.Task{ID: "a"}, api.Task{ID: "many", Count: 900_000}, api.Task{ID: "z"})
	if got := listInPages(w.writer, protocol.TaskFilter{Folded: true}, 1); !slices.Equal(got, []string{"a", "many", "z"}) {
		t.Error(got)
	}
	if got := listInPages(w.writer, protocol.TaskFilter{Folded: true, Newest: true}, 1); !slices.Equal(got, []string{"z", "many", "a"}) {
		t.Error(got)
	}
}

func TestTheIDsOfUncreatedMembersAreTaken(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.submit("ann", api.Task{ID: "many", Count: 5000}, api.Task{ID: "few.4000"})
	for _, clash := range []api.Task{{ID: "many.4999"}, {ID: "few", Count: 5000}} {
		w.submit("ann", clash)
		if last := w.events[len(w.events)-1]; last.Kind != api.EventRejected || !strings.Contains(last.Reason, "taken") {
			t.Errorf("%s: %+v", clash.ID, last)
		}
	}
	w.submit("ann", api.Task{ID: "many.5000"}, api.Task{ID: "many.04999"}, api.Task{ID: "few", Count: 4000})
	if w.writer.TaskState("few") != api.Pending {
		t.Errorf("%+v", w.events[len(w.events)-1])
	}
}

func TestNothingStartsWhileItsCancellationIsUnderWay(t *testing.T) {
	t.Parallel()
	w := newWorld(t.Fatalf)
	w.join(hostOf("h", 1))
	w.submit("bob", api.Task{ID: "other"})
	tasks := []api.Task{{ID: "cleanup", Context: "x", After: []string{"last"}, AfterFailure: true, Resources: api.Resources{api.CPU: 0}}}
	tasks = append(tasks, slices.Repeat([]api.Task{{Context: "x"}}, 3*step.MaxChanges)...)
	w.submit("ann", append(tasks, api.Task{ID: "last", Context: "x"})...)
	w.send("ann", protocol.ControlRequest{CancelContext: "x"})
	w.exit(0, "other")
	w.catchUp()
	if i := slices.IndexFunc(w.events, func(e api.Event) bool { return e.Kind == api.EventAssigned && e.Context == "x" }); i >= 0 || w.writer.ContextOpen("x", "") {
		t.Fatalf("the context is open: %t; event %d starts one of its tasks", w.writer.ContextOpen("x", ""), i)
	}
}

func TestManyGangsThatWaitForATaskAreCreatedOnlyIfItSucceeds(t *testing.T) {
	t.Parallel()
	for code, want := range map[int]api.TaskState{0: api.Pending, 1: api.Cancelled} {
		w := newWorld(t.Fatalf)
		w.fromSnapshots = true
		w.join(hostOf("h", 1))
		tasks := []api.Task{{ID: "first"}}
		for i := range 10 {
			tasks = append(tasks, api.Task{ID: fmt.Sprint("g", i), Gang: fmt.Sprint("g", i), Count: 1000, After: []string{"first"}})
		}
		w.submit("ann", tasks...)
		w.catchUp()
		w.takeOver()
		w.boundSteps()
		w.exit(code, "first")
		w.takeOver()
		w.catchUp()
		all := w.writer.replicated.Tasks.Len() == 10_001
		if state := w.writer.TaskState("g9.999"); state != want || all != (code == 0) || w.writer.replicated.Tasks.HasUncreatedGangs() {
			t.Errorf("after exit code %d, the last member is %s, and %d tasks are created", code, state, w.writer.replicated.Tasks.Len())
		}
		w.skip(2 * testConfig.KeepFor)
		if open := len(listInPages(w.restored(w.writer), protocol.TaskFilter{}, 1000)); open != 10_000*asInt(code == 0) {
			t.Errorf("after exit code %d, %d tasks are kept for ever", code, open)
		}
	}
}

// A worker that replays format 1 must come to the state that a snapshot of format 1 holds,
// or it would later decide what one that loaded such a snapshot cannot follow.
func TestChangesOfFormat1MakeEveryMemberAndKeepNoEmptyContext(t *testing.T) {
	s := New(testConfig)
	err := s.Replay(&Commit{Number: 1, FirstEvent: 1, Changes: []change.Record{
		{Kind: "accepted", Task: "bad", Context: "nightly", Spec: &api.Task{Context: "nightly"}},
		{Kind: "cancelled", Task: "bad"},
		{Kind: "forgotten", Count: 1},
		{Kind: "accepted", Task: "many", Context: "x", Spec: &api.Task{Count: 1000}},
		{Kind: "accepted", Task: "ring", Gang: "ring", Context: "x", Spec: &api.Task{Count: 10, Gang: "ring"}},
	}})
	if err != nil || s.replicated.Tasks.Len() != 1010 || s.KnowsContext("nightly") || s.Behind() {
		t.Fatalf("%d tasks are created, and the emptied context is kept: %t; %v", s.replicated.Tasks.Len(), s.KnowsContext("nightly"), err)
	}
}
