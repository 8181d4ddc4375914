package placement

import (
	"iter"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/topology"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Reservable yields, in no particular order, the hosts that only their work or a
// reservation keeps from taking d.
func (x *Index) Reservable(d *Demand) iter.Seq[*fleet.Host] {
	return func(yield func(*fleet.Host) bool) {
		for e := range x.candidates(x.lookupFor(d.where)) {
			if h := e.host(); h.State() == api.HostUp && fitsOnceEmptied(h, d) && !yield(h) {
				return
			}
		}
	}
}

// fitsOnceEmptied reports whether only its work keeps h from taking d. Under a threshold, the cluster must
// have the headroom once h is empty, and h must lack the room now. Otherwise a reservation
// would be a way round the threshold.
func fitsOnceEmptied(h *fleet.Host, d *Demand) bool {
	return runFilters(h, d, func(r refusal) bool {
		if r.code != activity.OverThreshold {
			return r.clearsByWaiting()
		}
		headroom := d.index.clusterOf(h).Headroom().Plus(topology.CPUMemoryOf(h.Used()))
		return !topology.CPUMemoryOf(d.Need).Exceeds(headroom) && !runHostFilters(h, d.ignoringReservations(), stop)
	})
}

// OfferReserved is Select on one host, for a task or a gang's member that the host is reserved for.
func OfferReserved(h *fleet.Host, d *Demand) (Choice, bool) {
	entitled := *d
	entitled.Task = h.ReservedFor
	return Offer(h, &entitled, activity.Reservation)
}

// OfferUnder is Offer under the rule that a code names. Reservation, Backfilled and Outranked let a task onto a reserved host.
func OfferUnder(h *fleet.Host, d *Demand, why activity.Code) (Choice, bool) {
	switch why { //nolint:exhaustive // The rest give no right.
	case activity.Reservation:
		return OfferReserved(h, d)
	case activity.Backfilled, activity.Outranked:
		d = d.ignoringReservations()
	}
	return Offer(h, d, why)
}

// Offer is Select on one host, with the given reason.
func Offer(h *fleet.Host, d *Demand, why activity.Code) (Choice, bool) {
	if !Fits(h, d) {
		return Choice{}, false
	}
	return choiceOf(h, d, Why{Code: why}), true
}

// ThresholdBudget checks that the tasks of one reservation, taken together, stay within the clusters'
// thresholds once the reserved hosts have emptied. The zero value is ready to use.
type ThresholdBudget struct {
	spent   map[*topology.Group]topology.CPUMemory
	emptied map[*fleet.Host]bool
}

// Take charges d to the cluster of h, unless that would exceed a threshold.
func (b *ThresholdBudget) Take(h *fleet.Host, d *Demand) bool {
	if !d.thresholds {
		return true
	}
	if b.spent == nil {
		b.spent = map[*topology.Group]topology.CPUMemory{}
		b.emptied = map[*fleet.Host]bool{}
	}
	change := topology.CPUMemoryOf(d.Need)
	if !b.emptied[h] {
		change = change.Minus(topology.CPUMemoryOf(h.Used().Plus(h.Reserved)))
	}
	cluster := d.index.clusterOf(h)
	spent := b.spent[cluster].Plus(change)
	if spent.Exceeds(cluster.Headroom()) {
		return false
	}
	b.spent[cluster] = spent
	b.emptied[h] = true
	return true
}
