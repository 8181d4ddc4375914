package solver

import (
	"cmp"
	"math"
	"slices"
)

// grade says how complete a placement is. Lower is better, and earlier entries decide:
// overflow, running partitions that lose every replica, running replicas that lose their
// place, then missing replicas by rank.
type grade []int64

const (
	overflown = iota
	extinct
	homeless
	firstRank
)

func (s *state) grade() grade {
	g := make(grade, firstRank)
	for h := range int32(len(s.hosts)) {
		g[overflown] += s.overflow(h)
	}
	for r := range int32(len(s.slots)) {
		if s.slots[r].host == none {
			for len(g) <= firstRank+s.rank(r) {
				g = append(g, 0)
			}
			g[firstRank+s.rank(r)]++
		}
	}
	for p := range int32(len(s.parts)) {
		g[homeless] += int64(max(0, -s.spare(p)))
		g[extinct] += int64(count(s.running[p] > 0 && s.spare(p) == -int(s.running[p])))
	}
	return g
}

// spare returns how many of a partition's placed replicas are beyond those that were running.
func (s *state) spare(p int32) int {
	slots, _ := s.siblings(p)
	n := -int(s.running[p])
	for i := range slots {
		n += count(slots[i].host != none)
	}
	return n
}

func (s *state) overflowing() bool {
	for h := range int32(len(s.hosts)) {
		if s.overflow(h) > 0 {
			return true
		}
	}
	return false
}

// forbidding is a price that keeps out every move but those that lessen an overflow.
const forbidding = 1e12

// relieve moves replicas off the hosts that are over their capacity or limits.
func (s *state) relieve() {
	if !s.overflowing() {
		return
	}
	// The price is in proportion to what a full host costs, so that few moves do it.
	level := min(s.floors.level, 1)
	t := priced(1 + mul(penalty(mul(1-level, scaleAt(level))), s.weights.Utilisation/24))
	t.relieving = true
	s.descend(pass{terms: t, effort: thorough, goal: never, topGoal: never})
}

// evict empties slots until no host overflows, the least needed first. Replicas that
// are running go last, and only if running is set.
func (s *state) evict(running bool) {
	for h := range int32(len(s.hosts)) {
		if s.overflow(h) == 0 {
			continue
		}
		type victim struct {
			slot    int32
			need    int
			ratio   float64
			running bool
		}
		var victims []victim
		for _, r := range s.on[h] {
			sl := &s.slots[r]
			slots, first := s.siblings(sl.part)
			// The ranks close afterwards, so the partition loses its lowest role.
			last := first - 1
			for i := range slots {
				last += int32(count(slots[i].host != none))
			}
			v := victim{slot: r, need: count(sl.top) - 2*s.rank(last), running: sl.home || s.spare(sl.part) <= 0}
			v.ratio = float64(s.relief(sl.part, h)) / (1 + s.parts[sl.part].weight)
			if running || !v.running {
				victims = append(victims, v)
			}
		}
		slices.SortFunc(victims, func(a, b victim) int {
			return cmp.Or(count(a.running)-count(b.running), a.need-b.need, cmp.Compare(b.ratio, a.ratio), int(a.slot-b.slot))
		})
		for _, v := range victims {
			if s.relief(s.slots[v.slot].part, h) > 0 {
				s.lift(v.slot)
			}
		}
	}
	s.closeRanks()
}

// A repair gives up after this many failures, or more while they are as cheap as smallRepair steps in all.
const (
	repairFailures = 2
	smallFailures  = 40
	smallRepair    = 100_000
)

