package replica

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

var plain = protocol.Replica{Key: "a", Service: "s", Role: "follower", Epoch: 1, Command: []string{"serve"}}

func leader() protocol.Replica {
	spec := plain
	spec.Role, spec.Fallback, spec.Epoch = "leader", "follower", 2
	return spec
}

// holding is a world with a lease, in which a replica has been started.
func holding(t *testing.T, inCalls bool, spec protocol.Replica) *world {
	w := newWorld(t, inCalls)
	w.acknowledge(0)
	w.order(protocol.Order{Term: w.Lease().Term, Replicas: []protocol.Replica{spec}})
	w.step()
	w.observe()
	return w
}

// next sleeps for as long as the Reconciler asks, until it starts a run, and ends that.
func (w *world) next(kind Kind, ok bool) (slept time.Duration) {
	w.t.Helper()
	for wake := w.step(); len(w.live("a", kind)) == 0; wake = w.step() {
		if wake == 0 {
			w.t.Fatalf("no %s is coming", kind)
		}
		slept += wake - w.time
		w.pass(wake - w.time)
	}
	w.finish(w.live("a", kind)[0], ok)
	w.observe()
	w.step()
	return slept
}

func (w *world) want(state api.ReplicaState, reason string) {
	w.t.Helper()
	if r := w.reports["a"]; r.State != state || !strings.Contains(r.Reason, reason) {
		w.t.Errorf("report = %+v, want %s and %q", r, state, reason)
	}
}

func TestBackoffGrowsToItsLimitAndStartsAfresh(t *testing.T) {
	w := holding(t, false, plain)
	var pauses []time.Duration
	for range 12 {
		pauses = append(pauses, w.next(Main, false))
	}
	w.want(api.ReplicaFailing, "broke")
	if !slices.IsSorted(pauses) || pauses[1] != firstBackoff || pauses[11] != maxBackoff {
		t.Errorf("pauses = %v", pauses)
	}
	w.pass(maxBackoff)
	w.step()
	w.observe()
	w.pass(stableTime)
	w.step()
	w.want(api.ReplicaReady, "")
	w.next(Main, true)
	w.want(api.ReplicaFailing, "exited with code 0")
	if pause := w.next(Main, false); pause != firstBackoff {
		t.Errorf("after a long run, the pause is %s", pause)
	}

	w.boot()
	w.order(protocol.Order{Full: true, Replicas: []protocol.Replica{plain}})
	w.step()
	if w.reports["a"].Restarts != 14 {
		t.Errorf("after the agent's restart: %+v", w.reports["a"])
	}
	fixed := plain
	fixed.Version++
	w.order(protocol.Order{Replicas: []protocol.Replica{fixed}})
	w.step()
	w.want(api.ReplicaStarting, "")
}

func TestChecks(t *testing.T) {
	spec := plain
	spec.Ready = []string{"check"}
	w := holding(t, false, spec)
	for range 40 {
		if pause := w.next(Check, false); pause > urgentCheck {
			t.Fatalf("waited %s while it starts", pause)
		}
	}
	w.want(api.ReplicaStarting, "check failed: broke")
	w.next(Check, true)
	if pause := w.next(Check, false); pause != routineCheck {
		t.Errorf("waited %s once ready", pause)
	}
	w.next(Check, false)
	w.want(api.ReplicaReady, "")
	w.next(Check, false)
	w.want(api.ReplicaFailing, "check failed: broke")
	w.next(Check, true)
	w.want(api.ReplicaReady, "")
	if w.reports["a"].Restarts != 0 {
		t.Error("failed checks restarted it")
	}
}

func TestAHostThatLeadsNothingChangesTermOncePerOutage(t *testing.T) {
	w := holding(t, false, plain)
	terms := map[string]bool{}
	for beat := range 100 {
		w.pass(w.beat)
		w.send()
		if beat >= 50 {
			w.acknowledge(len(w.tickets) - 1)
		}
		w.step()
		terms[w.Lease().Term] = true
	}
	if len(terms) != 2 {
		t.Errorf("terms = %v", terms)
	}
}

