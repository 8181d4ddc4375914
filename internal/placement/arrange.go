package placement

import (
	"cmp"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Arrangement is the result of a search for hosts that hold all the members of a gang together.
type Arrangement struct {
	// Choices has one for each member, in their order. It is nil if none was found.
	Choices []Choice
	// GaveUp means that the search met its bound, so an arrangement may exist all the same.
	GaveUp bool
	// Steps is the work that the search did, of at most about MaxSearchSteps.
	Steps int
}

// Arrange searches the room that is free now. A planner places a gang's members one by one, which
// can leave the last without room although all would fit. reserved, unless nil, says under which
// code a member may use a reserved host, or returns "". Arrange changes nothing.
func (x *Index) Arrange(members []*Demand, reserved func(*fleet.Host, *Demand) activity.Code) Arrangement {
	s := newSearch(members, freeRoom)
	s.gather(x.Hosts(), func(h *fleet.Host, d *Demand) activity.Code {
		code := activity.Gang
		if h.ReservedFor != "" && reserved != nil {
			code = reserved(h, d)
		}
		if _, ok := OfferUnder(h, d, code); !ok {
			return ""
		}
		return code
	})
	return s.run()
}

// ArrangeEmptied searches some hosts, the first for preference, as they would be if they were reserved and had emptied.
func ArrangeEmptied(members []*Demand, hosts []*fleet.Host) Arrangement {
	s := newSearch(members, emptiedHosts)
	s.gather(hosts, admitIf(suitsEmptied))
	return s.run()
}

// ArrangeIdle searches the hosts in service as they would be if nothing ran in the pool. It keeps
// members off the hosts that they have failed on.
func (x *Index) ArrangeIdle(members []*Demand) Arrangement {
	s := newSearch(members, idlePool)
	s.gather(x.Hosts(), admitIf(func(h *fleet.Host, d *Demand) bool {
		return !h.Lost && !slices.Contains(d.failed, h.ID()) && refusals(h, d, func(r refusal) bool { return !r.code.Lasting() })
	}))
	return s.run()
}

// arrangeRestored is ArrangeIdle as if every host were back in service.
func (x *Index) arrangeRestored(members []*Demand) Arrangement {
	unbound := make([]*Demand, len(members))
	for i, d := range members {
		unbound[i] = d.unbound()
	}
	s := newSearch(unbound, idlePool)
	s.gather(x.Hosts(), admitIf(func(h *fleet.Host, d *Demand) bool {
		return refusals(h, d, func(r refusal) bool { return !r.code.Lasting() || outOfService(r.code) })
	}))
	return s.run()
}

func admitIf(suits func(*fleet.Host, *Demand) bool) func(*fleet.Host, *Demand) activity.Code {
	return func(h *fleet.Host, d *Demand) activity.Code {
		if suits(h, d) {
			return activity.Gang
		}
		return ""
	}
}

// Alike reports whether all members ask the same. For those a planner misses no arrangement.
func Alike(members []*Demand) bool {
	first := members[0].kind()
	return !slices.ContainsFunc(members[1:], func(d *Demand) bool { return d.kind() != first })
}

// memberKind is equal for members that can stand in for each other.
type memberKind struct {
	shape   string
	work    fleet.Work
	timeout int64
}

func (d *Demand) kind() memberKind { return memberKind{d.Shape(), d.Work(), int64(d.Timeout)} }

// groupMembers puts like members together. Those that need an empty host come first, since
// they could not follow the others there, and then the largest.
func groupMembers(members []*Demand) (groups []*memberGroup) {
	byKind := map[memberKind]*memberGroup{}
	for i, d := range members {
		kind := d.kind()
		if byKind[kind] == nil {
			byKind[kind] = &memberGroup{demand: d}
			groups = append(groups, byKind[kind])
		}
		byKind[kind].members = append(byKind[kind].members, i)
	}
	slices.SortStableFunc(groups, func(a, b *memberGroup) int {
		x, y := a.demand, b.demand
		return cmp.Or(cmp.Compare(oneIf(y.needsEmpty()), oneIf(x.needsEmpty())),
			cmp.Compare(y.Need.GPU, x.Need.GPU), cmp.Compare(y.Need.CPU, x.Need.CPU), cmp.Compare(y.Need.Memory, x.Need.Memory))
	})
	return groups
}

// hasRoom runs the filters whose answers depend on what else is on the host.
func hasRoom(h *fleet.Host, d *Demand) bool {
	return !h.Full() && exclusivity(h, d, stop) && resources(h, d, stop)
}

// slots returns how many tasks like d fit on h together, up to most.
func slots(h *fleet.Host, d *Demand, most int) int {
	if !hasRoom(h, d) {
		return 0
	}
	if d.Exclusivity == api.Exclusive {
		return 1
	}
	if limit := h.Spec().MaxTasks; limit > 0 {
		most = min(most, limit-h.Tasks())
	}
	for name, need := range d.Need.All() {
		n := h.Free(name) / need
		if name == api.GPU && need >= api.Device {
			n = h.LargestGPU() / need
		} else if name == api.GPU {
			n = 0
			for device := range h.Devices() {
				n += h.DeviceFree(device) / need
			}
		}
		most = int(min(api.Quantity(most), n))
	}
	return most
}

// deviceOptions lists the ways to give a task its GPUs that leave different room, the planners' own first.
func deviceOptions(h *fleet.Host, need api.Quantity) [][]int {
	options := [][]int{devicesFor(h, need)}
	if need == 0 || need >= api.Device {
		return options
	}
	for device := range h.Devices() {
		free := h.DeviceFree(device)
		if free >= need && !slices.ContainsFunc(options, func(o []int) bool { return h.DeviceFree(o[0]) == free }) {
			options = append(options, []int{device})
		}
	}
	return options
}