// repair makes room for the replicas that fit nowhere. It puts them on hosts that
// then overflow, lets the search undo the overflow, and keeps the outcome only if
// that is more complete.
func (s *state) repair() {
	best, began, before := s.grade(), s.steps, s.snapshot()
	reserve := s.steps / 2
	for failures := 0; failures < repairFailures || failures < smallFailures && began-s.steps < smallRepair; {
		if s.spent() || s.steps < reserve {
			break
		}
		hosts, overflow := s.snapshot(), make([]int64, len(s.hosts))
		for h := range overflow {
			overflow[h] = s.overflow(int32(h))
		}
		if !s.squeeze(failures) {
			break
		}
		t := priced(1)
		t.loose = true
		s.descend(pass{terms: t, effort: thorough, goal: never, topGoal: never})
		s.evict(!s.opt.KeepStranded)
		s.construct()
		s.closeRanks()
		s.steps -= len(s.slots)
		worse := false
		for h, was := range overflow {
			worse = worse || s.overflow(int32(h)) > was
		}
		if g := s.grade(); slices.Compare(g, best) < 0 && !worse {
			best = g
			s.tidy(terms{price: forbidding})
		} else {
			s.restore(hosts)
			failures++
		}
	}
	s.exhaust()
	for r, h := range before {
		if sl := &s.slots[r]; h != none && sl.host != h {
			s.notes[sl.part] = "it makes room for a replica that fits nowhere else"
		}
	}
}

// squeeze puts missing replicas on the hosts where they overflow least, as far as the
// hosts together have room. Later tries choose more at random. It reports whether it placed any.
func (s *state) squeeze(try int) (placed bool) {
	room := make([][]float64, len(s.classes))
	for _, r := range s.missing() {
		p := s.slots[r].part
		class := s.serviceOf(p).class
		// In a pool that is too small, shuffling would go on and on for a few more replicas.
		if s.hopeless(p) || s.floors.level > 1 && s.rank(r) > 0 && len(s.slots) > fewHosts || s.spent() {
			continue
		}
		if room[class.index] == nil {
			room[class.index] = s.roomIn(class)
		}
		left := room[class.index]
		short := false
		for d, amount := range s.size(p) {
			short = short || float64(amount) > left[d]
		}
		// A first replica may take the place of another partition's lower one.
		if short && s.rank(r) > 0 {
			continue
		}
		if h := s.leastOverflow(r, try); h != none {
			s.put(r, h)
			placed = true
			for d, amount := range s.size(p) {
				left[d] -= float64(amount)
			}
		}
	}
	return placed
}

// roomIn sums what is free on a class's hosts, and what could leave them for others.
func (s *state) roomIn(c *class) []float64 {
	room := make([]float64, s.width)
	for h := range int32(len(s.hosts)) {
		if !s.hosts[h].open {
			continue
		}
		for d, cell := range s.row(h) {
			room[d] += float64(max(0, cell.limit-cell.used))
		}
	}
	own := make([]float64, s.width)
	for _, h := range c.open {
		for d, cell := range s.row(h) {
			own[d] += float64(max(0, cell.limit-cell.used))
		}
		for _, r := range s.on[h] {
			if p := s.slots[r].part; s.serviceOf(p).class != c {
				for d, amount := range s.size(p) {
					own[d] += float64(amount)
				}
			}
		}
	}
	for d := range room {
		room[d] = min(room[d], own[d])
	}
	return room
}

func (s *state) leastOverflow(r int32, try int) int32 {
	p := s.slots[r].part
	open := s.serviceOf(p).class.open
	best, least := none, math.Inf(1)
	for i := range min(len(open), 4*fewHosts) {
		if len(open) > 4*fewHosts {
			i = s.rng.below(len(open))
		}
		h := open[i]
		if s.steps--; !s.allows(r, h) || s.objection(p, h) != (Refusal{}) {
			continue
		}
		_, overflow, _ := s.loadChange(h, s.size(p), s.nothing)
		overflow += int64(s.excessChange(s.parts[p].service, h, 1)) * replicaWorth
		if cost := float64(overflow) * float64(100+s.rng.below(1+100*try*try)); cost < least {
			best, least = h, cost
		}
	}
	return best
}
