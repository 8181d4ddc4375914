package core

import (
	"slices"
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

func withRuntime(id string) api.Host {
	h := oneCore(id)
	h.Features = append(protocol.AgentFeatures(), protocol.FeatureImages)
	return h
}

func TestAnAttemptAdoptedWhileItResolvesItsTagIsAnswered(t *testing.T) {
	for name, submissionKept := range map[string]bool{"with the digest": true, "with a full order, if its image is lost": false} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t.Fatalf)
			w.join(withRuntime("h"))
			kept := len(w.ledger)
			w.submit("ann", api.Task{ID: "before", Command: []string{"work"}})
			w.submit("ann", api.Task{ID: "t", Image: "tools"})
			if submissionKept {
				kept = len(w.ledger)
			}
			success := protocol.Report{Started: true, Outcome: protocol.Exited, ExitCode: new(0)}
			w.control(w.reportOf("before", 1, success))
			before, held := w.held("before", success), w.held("t", protocol.Report{})

			w.rollBack(kept)
			w.testify("h", before, held)
			w.orders = nil
			digest := imageNamed("a1")
			w.control(Control{Sender: "h", Reports: []protocol.Report{{Key: held.Key, ImageDigest: digest}}})
			answers := func(o protocol.Order) bool {
				if submissionKept {
					return len(o.Resume) == 1 && o.Resume[0].ImageDigest == digest
				}
				return o.Full && len(o.Resume) == 0
			}
			if !slices.ContainsFunc(w.orders, answers) {
				t.Errorf("the orders are %+v", w.orders)
			}
		})
	}
}

func TestAResultFromLostHistoryIsNotGivenToATaskWithAnotherImage(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.join(withRuntime("h"))
	kept := len(w.ledger)
	w.submit("ann", api.Task{ID: "t", Image: "tools:1"})
	held := w.held("t", protocol.Report{Started: true, Outcome: protocol.Exited, ExitCode: new(0)})

	w.rollBack(kept)
	w.submit("ann", api.Task{ID: "t", Image: "tools:2"})
	w.testify("h", held)
	if state := w.writer.TaskState("t"); state != api.Assigned {
		t.Errorf("the task is %q", state)
	}
}

func TestADowngradedAgentIsGivenNoCommandThatBelongsInAnImage(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.join(withRuntime("h"))
	inside := []string{"rm", "-r", "/data"}
	w.submitDocument("ann", api.Document{
		Tasks:    []api.Task{{ID: "t", Image: "tools", Command: inside}},
		Services: []api.Service{{Name: "db", Image: "tools", Command: inside, Ready: inside, OnRoleChange: inside}},
	})
	w.solve()

	w.orders = nil
	w.beats["h"].Host.Features = nil
	w.beats["h"].Resync = true
	w.beat("h")
	o := w.orders[len(w.orders)-1]
	if len(o.Start) > 0 || len(o.Keep) != 1 || len(o.Replicas) != 1 {
		t.Fatalf("the order is %+v", o)
	}
	if r := o.Replicas[0]; len(r.Command)+len(r.Ready)+len(r.OnRoleChange) > 0 {
		t.Errorf("the replica is ordered as %+v", r)
	}
}
