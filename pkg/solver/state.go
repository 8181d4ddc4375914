package solver

import (
	"cmp"
	"math"
	"slices"
)

// slot is a replica that a service asks for. Its role never changes: a handover
// exchanges the hosts of two slots.
type slot struct {
	part, role int32
	// host is none while the slot is empty. Otherwise index is its place in that host's list.
	host, index int32
	top         bool
	// home means that the host is one of the partition's homes, and moved that it has homes and this is not one.
	home, moved bool
	// pinned slots may not change.
	pinned bool
}

func isEmpty(sl slot) bool { return sl.host == none }

// state is a placement that is being improved, during one round.
type state struct {
	*usage
	slots []slot
	// slotsOn lists the slots by host.
	slotsOn [][]int32
	counts  counts

	// start is where the round began, and homes those of its assignments that may be kept.
	start, homes layout
	// running counts, by partition, the replicas that had a slot when the round began.
	running []int32
	// stranded has, by partition, the replicas that break a rule where they are and have an empty slot to go to.
	stranded map[int32][]assignment
	// offlineRoles has, by slot, the true roles of offline replicas that fill a top slot without leading.
	offlineRoles map[int32]int32
	// reasons says, by partition, why it moves, where that is not for balance.
	reasons map[int32]string

	targets []target
	floors  floors

	// steps is what is left of the limit on the search's work, and budget of Rebalance.MaxMoves.
	steps, budget int
	// allowance is a further limit that a phase may set, on moves but not on handovers.
	allowance int
	// limited is set once the budget has ruled out a change.
	limited bool

	rng random
	// emptiest caches the hosts with the least load, for emptiestLeft more picks.
	emptiest     []int32
	emptiestLeft int
	// nothing is a vector of zeros. ours and theirs are buffers for sampleMoves.
	nothing      []int64
	ours, theirs []int32
	// prefetched is never read. See prefetch.go.
	prefetched int64
}

// The default limit on the steps of a round.
const (
	baseSteps       = 12_000_000
	stepsPerReplica = 300
)

func (m *model) newState(start layout) *state {
	s := &state{
		usage:        m.newUsage(),
		slots:        make([]slot, 0, m.slotCount),
		slotsOn:      make([][]int32, len(m.hosts)),
		start:        start,
		homes:        m.newLayout(),
		running:      make([]int32, len(m.parts)),
		stranded:     map[int32][]assignment{},
		offlineRoles: map[int32]int32{},
		reasons:      map[int32]string{},
		steps:        cmp.Or(m.opt.MaxSteps, baseSteps+stepsPerReplica*m.slotCount),
		budget:       math.MaxInt32,
		allowance:    math.MaxInt32,
		nothing:      make([]int64, m.width),
	}
	for p := range m.partCount() {
		for _, role := range m.serviceOf(p).slotRoles {
			s.slots = append(s.slots, slot{part: p, role: role, host: none, top: m.isTop(p, role)})
		}
	}
	usual := 3 * m.slotCount / (2 * max(1, len(m.hosts)))
	for h := range s.slotsOn {
		s.slotsOn[h] = make([]int32, 0, usual)
	}
	s.counts = s.newCounts()
	s.loadStart()
	return s
}

// slotsOf returns a partition's slots, and the number of the first.
func (s *state) slotsOf(p int32) (slots []slot, first int32) {
	first = s.parts[p].firstSlot
	return s.slots[first:][:s.serviceOf(p).copies()], first
}

func (s *state) classOf(r int32) *class { return s.serviceOf(s.slots[r].part).class }

// filled counts a partition's slots that have a host.
func (s *state) filled(p int32) (n int) {
	slots, _ := s.slotsOf(p)
	for i := range slots {
		if slots[i].host != none {
			n++
		}
	}
	return n
}

func (s *state) emptySlots() (n int) {
	for r := range s.slots {
		if s.slots[r].host == none {
			n++
		}
	}
	return n
}

// assign puts an empty slot on a host. It checks nothing.
func (s *state) assign(r, h int32) {
	sl := &s.slots[r]
	sl.host = h
	sl.index = int32(len(s.slotsOn[h]))
	s.slotsOn[h] = append(s.slotsOn[h], r)
	sl.home = s.isHome(sl.part, h)
	sl.moved = !sl.home && len(s.homes[sl.part]) > 0
	s.updatePin(sl)
	s.chargeSlot(sl, 1)
}

// unassign empties a slot.
func (s *state) unassign(r int32) {
	sl := &s.slots[r]
	s.chargeSlot(sl, -1)
	list := s.slotsOn[sl.host]
	last := list[len(list)-1]
	list[sl.index] = last
	s.slots[last].index = sl.index
	s.slotsOn[sl.host] = list[:len(list)-1]
	*sl = slot{part: sl.part, role: sl.role, host: none, top: sl.top}
}

func (s *state) chargeSlot(sl *slot, sign int32) {
	s.charge(sl.part, sl.host, sl.top, sign)
	s.counts.add(s.parts[sl.part].service, sl.host, sl.top, sign)
}

// updatePin pins a replica that is offline, or that must not move in beside a stranded one which may be kept.
func (s *state) updatePin(sl *slot) {
	sl.pinned = sl.home && (s.hosts[sl.host].frozen || s.opt.KeepStranded && len(s.stranded[sl.part]) > 0)
}

func (s *state) isHome(p, h int32) bool { return indexOfHost(s.homes[p], h) >= 0 }

