package solver

import (
	"cmp"
	"slices"

	"github.com/billet-sched/billet/internal/platform/boolcmp"
)

// defects says how far a placement is from complete. Lower is better, and earlier entries decide.
type defects []int64

// The entries of defects.
const (
	totalOverflow  = iota
	lostPartitions // running partitions that lose every replica
	lostReplicas   // running replicas that lose their place
	missingByRank  // and from here on, the empty slots of each rank
)

func (s *state) defects() defects {
	d := make(defects, missingByRank)
	for h := range s.hostCount() {
		d[totalOverflow] += s.overflow(h)
	}
	for p := range s.partCount() {
		running, filled := int(s.running[p]), s.filled(p)
		d[lostReplicas] += int64(max(0, running-filled))
		if running > 0 && filled == 0 {
			d[lostPartitions]++
		}
	}
	for r := range int32(len(s.slots)) {
		if s.slots[r].host == none {
			at := missingByRank + s.rank(r)
			for len(d) <= at {
				d = append(d, 0)
			}
			d[at]++
		}
	}
	return d
}

// prohibitivePrice keeps out every move but those that lessen an overflow. Unlike an infinite one, it is refunded.
const prohibitivePrice = 1e12

// reduceOverflow moves replicas off the hosts that are over their capacity or limits.
func (s *state) reduceOverflow() {
	if !s.anyOverflow() {
		return
	}
	// The price is in proportion to what a full host costs, so that few moves do it.
	level := min(s.floors.level, 1)
	fullHost := penalty(mul(1-level, scaleAt(level)))
	rs := priced(1 + mul(fullHost, s.weights.Utilisation/24))
	rs.onlyOverflow = true
	s.descend(descent{rules: rs, effort: fullEffort(), goal: inf(), topGoal: inf()})
}

// evict empties slots until no host overflows, the least needed first. Replicas that
// are running go last, and only with evenRunning.
func (s *state) evict(evenRunning bool) {
	for h := range s.hostCount() {
		if s.overflow(h) == 0 {
			continue
		}
		for _, v := range s.victimsOn(h) {
			if (evenRunning || !v.running) && s.overflowDueTo(s.slots[v.slot].part, h) > 0 {
				s.unassign(v.slot)
			}
		}
	}
	s.promoteAll()
}

type victim struct {
	slot int32
	// running means that the replica runs here, or takes the place of one that runs elsewhere.
	running, top bool
	// rank is that of the slot that the partition ends up without, since the others are promoted.
	rank int
	// relief is the overflow that goes with the replica, for its size.
	relief float64
}

// victimsOn lists a host's slots in the order of eviction.
func (s *state) victimsOn(h int32) (victims []victim) {
	for _, r := range s.slotsOn[h] {
		sl := &s.slots[r]
		part := &s.parts[sl.part]
		filled := int32(s.filled(sl.part))
		victims = append(victims, victim{
			slot:    r,
			running: sl.home || filled <= s.running[sl.part],
			top:     sl.top,
			rank:    s.rank(part.firstSlot + filled - 1),
			relief:  float64(s.overflowDueTo(sl.part, h)) / (1 + part.relativeSize),
		})
	}
	slices.SortFunc(victims, func(a, b victim) int {
		return cmp.Or(
			boolcmp.TrueFirst(!a.running, !b.running),
			b.rank-a.rank,
			boolcmp.TrueFirst(!a.top, !b.top),
			cmp.Compare(b.relief, a.relief),
			int(a.slot-b.slot),
		)
	})
	return victims
}

// A repair gives up after repairFailures, or after cheapFailures while it has taken fewer than cheapSteps.
const (
	repairFailures = 2
	cheapFailures  = 40
	cheapSteps     = 100_000
)

