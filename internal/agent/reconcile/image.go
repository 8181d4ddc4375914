package reconcile

import "github.com/billet-sched/billet/internal/protocol"

// Resolved takes what the tag of an attempt's image stands for. The attempt is in Effects.Start
// again once an order gives it the pool's digest, which may be another.
func (rc *Reconciler) Resolved(key, digest string) {
	switch e := rc.entries[key]; {
	case e == nil || e.Ended():
	case e.Stopping:
		rc.end(e, protocol.Report{Outcome: protocol.Stopped, Reason: reasonNeverStarted})
	default:
		e.resolved = digest
		e.transfer = ""
		rc.report(e)
	}
}
