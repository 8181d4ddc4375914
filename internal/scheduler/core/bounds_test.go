package core

import (
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

func TestPoolRefusesMoreTasksThanItCanHold(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.submit("ann", api.Task{Count: DefaultMaxTasks / 2}, api.Task{Count: DefaultMaxTasks/2 + 1})
	if w.writer.replicated.Tasks.Len() > 0 || !strings.Contains(w.events[0].Reason, "would pass its limit") {
		t.Fatalf("%+v", w.events[0])
	}
}

func TestCancellingALongChainNeedsNoDeepStack(t *testing.T) {
	w, chain := newWorld(t.Fatalf), []api.Task{{ID: "t0"}}
	for i := 1; i < 5000; i++ {
		chain = append(chain, api.Task{ID: fmt.Sprint("t", i), After: []string{chain[i-1].ID}})
	}
	w.submit("ann", chain...)
	defer debug.SetMaxStack(debug.SetMaxStack(1 << 20))
	w.control(Control{Sender: "ann", Request: protocol.ControlRequest{Cancel: []string{"t0", "t0"}}})
	if len(w.writer.replicated.Tasks.Ended()) != len(chain) {
		t.Fatalf("%d have ended", len(w.writer.replicated.Tasks.Ended()))
	}
}

func TestAFullPoolStillTakesAnotherOwnersFewTasks(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.submit("ann", api.Task{Count: DefaultMaxTasks / 2}, api.Task{Count: DefaultMaxTasks / 2})
	w.submit("ann", api.Task{ID: "more"})
	w.submit("bob", api.Task{ID: "small"})
	if more, small := w.writer.TaskState("more"), w.writer.TaskState("small"); more != "" || small != api.Pending {
		t.Fatalf("the large owner's task is %q, and the other's %q", more, small)
	}
}

func TestEndedTasksWithOutputsAreLimitedWithoutShuttingOthersOut(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.writer.cfg.MaxTasks = 1000
	outputs := []string{"out"}
	w.submit("ann", api.Task{ID: "sweep", Count: 1000, Outputs: outputs})
	w.control(Control{Sender: "ann", Request: protocol.ControlRequest{Cancel: []string{"sweep"}}})
	w.submit("ann", api.Task{ID: "more", Outputs: outputs})
	w.submit("ann", api.Task{ID: "plain"})
	w.submit("bob", api.Task{ID: "small", Outputs: outputs})
	for id, want := range map[string]api.TaskState{"sweep": api.Cancelled, "more": "", "plain": api.Pending, "small": api.Pending} {
		if state := w.writer.TaskState(id); state != want {
			t.Errorf("%s is %q, want %q", id, state, want)
		}
	}
}

func TestAnOwnersBytesAreLimited(t *testing.T) {
	env := map[string]string{"A": strings.Repeat("a", 120_000), "B": strings.Repeat("b", 120_000)}
	const maxOwnerBytes, freeBytes = 128 << 20, 256
	s, now, seq := New(testConfig), time.Unix(1_800_000_000, 0), uint64(0)
	if err := s.Replay(s.Takeover(now, Streams{}, "")); err != nil {
		t.Fatal(err)
	}
	s.Resume(Streams{})
	step := func(feed func()) []api.Event {
		s.Begin(now)
		feed()
		return s.Finish().Commit.Events()
	}
	refusal := func(client, id string) string {
		seq++
		doc := api.Document{Tasks: []api.Task{{ID: id, Env: env}}}
		for _, e := range step(func() { s.Submit(Submission{Seq: seq, Client: client, Documents: []api.Decoded{{Document: doc}}}) }) {
			if e.Kind == api.EventRejected {
				return e.Reason
			}
		}
		return ""
	}
	n := 0
	for refusal("ann", fmt.Sprint("t", n)) == "" {
		n++
		if n > 1000 {
			t.Fatal("there is no limit")
		}
	}
	if reason := refusal("ann", "more"); n != maxOwnerBytes/(240_002-freeBytes) || !strings.Contains(reason, "128 MiB for one owner") {
		t.Fatalf("after %d tasks: %s", n, reason)
	}
	if reason := refusal("ann", "t0") + refusal("bob", "bobs"); reason != "" {
		t.Fatalf("a repeat, or another owner: %s", reason)
	}
}

func TestAnOwnersEndedTasksMakeWayForNewOnes(t *testing.T) {
	w := newWorld(t.Fatalf)
	large := map[string]string{"A": strings.Repeat("a", 100_000)}
	w.submit("ann", api.Task{ID: "large", Env: large}, api.Task{ID: "array", Count: 300, Env: large}, api.Task{ID: "small"})
	w.submit("bob", api.Task{ID: "bobs", Env: large})
	w.send("ann", protocol.ControlRequest{Cancel: []string{"large", "array", "small"}})
	w.send("bob", protocol.ControlRequest{Cancel: []string{"bobs"}})
	w.writer.cfg.MaxOwnerBytes = 2 << 20
	w.submit("ann", api.Task{ID: "waiting", Env: map[string]string{"A": strings.Repeat("a", 2<<20-250_000)}})
	w.submit("ann", api.Task{ID: "next", Env: large})
	if w.writer.TaskState("next") != "" {
		t.Fatal("results were dropped within a minute of their end")
	}
	w.skip(time.Minute)
	w.submit("ann", api.Task{ID: "next", Env: large})
	for _, s := range []*State{w.writer, w.follower, w.restored(w.writer)} {
		if kept := listInPages(s, protocol.TaskFilter{}, 10); !slices.Equal(kept, []string{"small", "bobs", "waiting", "next"}) {
			t.Fatalf("the pool keeps %v", kept)
		}
	}
}

func TestASlowStepLosesNoHost(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.join(oneCore("h"))
	w.pass(2*testConfig.HostTimeout, false)
	// The step is fed all that arrives while it runs.
	w.step(func(s *State) {
		for elapsed := time.Duration(0); elapsed < 3*testConfig.HostTimeout; elapsed += ProbeInterval {
			if elapsed%s.cfg.BeatInterval() == 0 {
				s.Heartbeat(w.nextBeat("h"))
			}
			s.Probed(w.now.Add(elapsed))
		}
	})
	if slices.ContainsFunc(w.events, func(e api.Event) bool { return e.Kind == api.EventHostLost }) {
		t.Fatal("a host that never missed a heartbeat was lost")
	}
}

func TestARequestForNothingOrForTwoThingsIsRejected(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.submit("ann", api.Task{ID: "t"})
	for _, request := range []protocol.ControlRequest{{}, {Cancel: []string{"t"}, Rebalance: true}} {
		w.send("ann", request)
		if refusals, _ := w.writer.Rejections(protocol.Cursor{Control: w.inbox.Control}); len(refusals) != 1 || w.writer.TaskState("t") != api.Pending {
			t.Errorf("%+v gave %v", request, refusals)
		}
	}
}

func TestAHostThatIsShortTakesNoWork(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.join(oneCore("h"))
	w.beats["h"].ShortOf = "disk space"
	w.beat("h")
	w.submit("ann", api.Task{ID: "t"})
	w.fromSnapshots = true
	w.takeOver()
	if why, _ := w.writer.Why("t"); why.State != api.Pending || !strings.Contains(fmt.Sprint(why.Reasons), "disk space") {
		t.Fatalf("%+v", why)
	}
	w.beats["h"].ShortOf = ""
	w.beat("h")
	if state := w.writer.TaskState("t"); state != api.Assigned {
		t.Fatal(state)
	}
}

func TestAnOwnersServicesAreLimitedToo(t *testing.T) {
	env := map[string]string{"A": strings.Repeat("a", 120_000), "B": strings.Repeat("b", 120_000)}
	services := make([]api.Service, 600)
	for i := range services {
		services[i] = api.Service{Name: fmt.Sprint("s", i), Env: env}
	}
	w := newWorld(t.Fatalf)
	w.submitDocument("ann", api.Document{Services: services})
	if w.writer.replicated.Services.Len() > 0 || !strings.Contains(w.events[0].Reason, "128 MiB for one owner") {
		t.Fatalf("%+v", w.events[0])
	}
}
