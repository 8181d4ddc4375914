package replica

import (
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

func TestLastReportIsRepeatedOnce(t *testing.T) {
	w := holding(t, false, plain)
	w.pass(settleTime)
	w.step()
	w.want(api.ReplicaReady, "")
	overtaken := protocol.ReplicaReport{Key: "a", State: api.ReplicaStarting}
	for _, want := range []api.ReplicaState{api.ReplicaReady, api.ReplicaStarting} {
		w.reports["a"] = overtaken
		w.pass(repeatAfter)
		w.step()
		w.want(want, "")
	}
}

func TestCopyThatTheHostDoesNotKnowIsDeclined(t *testing.T) {
	known := plain
	known.Known = true
	w := holding(t, false, known)
	w.want(protocol.ReplicaDeclined, "it was dropped here, so its data may be out of date")

	w = holding(t, false, plain)
	w.boot()
	w.order(protocol.Order{Full: true, Replicas: []protocol.Replica{known}})
	w.pass(settleTime)
	w.step()
	w.want(api.ReplicaReady, "")
}

// checked is a world with a replica that has passed its check.
func checked(t *testing.T, spec protocol.Replica) (*world, protocol.Replica) {
	spec.Ready, spec.OnRoleChange = []string{"check"}, []string{"hook"}
	w := holding(t, false, spec)
	w.next(Check, true)
	w.want(api.ReplicaReady, "")
	clear(w.reports)
	return w, spec
}

// beatUntilCheck keeps the host in touch until a check has begun.
func (w *world) beatUntilCheck() {
	for len(w.live("a", Check)) == 0 {
		w.pass(w.beat)
		w.send()
		w.acknowledge(len(w.tickets) - 1)
		w.step()
	}
}

func (w *world) wantNoReport() {
	w.t.Helper()
	if r, sent := w.reports["a"]; sent {
		w.t.Fatalf("report = %+v, want none yet", r)
	}
}

func TestReadinessFromBeforeAnAbsenceIsNotReported(t *testing.T) {
	absences := map[string]func(*world, protocol.Replica){
		// The pause is long enough for the last report to be due again.
		"the lease lapses": func(w *world, _ protocol.Replica) { w.pass(repeatAfter) },
		"the clock stands still": func(w *world, spec protocol.Replica) {
			w.order(protocol.Order{Full: true, Number: 2, Replicas: []protocol.Replica{spec}})
		},
		"the agent restarts": func(w *world, spec protocol.Replica) {
			w.boot()
			w.order(protocol.Order{Replicas: []protocol.Replica{spec}})
		},
	}
	for name, absent := range absences {
		t.Run(name+", and a check passes", func(t *testing.T) {
			w, spec := checked(t, plain)
			absent(w, spec)
			if pause := w.next(Check, false); pause != 0 {
				t.Errorf("the check came after %s", pause)
			}
			w.wantNoReport()
			w.next(Check, true)
			w.want(api.ReplicaReady, "")
		})
		t.Run(name+", and the checks fail", func(t *testing.T) {
			w, spec := checked(t, plain)
			absent(w, spec)
			for range checkFailures {
				w.wantNoReport()
				w.next(Check, false)
			}
			w.want(api.ReplicaFailing, "check failed")
		})
		t.Run(name+" during a check", func(t *testing.T) {
			w, spec := checked(t, plain)
			w.beatUntilCheck()
			absent(w, spec)
			w.next(Check, true)
			w.wantNoReport()
			w.next(Check, true)
			w.want(api.ReplicaReady, "")
		})
	}
}

func TestDemotionIsConfirmedWithoutWaitingForACheck(t *testing.T) {
	w, spec := checked(t, leader())
	spec.Role, spec.Fallback, spec.Epoch = "follower", "", spec.Epoch+1
	w.order(protocol.Order{Full: true, Number: 2, Term: w.Lease().Term, Replicas: []protocol.Replica{spec}})
	w.next(Change, true)
	w.want(api.ReplicaStarting, "")
	if got := w.reports["a"].Epoch; got != spec.Epoch {
		t.Errorf("it reports epoch %d, want %d", got, spec.Epoch)
	}
}

func TestLeaderIsReportedOnlyAsReadyAfterItsAgentRestarts(t *testing.T) {
	w, spec := checked(t, leader())
	w.boot()
	w.acknowledge(0)
	spec.Epoch++
	w.order(protocol.Order{Full: true, Term: w.Lease().Term, Replicas: []protocol.Replica{spec}})
	w.next(Change, true)
	w.wantNoReport()
	w.next(Check, true)
	w.want(api.ReplicaReady, "")
}

func TestRecheckIsAnsweredByACheckThatBeganAfterIt(t *testing.T) {
	w, spec := checked(t, plain)
	for len(w.live("a", Check)) == 0 {
		w.pass(w.beat)
		w.send()
		w.acknowledge(len(w.tickets) - 1)
		w.step()
	}
	spec.Recheck = 7
	w.order(protocol.Order{Number: 7, Term: w.Lease().Term, Replicas: []protocol.Replica{spec}})
	w.next(Check, true)
	w.wantNoReport()
	w.next(Check, true)
	if r := w.reports["a"]; r.State != api.ReplicaReady || r.AsOf != 7 {
		t.Errorf("report = %+v", r)
	}
}

func TestProgramAddsAReplicaAgainOnlyForARecheck(t *testing.T) {
	spec := plain
	w := holding(t, true, spec)
	w.next(Main, true)
	w.order(protocol.Order{Full: true, Number: 7, Replicas: []protocol.Replica{spec}})
	w.step()
	if r := w.reports["a"]; r.State != api.ReplicaReady || r.AsOf != 0 {
		t.Errorf("report = %+v", r)
	}

	spec.Recheck = 7
	w.order(protocol.Order{Number: 8, Replicas: []protocol.Replica{spec}})
	w.next(Drop, false)
	w.next(Drop, true)
	w.want(api.ReplicaStarting, "")
	w.next(Main, true)
	w.order(protocol.Order{Number: 9, Replicas: []protocol.Replica{spec}})
	w.step()
	if r := w.reports["a"]; r.State != api.ReplicaReady || r.AsOf != 8 || len(w.live("a", "")) > 0 {
		t.Errorf("report = %+v", r)
	}
}

func TestFirstFailedCheckIsReported(t *testing.T) {
	w, _ := checked(t, plain)
	for _, passes := range []bool{false, true} {
		w.beatUntilCheck()
		w.next(Check, passes)
		w.want(api.ReplicaReady, "")
		if got := w.reports["a"]; got.CheckFailed == passes {
			t.Errorf("the check passed: %t, and the report is %+v", passes, got)
		}
	}
}
