package replica

import (
	"testing"

	"github.com/billet-sched/billet/internal/wire"
	"github.com/billet-sched/billet/pkg/api"
)

func TestLastReportIsRepeatedOnce(t *testing.T) {
	w := holding(t, false, plain)
	w.pass(settleTime)
	w.step()
	w.want(api.ReplicaReady, "")
	overtaken := wire.ReplicaReport{Key: "a", State: api.ReplicaStarting}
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
	w.want(wire.ReplicaDeclined, "it was dropped here, so its data may be out of date")

	w = holding(t, false, plain)
	w.boot()
	w.order(wire.Order{Full: true, Replicas: []wire.Replica{known}})
	w.pass(settleTime)
	w.step()
	w.want(api.ReplicaReady, "")
}