// The host may have been lost, and the role given to another, while the order waited.
func TestAPromotionFromBeforeAPauseIsWithheld(t *testing.T) {
	w := holding(t, false, plain)
	late := protocol.Order{Term: w.Lease().Term, Replicas: []protocol.Replica{leader()}}
	w.pass(10 * w.beat)
	w.send()
	w.acknowledge(len(w.tickets) - 1)
	w.order(late)
	w.step()
	if last := w.tickets[len(w.tickets)-1]; w.reports["a"].Epoch != 0 || w.Leading() || last.term == late.Term {
		t.Errorf("report = %+v, and the last heartbeat has term %s", w.reports["a"], last.term)
	}
}

func TestALostHeartbeatIsRepeatedBeforeTheLapse(t *testing.T) {
	w := holding(t, false, leader())
	w.beat = time.Hour
	w.send()
	lapse := w.Lease().Expiry
	for wake := w.step(); wake < lapse; wake = w.step() {
		w.pass(wake - w.time)
	}
	if len(w.tickets) < 3 {
		t.Errorf("%d heartbeats were sent in what was left of the lease", len(w.tickets))
	}
}

func TestAFailingCallDoesNotDelayAWithdrawal(t *testing.T) {
	w := holding(t, true, plain)
	w.next(Main, true)
	w.order(protocol.Order{Term: w.Lease().Term, Replicas: []protocol.Replica{leader()}})
	w.next(Change, false)
	if pause := w.next(Change, false); pause != firstBackoff || len(w.granted) != 0 {
		t.Errorf("paused %s, with top roles %v", pause, w.granted)
	}
	w.want(api.ReplicaFailing, "broke")
	w.Resign(w.time, time.Second)
	if pause := w.next(Change, true); pause != 0 || w.Leading() {
		t.Errorf("paused %s, and leads: %v", pause, w.Leading())
	}
	w.want(api.ReplicaReady, "")
}

func TestReplicasThatCannotRunAreDeclined(t *testing.T) {
	for reason, change := range map[string]func(*protocol.Replica){
		`service "../s"`:   func(r *protocol.Replica) { r.Service = "../s" },
		"partition -1":     func(r *protocol.Replica) { r.Partition = -1 },
		"no command":       func(r *protocol.Replica) { r.Command = nil },
		"does not serve t": func(r *protocol.Replica) { r.Service = "t" },
	} {
		spec := plain
		change(&spec)
		w := holding(t, spec.Service == "t", spec)
		w.want(protocol.ReplicaDeclined, reason)
		if len(w.runs) > 0 || w.capacity.Replicas() > 0 {
			t.Errorf("%s: it runs or holds a claim", reason)
		}
	}
}

func TestACheckFromTheOldRoleDoesNotCount(t *testing.T) {
	spec := plain
	spec.Ready, spec.OnRoleChange = []string{"check"}, []string{"change"}
	w := holding(t, false, spec)
	w.next(Check, true)
	for range checkFailures {
		w.next(Check, false)
	}
	w.pass(urgentCheck)
	w.step()
	// It passes, but the order of a new role arrives before that is seen.
	w.finish(w.live("a", Check)[0], true)
	spec.Epoch++
	w.order(protocol.Order{Term: w.lastTerm, Replicas: []protocol.Replica{spec}})
	w.next(Change, true)
	w.want(api.ReplicaFailing, "check failed")

	running := w.live("a", Check)[0]
	spec.Epoch++
	w.order(protocol.Order{Term: w.lastTerm, Replicas: []protocol.Replica{spec}})
	w.step()
	if running.end == nil {
		t.Error("a check from the old role runs beside the hook")
	}
	w.next(Change, true)
	w.next(Check, true)
	w.want(api.ReplicaReady, "")
}