// wasTop reports whether a host held a partition's top role when the round began.
func (s *state) wasTop(p, h int32) bool {
	i := indexOfHost(s.homes[p], h)
	return i >= 0 && s.homes[p][i].role == 0
}

// allows reports whether slot r may be on a host, leaving aside what else the host holds.
func (s *state) allows(r, h int32) bool {
	p := s.slots[r].part
	domains := s.serviceOf(p).domains
	slots, first := s.slotsOf(p)
	s.steps -= len(slots) / 16
	for i := range slots {
		if at := slots[i].host; at != none && domains.same(at, h) && first+int32(i) != r {
			return false
		}
	}
	return s.suits(p, h) && (s.hosts[h].open || s.isHome(p, h)) && !s.joinsTwoStranded(p, h)
}

// joinsTwoStranded reports whether a new replica on a host would share its fault domain with
// two that are to be kept. It could replace only one of them.
func (s *state) joinsTwoStranded(p, h int32) bool {
	if !s.opt.KeepStranded || len(s.stranded) == 0 {
		return false
	}
	n := 0
	for _, old := range s.stranded[p] {
		if s.serviceOf(p).domains.same(old.host, h) {
			n++
		}
	}
	return n > 1 && !s.isHome(p, h)
}

// fits reports whether every hard constraint lets slot r, which is not there, go to a host.
func (s *state) fits(r, h int32) bool {
	p := s.slots[r].part
	return s.hasRoom(p, h) && s.allows(r, h) && s.constraintsAllow(p, h)
}

// snapshot returns each slot's host.
func (s *state) snapshot() []int32 {
	hosts := make([]int32, len(s.slots))
	for r := range s.slots {
		hosts[r] = s.slots[r].host
	}
	return hosts
}

func (s *state) restore(hosts []int32) {
	for r, h := range hosts {
		at := s.slots[r].host
		if at == h {
			continue
		}
		if at != none {
			s.unassign(int32(r))
		}
		if h != none {
			s.assign(int32(r), h)
		}
	}
}

// attempt returns what try does, and takes back its changes if that is false. The steps stay spent.
func (s *state) attempt(try func() bool) bool {
	hosts := s.snapshot()
	budget, allowance := s.budget, s.allowance
	if try() {
		return true
	}
	s.restore(hosts)
	s.budget, s.allowance = budget, allowance
	return false
}

// outOfSteps reports whether the search must end.
func (s *state) outOfSteps() bool {
	if s.ctx.Err() != nil {
		s.steps = 0
	}
	return s.steps <= 0
}

// keepingSteps runs a phase without some of the steps, which are kept for what follows.
func (s *state) keepingSteps(kept int, phase func()) {
	s.steps -= kept
	phase()
	s.steps = max(0, s.steps) + kept
}

// promoteAll gives each partition's replicas its highest roles, so that what is missing is always the lowest.
func (s *state) promoteAll() {
	for r := range int32(len(s.slots)) {
		if s.slots[r].host == none {
			s.promoteInto(r)
		}
	}
}

// promoteInto fills an empty slot from the nearest lower role, if it can. A replica at home is preferred.
func (s *state) promoteInto(r int32) {
	slots, first := s.slotsOf(s.slots[r].part)
	best := none
	for q := r + 1; q < first+int32(len(slots)); q++ {
		from := &s.slots[q]
		if from.host == none || s.hosts[from.host].frozen || from.role == s.slots[r].role {
			continue
		}
		if best == none || from.home && !s.slots[best].home {
			best = q
		}
	}
	if best != none {
		h := s.slots[best].host
		s.unassign(best)
		s.assign(r, h)
	}
}

// placement returns the slots as a layout, with the stranded replicas that are to be kept.
func (s *state) placement() layout {
	l := s.newLayout()
	for p := range s.partCount() {
		l[p] = s.assignments(l[p], p)
	}
	return l
}

// unchanged reports whether the placement is the one that the round began with.
func (s *state) unchanged() bool {
	var list []assignment
	for p := range s.partCount() {
		list = s.assignments(list[:0], p)
		if !slices.Equal(list, s.start[p]) {
			return false
		}
	}
	return true
}

// assignments fills an empty list with one partition's part of the placement.
func (s *state) assignments(list []assignment, p int32) []assignment {
	slots, first := s.slotsOf(p)
	kept := s.keptStranded(p)
	for i, sl := range slots {
		if sl.host == none && len(kept) > 0 {
			sl.host = kept[0].host
			kept = kept[1:]
		}
		if sl.host == none {
			continue
		}
		if sl.pinned && sl.top {
			if role, found := s.offlineRoles[first+int32(i)]; found {
				sl.role = role
			}
		}
		list = append(list, assignment{sl.host, sl.role})
	}
	sortAssignments(list)
	return list
}

// keptStranded lists a partition's stranded replicas, but for those that have a successor in their fault domain.
func (s *state) keptStranded(p int32) []assignment {
	if !s.opt.KeepStranded || len(s.stranded[p]) == 0 {
		return nil
	}
	domains := s.serviceOf(p).domains
	slots, _ := s.slotsOf(p)
	return slices.DeleteFunc(slices.Clone(s.stranded[p]), func(old assignment) bool {
		return slices.ContainsFunc(slots, func(sl slot) bool {
			return sl.host == old.host || sl.host != none && !sl.home && domains.same(sl.host, old.host)
		})
	})
}
