package core

import (
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

func oneCore(id string) api.Host { return api.Host{ID: id, Capacity: api.Resources{api.CPU: api.Core}} }

// rollBack makes the ledger its first records again, under a new writer that has heard nobody.
func (w *world) rollBack(records int) {
	w.ledger, w.events, w.writer, w.follower = w.ledger[:records], nil, New(testConfig), New(testConfig)
	for _, stored := range w.ledger {
		w.replay(w.writer, stored)
		w.replay(w.follower, stored)
	}
	w.inbox = w.writer.Cursor()
	commit := w.writer.Takeover(w.now, Streams{Inbox: w.inbox}, "")
	if w.writer.Replay(commit) != nil || w.follower.Replay(commit) != nil {
		w.fatalf("the takeover does not apply")
	}
	w.writer.Resume(Streams{Followed: true})
}

// held is what a host remembers of the latest order to start a task.
func (w *world) held(task string, report protocol.Report) (h protocol.InventoryEntry) {
	for _, order := range w.orders {
		for _, a := range order.Start {
			report.Key = a.Key
			if a.Task == task {
				h = protocol.InventoryEntry{Report: report, Task: task, Number: a.Number, Fingerprint: a.Fingerprint, MAC: a.MAC, Owner: a.Owner, Context: a.Context, Token: order.Token}
			}
		}
	}
	return h
}

func (w *world) testify(host string, attempts ...protocol.InventoryEntry) {
	w.beats[host].Inventory = &protocol.Inventory{Attempts: attempts}
	w.pass(testConfig.HostTimeout/4, false)
}

func TestAMadeUpStampChangesNothing(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.join(oneCore("h"))
	before := w.writer.replicated.Token().Incarnation
	w.beats["h"].Token, w.beats["h"].Resync = protocol.FencingToken{Incarnation: 1 << 62}, true
	w.beat("h")
	if last := w.orders[len(w.orders)-1]; w.writer.resyncing() || w.writer.replicated.Token().Incarnation != before || !last.Full || !last.Overrules {
		t.Errorf("the pool is at %+v, and has ordered %+v", w.writer.replicated.Token(), last)
	}
}

func TestAHostTellsOnlyOfWhatItWasOrderedToRun(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.join(oneCore("good"))
	w.submit("ann", api.Task{ID: "deploy", Command: []string{"deploy"}})
	kept := len(w.ledger)
	w.join(oneCore("rogue"))
	w.submit("ann", api.Task{ID: "own", Command: []string{"true"}})
	success := protocol.Report{Started: true, Outcome: protocol.Exited, ExitCode: new(0)}
	own, stolen := w.held("own", success), w.held("deploy", success)
	stolen.Token = own.Token
	renumbered, forged := stolen, own
	renumbered.Number, forged.Task, forged.Owner = 2, "forged", "bob"

	w.rollBack(kept)
	w.testify("rogue", own, stolen, renumbered, forged)
	for id, want := range map[string]api.TaskState{"own": api.Succeeded, "deploy": api.Assigned, "forged": ""} {
		if got := w.writer.TaskState(id); got != want {
			t.Errorf("%s is %q, want %q", id, got, want)
		}
	}
	seen := len(w.events)
	w.submit("ann", api.Task{ID: "own", Command: []string{"true"}})
	if len(w.events) > seen {
		t.Errorf("sending the adopted task again gives %+v", w.events[seen:])
	}
}

func TestAdoptionKeepsTheAttemptThatFollowedAFreeStop(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.join(oneCore("h"))
	w.submit("ann", api.Task{ID: "t", Command: []string{"work"}, Preemptible: true})
	kept, first := len(w.ledger), w.held("t", protocol.Report{Started: true, Outcome: protocol.Stopped})
	w.step(func(s *State) { s.writer.lifecycle.Displace(s.replicated.Tasks.Get("t"), "preempted") })
	w.control(w.reportOf("t", 1, first.Report))
	second := w.held("t", protocol.Report{Started: true})

	w.rollBack(kept)
	w.testify("h", first, second)
	if status, _ := w.writer.Task("t"); status.State != api.Running || status.Attempt != 2 || w.writer.replicated.Tasks.Get("t").Last().Key != second.Key {
		t.Errorf("the task is %+v", status)
	}
}

func TestATaskThatWasCancelledInLostHistoryIsNotRetried(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.join(oneCore("h"))
	w.submit("ann", api.Task{ID: "t", Command: []string{"work"}, Retries: 1})
	kept := len(w.ledger)
	w.control(Control{Sender: "ann", Request: protocol.ControlRequest{Cancel: []string{"t"}}})

	w.rollBack(kept)
	w.testify("h", w.held("t", protocol.Report{Started: true, Outcome: protocol.Stopped}))
	if state := w.writer.TaskState("t"); state != api.Cancelled {
		t.Errorf("the task is %q", state)
	}
}

func TestAnAgentThatTookItsNameInLostHistoryIsAdoptedFrom(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.join(oneCore("h"))
	kept := len(w.ledger)
	w.silent["h"] = true
	w.pass(2*testConfig.HostTimeout, false)
	w.silent["h"], w.beats["h"].Instance = false, "second"
	w.beat("h")
	w.submit("ann", api.Task{ID: "t", Command: []string{"work"}})

	w.rollBack(kept)
	w.testify("h", w.held("t", protocol.Report{Started: true}))
	if state := w.writer.TaskState("t"); state != api.Running {
		t.Errorf("the task is %q", state)
	}
}

func TestOneOwnersFailingInputsSidelineNoHost(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.join(oneCore("a-small"))
	w.join(api.Host{ID: "big", Capacity: api.Resources{api.CPU: 8 * api.Core}})
	for i, input := range []string{"fine", "1", "2", "3", "4", "5", "6"} {
		failing := min(i, 1)
		w.submit("ann", api.Task{ID: input, Context: "sweep", Command: []string{"train"}, Env: map[string]string{"INPUT": input},
			Resources: api.Resources{api.CPU: api.Quantity(1+failing) * api.Core}})
		w.control(w.reportOf(input, 1, protocol.Report{Outcome: protocol.Exited, ExitCode: &failing}))
	}
	if state := w.writer.replicated.Hosts.Get("big").State(); state != api.HostUp {
		t.Errorf("the host is %s", state)
	}
}

func TestProbesThatQueuedUpDoNotEndTheResync(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.join(oneCore("h"))
	w.rollBack(len(w.ledger))
	began := w.now
	w.now, w.orders = w.now.Add(8*ProbeInterval), nil
	w.step(func(s *State) {
		for i := range 8 {
			s.Probed(began.Add(time.Duration(i) * ProbeInterval))
		}
	})
	if !w.writer.resyncing() || len(w.orders) != 1 || !w.orders[0].WantHeartbeat {
		t.Errorf("resyncing: %t, after the orders %+v", w.writer.resyncing(), w.orders)
	}
}

func TestAnAdoptedAttemptKeepsItsDedicatedCores(t *testing.T) {
	w := newWorld(t.Fatalf)
	h := oneCore("h")
	h.Features = []string{protocol.FeatureDedicatedCores}
	w.join(h)
	kept := len(w.ledger)
	w.submit("ann", api.Task{ID: "bench", Command: []string{"work"}, DedicatedCores: true})
	held := w.held("bench", protocol.Report{Started: true})
	held.DedicatedCores = true

	w.rollBack(kept)
	w.testify("h", held)
	w.submit("ann", api.Task{ID: "idle", Command: []string{"work"}, Resources: api.Resources{api.CPU: 0}})
	if bench, idle := w.writer.TaskState("bench"), w.writer.TaskState("idle"); bench != api.Running || idle != api.Pending {
		t.Errorf("the task with the host's only core is %q, and another is %q", bench, idle)
	}
}
