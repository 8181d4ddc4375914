package replica

import (
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// failToStart waits for the next run of a kind, and ends it as one that the host could not start.
func (w *world) failToStart(kind Kind) {
	w.t.Helper()
	for wake := w.step(); len(w.live("a", kind)) == 0; wake = w.step() {
		if wake == 0 {
			w.t.Fatalf("no %s is coming", kind)
		}
		w.pass(wake - w.time)
	}
	p := w.live("a", kind)[0]
	p.end, p.observed = &End{HostFault: true, Reason: "no process slots"}, true
	w.Ended(w.time, p.ID, *p.end)
	w.step()
}

func TestNewReplicaThatTheHostCannotStartIsDeclined(t *testing.T) {
	w := newWorld(t, false)
	w.order(protocol.Order{Replicas: []protocol.Replica{plain}})
	w.failToStart(Main)
	w.want(protocol.ReplicaDeclined, "no process slots")
	w.pass(maxBackoff)
	w.step()
	if len(w.live("a", Main)) > 0 || w.disk["a"].Declined == "" {
		t.Errorf("it may start yet: %+v", w.disk["a"])
	}
}

func TestReplicaThatHasRunWaitsForItsHost(t *testing.T) {
	w := holding(t, false, plain)
	w.next(Main, false)
	w.failToStart(Main)
	w.failToStart(Main)
	w.pass(maxBackoff)
	w.step()
	w.observe()
	w.pass(settleTime)
	w.step()
	w.want(api.ReplicaReady, "")
	if got := w.reports["a"].Restarts; got != 1 {
		t.Errorf("%d restarts were counted for one crash", got)
	}
}

func TestHooksThatTheHostCannotStartAreTriedAgain(t *testing.T) {
	spec := plain
	spec.Ready, spec.OnRoleChange = []string{"check"}, []string{"change"}
	w := holding(t, false, spec)
	w.next(Check, true)
	for range 2 * checkFailures {
		w.failToStart(Check)
	}
	w.want(api.ReplicaReady, "")

	process := w.live("a", Main)[0]
	spec.Epoch++
	w.order(protocol.Order{Term: w.lastTerm, Replicas: []protocol.Replica{spec}})
	w.failToStart(Change)
	w.next(Change, true)
	if process.stopped || w.reports["a"].Epoch != spec.Epoch {
		t.Errorf("stopped: %t; report: %+v", process.stopped, w.reports["a"])
	}
}
