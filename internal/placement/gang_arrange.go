package placement

import (
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
)

// Arrangement is the result of a search for hosts that hold all the members of a gang together.
type Arrangement struct {
	// Choices has one for each member, in their order. It is nil if none was found.
	Choices []Choice
	// GaveUp means that the search met its bound, so an arrangement may exist all the same.
	GaveUp bool
	// Steps is the work that the search did, of at most about maxSearchSteps.
	Steps int
}

// Arrange searches the room that is free now. reserved is as Gang.MayUseReserved. Arrange changes nothing.
func (x *Index) Arrange(members []*Demand, reserved func(*fleet.Host, *Demand) activity.Code) Arrangement {
	return newSearch(members, freeRoom).run(x.Hosts(), func(h *fleet.Host, d *Demand) activity.Code {
		code := activity.Gang
		if h.ReservedFor != "" && reserved != nil {
			code = reserved(h, d)
		}
		if _, ok := OfferUnder(h, d, code); !ok {
			return ""
		}
		return code
	})
}

// ArrangeEmptied searches some hosts, the first for preference, as they would be if they were reserved and had emptied.
func ArrangeEmptied(members []*Demand, hosts []*fleet.Host) Arrangement {
	return newSearch(members, emptiedHosts).run(hosts, admitIf(fitsOnceEmptied))
}

// ArrangeIdle searches the hosts in service as they would be if nothing ran in the pool. It keeps
// members off the hosts that they have failed on.
func (x *Index) ArrangeIdle(members []*Demand) Arrangement {
	tolerated := func(r refusal) bool { return !r.code.Lasting() }
	return newSearch(members, idlePool).run(x.Hosts(), admitIf(func(h *fleet.Host, d *Demand) bool {
		return !h.Lost && !slices.Contains(d.failed, h.ID()) && runFilters(h, d, tolerated)
	}))
}

// arrangeRestored is ArrangeIdle as if every host were back in service, and without thresholds.
func (x *Index) arrangeRestored(members []*Demand) Arrangement {
	exempt := make([]*Demand, len(members))
	for i, d := range members {
		exempt[i] = d.withoutThresholds()
	}
	tolerated := func(r refusal) bool { return !r.code.Lasting() || outOfService(r.code) }
	return newSearch(exempt, idlePool).run(x.Hosts(), admitIf(func(h *fleet.Host, d *Demand) bool {
		return runFilters(h, d, tolerated)
	}))
}

func admitIf(suits func(*fleet.Host, *Demand) bool) func(*fleet.Host, *Demand) activity.Code {
	return func(h *fleet.Host, d *Demand) activity.Code {
		if suits(h, d) {
			return activity.Gang
		}
		return ""
	}
}

// memberKind is equal for members that can stand in for each other.
type memberKind struct {
	shape   string
	work    fleet.Work
	timeout time.Duration
}

func (d *Demand) kind() memberKind { return memberKind{d.Shape(), d.Work(), d.Timeout} }

// Alike reports whether all members ask the same. For those a planner misses no arrangement.
func Alike(members []*Demand) bool {
	first := members[0].kind()
	return !slices.ContainsFunc(members[1:], func(d *Demand) bool { return d.kind() != first })
}
