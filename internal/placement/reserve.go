package placement

import (
	"iter"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Reservable yields, in no particular order, the hosts that only their work or a
// reservation keeps from taking d.
func (x *Index) Reservable(d *Demand) iter.Seq[*fleet.Host] {
	return func(yield func(*fleet.Host) bool) {
		for e := range x.candidates(x.viewOf(d.where)) {
			if h := e.node.Item; h.State() == api.HostUp && suitsEmptied(h, d) && !yield(h) {
				return
			}
		}
	}
}

// suitsEmptied reports whether only its work keeps h from taking d. A host that has room
// now does not count against a threshold, or a reservation would be a way round that.
func suitsEmptied(h *fleet.Host, d *Demand) bool {
	return refusals(h, d, func(r refusal) bool {
		if r.code != activity.OverThreshold {
			return !r.code.Lasting() && r.code != activity.FailedHere
		}
		room, need, freed := d.clusterOf(h).headroom, measure(d.Need), measure(h.Used())
		return need[0] <= room[0]+freed[0] && need[1] <= room[1]+freed[1] && !Fits(h, d.backfilling().unbound())
	})
}

// Fulfil is Select on one host, for a task that is party to any reservation there.
func Fulfil(h *fleet.Host, d *Demand) (Choice, bool) {
	entitled := *d
	entitled.Task = h.ReservedFor
	return Offer(h, &entitled, activity.Reservation)
}

// OfferUnder is Offer under the rule that a code names. Reservation, Backfilled and Outranked let a task onto a reserved host.
func OfferUnder(h *fleet.Host, d *Demand, why activity.Code) (Choice, bool) {
	switch why { //nolint:exhaustive // The rest give no right.
	case activity.Reservation:
		return Fulfil(h, d)
	case activity.Backfilled, activity.Outranked:
		d = d.backfilling()
	}
	return Offer(h, d, why)
}

func (d *Demand) backfilling() *Demand {
	guest := *d
	guest.backfills = true
	return &guest
}

// Offer is Select on one host, with the given reason.
func Offer(h *fleet.Host, d *Demand, why activity.Code) (Choice, bool) {
	if !Fits(h, d) {
		return Choice{}, false
	}
	return Choice{Host: h, GPUs: devicesFor(h, d.Need.GPU), Why: Why{Code: why}}, true
}

// Rehearse calls try, which may place tasks one after another through take, and then undoes that.
func (x *Index) Rehearse(try func(take func(*Demand, Choice))) {
	p := &x.packing
	placements, decisions, stale := x.placements, p.decisions, len(p.stale)
	var undo []func()
	try(func(d *Demand, c Choice) {
		e, claim := x.entries[c.Host], d.Claim
		claim.GPUs = c.GPUs
		lastPlaced, hold := e.lastPlaced, c.Host.Hold()
		x.Take(c.Host, claim)
		undo = append(undo, func() {
			e.lastPlaced = lastPlaced
			c.Host.SetHold(hold)
			x.Release(c.Host, claim.Task)
			x.Forget(c.Host, claim.Owner)
		})
	})
	for i := len(undo) - 1; i >= 0; i-- {
		undo[i]()
	}
	// Unless pack took part, the hosts are as it knows them, and must not count towards its next pricing.
	if x.placements = placements; p.decisions == decisions {
		for _, e := range p.stale[stale:] {
			e.packed.stale = false
		}
		p.stale = p.stale[:stale]
	}
}

// Unpacked returns d with least-tasks in place of pack, whose every choice affects its next.
func (d *Demand) Unpacked() *Demand {
	plain := *d
	if plain.planner == api.Pack {
		plain.planner = api.LeastTasks
	}
	return &plain
}

// Holds reports whether a context of that name holds a host that takes work.
func (x *Index) Holds(context string) bool { return x.trees[context] != nil }

// Sketch is a copy of a host on which to try what would fit once some work had gone.
// Reservations, thresholds and a pause play no part in it.
type Sketch struct{ host *fleet.Host }

// NewSketch copies a host.
func NewSketch(h *fleet.Host) Sketch {
	s := Sketch{h.Clone()}
	s.host.ReservedFor, s.host.Paused = "", false
	return s
}

// Remove takes a task or a replica off the host.
func (s Sketch) Remove(claim string) { s.host.Release(claim) }

// FitsWithout reports whether d would fit if some tasks were gone. It leaves the sketch as it is.
func (s Sketch) FitsWithout(d *Demand, tasks []string) bool {
	defer s.host.SetHold(s.host.Hold())
	for _, task := range tasks {
		defer s.host.Take(s.host.Claim(task))
		s.host.Release(task)
	}
	return s.Fits(d)
}

// Add places d if it fits.
func (s Sketch) Add(d *Demand) bool {
	choice, ok := Offer(s.host, d.unbound(), "")
	if ok {
		claim := d.Claim
		claim.GPUs = choice.GPUs
		s.host.Take(claim)
	}
	return ok
}

// Fits reports whether the demands fit together. It leaves the sketch as it is.
func (s Sketch) Fits(demands ...*Demand) bool {
	if len(demands) == 0 {
		return true
	}
	if len(demands) == 1 {
		return Fits(s.host, demands[0].unbound())
	}
	defer s.host.SetHold(s.host.Hold())
	if !s.Add(demands[0]) {
		return false
	}
	defer s.Remove(demands[0].Task)
	return s.Fits(demands[1:]...)
}

// Allowance holds the tasks of one reservation together to the clusters' thresholds, as
// they will be once the reserved hosts have emptied. The zero value is ready to use.
type Allowance struct {
	spent   map[*group]measures
	emptied map[*fleet.Host]bool
}

// Take counts d in on h, unless that would pass a threshold.
func (a *Allowance) Take(h *fleet.Host, d *Demand) bool {
	if !d.bound {
		return true
	}
	if a.spent == nil {
		a.spent, a.emptied = map[*group]measures{}, map[*fleet.Host]bool{}
	}
	c, need, freed := d.clusterOf(h), measure(d.Need), measures{}
	if !a.emptied[h] {
		freed = measure(h.Used().Plus(h.Reserved))
	}
	spent := a.spent[c]
	for i := range measured {
		if spent[i] += need[i] - freed[i]; spent[i] > c.headroom[i] {
			return false
		}
	}
	a.spent[c], a.emptied[h] = spent, true
	return true
}