// repair makes room for the replicas that fit nowhere. It puts them on hosts that
// then overflow, lets the search undo the overflow, and keeps the outcome only if
// that is more complete. It takes about half of the steps at most.
func (s *state) repair() {
	best := s.defects()
	before := s.snapshot()
	stepsBefore := s.steps
	for failures := 0; failures < repairFailures || failures < cheapFailures && stepsBefore-s.steps < cheapSteps; {
		if s.outOfSteps() || s.steps < stepsBefore/2 {
			break
		}
		hosts := s.snapshot()
		overflows := s.overflows()
		if !s.overfill(failures) {
			break
		}
		rs := priced(1)
		rs.mayOverfill = true
		s.descend(descent{rules: rs, effort: fullEffort(), goal: inf(), topGoal: inf()})
		s.evict(!s.opt.KeepStranded)
		s.construct()
		s.promoteAll()
		s.steps -= len(s.slots)
		if now := s.defects(); slices.Compare(now, best) < 0 && !s.anyOverflowAbove(overflows) {
			best = now
			s.revertUnprofitable(rules{movePrice: prohibitivePrice})
		} else {
			s.restore(hosts)
			failures++
		}
	}
	s.completeByBacktracking()
	for r, h := range before {
		if sl := &s.slots[r]; h != none && sl.host != h {
			s.reasons[sl.part] = "it makes room for a replica that fits nowhere else"
		}
	}
}

func (s *state) overflows() []int64 {
	byHost := make([]int64, len(s.hosts))
	for h := range s.hostCount() {
		byHost[h] = s.overflow(h)
	}
	return byHost
}

func (s *state) anyOverflowAbove(byHost []int64) bool {
	for h := range s.hostCount() {
		if s.overflow(h) > byHost[h] {
			return true
		}
	}
	return false
}

// overfill puts missing replicas on the hosts where they overflow least, as far as the hosts together
// have room. After more failures it chooses more at random. It reports whether it placed any.
func (s *state) overfill(failures int) (placed bool) {
	// In a pool that is too small, shuffling would go on and on for a few more replicas.
	onlyFirstReplicas := s.floors.level > 1 && len(s.slots) > fewHosts
	roomByClass := make([][]float64, len(s.classes))
	for _, r := range s.missing() {
		p := s.slots[r].part
		isFirst := s.rank(r) == 0
		if s.cannotGrow(p) || onlyFirstReplicas && !isFirst || s.outOfSteps() {
			continue
		}
		class := s.classOf(r)
		if roomByClass[class.index] == nil {
			roomByClass[class.index] = s.possibleRoom(class)
		}
		room := roomByClass[class.index]
		short := false
		for d, amount := range s.size(p) {
			short = short || float64(amount) > room[d]
		}
		// A first replica may take the place of another partition's lower one.
		if short && !isFirst {
			continue
		}
		if h := s.leastOverflowingHost(r, failures); h != none {
			s.assign(r, h)
			placed = true
			for d, amount := range s.size(p) {
				room[d] -= float64(amount)
			}
		}
	}
	return placed
}

// possibleRoom sums what is free on a class's hosts and what other classes hold there, up to what the whole pool has free.
func (s *state) possibleRoom(c *class) []float64 {
	addFree := func(sum []float64, h int32) {
		for d, cell := range s.row(h) {
			sum[d] += float64(max(0, cell.limit-cell.used))
		}
	}
	inPool := make([]float64, s.width)
	for h := range s.hostCount() {
		if s.hosts[h].open {
			addFree(inPool, h)
		}
	}
	room := make([]float64, s.width)
	for _, h := range c.open {
		addFree(room, h)
		for _, r := range s.slotsOn[h] {
			if s.classOf(r) == c {
				continue
			}
			for d, amount := range s.size(s.slots[r].part) {
				room[d] += float64(amount)
			}
		}
	}
	for d := range room {
		room[d] = min(room[d], inPool[d])
	}
	return room
}

func (s *state) leastOverflowingHost(r int32, failures int) int32 {
	p := s.slots[r].part
	open := s.classOf(r).open
	best, least := none, inf()
	for i := range s.rng.upTo(4*fewHosts, len(open)) {
		h := open[i]
		s.steps--
		if !s.allows(r, h) || !s.constraintsAllow(p, h) {
			continue
		}
		_, overflow, _ := s.loadChange(h, s.size(p), s.nothing)
		overflow += int64(s.overLimitChange(s.parts[p].service, h, 1)) * replicaOverflow
		noisyPercent := 100 + s.rng.below(1+100*failures*failures)
		if cost := float64(overflow) * float64(noisyPercent); cost < least {
			best, least = h, cost
		}
	}
	return best
}
