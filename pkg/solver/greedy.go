package solver

import (
	"cmp"
	"math"
	"slices"
	"strconv"
)

// greedy is the strategy of Apache Helix's WAGED. Replicas that are not pinned are
// sorted, and each goes to the host with the highest score.
//
// With a baseline, those that agree with it are pinned, as in WAGED's partial stage.
// Without one all are, unless the pool is out of balance. That stands in for the
// change of configuration on which WAGED places everything again.
func (s *state) greedy(budget int, bold bool) {
	s.counts.findFewest(s)
	before, _ := s.imbalances(s.tolerance())
	overflowed, start := s.overflowing(), s.snapshot()
	s.greedyPass()
	if s.budget = budget; !bold || s.baseline == nil && before.sum() == 0 && !overflowed {
		return
	}
	pinnedGrade, pinnedMoves := s.grade(), s.arrived()
	pinned, _ := s.imbalances(s.tolerance())
	s.attempt(func() bool {
		s.restore(start)
		for r := range int32(len(s.slots)) {
			if sl := &s.slots[r]; sl.host != none && !sl.pinned && !s.agrees(sl) {
				s.lift(r)
			}
		}
		s.greedyPass()
		if g := s.grade(); !slices.Equal(g, pinnedGrade) {
			return g[homeless] <= pinnedGrade[homeless] && slices.Compare(g, pinnedGrade) < 0
		}
		after, _ := s.imbalances(s.tolerance())
		return (s.baseline != nil || after.improvesOn(pinned)) && s.affords(&change{steps: s.arrived() - pinnedMoves})
	})
}

// arrived counts the steps that new hosts and new leaders take.
func (s *state) arrived() int {
	n := 0
	for _, sl := range s.slots {
		if sl.host != none {
			n += count(!sl.home) + 2*count(sl.home && sl.top && !s.led(sl.part, sl.host))
		}
	}
	return n
}

// agrees reports whether a slot is where the baseline has it, or the baseline's host cannot be used.
func (s *state) agrees(sl *slot) bool {
	return s.baseline != nil && slices.ContainsFunc(s.baseline[sl.part], func(b seat) bool {
		return b.role == sl.role && (b.host == sl.host || !s.hosts[b.host].active)
	})
}

// expected is what the scores compare a host with: means over the whole pool.
type expected struct {
	load, topLoad, replicas float64
	hosts                   int
	// spare is the pool's capacity beyond all demand, plus 1%, by dimension.
	spare []float64
	// idle hosts held nothing before.
	idle []bool
}

func (s *state) expect() expected {
	e := expected{spare: make([]float64, len(s.dims)), idle: slices.Repeat([]bool{true}, len(s.hosts))}
	for _, h := range s.hosts {
		e.hosts += count(h.active)
	}
	e.replicas = float64(len(s.slots) / max(1, e.hosts))
	for d := range s.dims {
		var capacity, demand, top float64
		for h := range s.hosts {
			if c := s.empty[h*s.width+d]; s.hosts[h].active {
				capacity, demand = capacity+float64(c.capacity), demand+float64(c.used)
			}
		}
		for _, sl := range s.slots {
			amount := float64(s.size(sl.part)[d])
			if demand += amount; sl.top {
				top += amount
			}
		}
		if capacity > 0 {
			e.load, e.topLoad = max(e.load, demand/capacity), max(e.topLoad, top/capacity)
		}
		e.spare[d] = max(1, max(0, capacity-demand)+capacity/100)
	}
	for _, seats := range s.start {
		for _, old := range seats {
			e.idle[old.host] = false
		}
	}
	return e
}

func (s *state) greedyPass() {
	if s.overflowing() {
		s.evict(!s.opt.KeepStranded)
	}
	e := s.expect()
	for _, r := range s.greedyOrder(&e) {
		if s.ctx.Err() != nil {
			return
		}
		best, highest := none, math.Inf(-1)
		for _, h := range s.serviceOf(s.slots[r].part).class.hosts {
			if !s.takes(r, h) {
				continue
			}
			// Hosts are in order of id, so the lowest wins a tie.
			if score := s.greedyScore(r, h, &e); score > highest || score == highest && e.idle[h] && !e.idle[best] {
				best, highest = h, score
			}
		}
		if best != none {
			s.put(r, best)
		}
	}
	s.closeRanks()
}

func (s *state) greedyOrder(e *expected) []int32 {
	type entry struct {
		slot   int32
		group  int
		impact float64
		hash   uint64
	}
	// A different set of hosts shuffles the order of equals.
	seeds := make([]uint64, len(s.classes))
	for i, c := range s.classes {
		for _, h := range c.hosts {
			seeds[i] = hash(seeds[i], s.hosts[h].ID)
		}
	}
	assigned, inBaseline := make([]bool, len(s.services)), make([]bool, len(s.services))
	for p, part := range s.parts {
		assigned[part.service] = assigned[part.service] || len(s.start[p]) > 0 || s.lost[int32(p)] != ""
		inBaseline[part.service] = inBaseline[part.service] || s.baseline != nil && len(s.baseline[p]) > 0
	}
	var entries []entry
	for r, sl := range s.slots {
		if sl.host != none {
			continue
		}
		i := s.parts[sl.part].service
		next := entry{slot: int32(r), group: 2*count(!assigned[i]) + count(!inBaseline[i])}
		for d, spare := range e.spare {
			next.impact += float64(s.size(sl.part)[d]) / spare
		}
		next.hash = hash(seeds[s.services[i].class.index], s.services[i].Name+" "+strconv.Itoa(s.number(sl.part))+" "+s.roleName(sl.part, sl.role))
		entries = append(entries, next)
	}
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(a.group-b.group, int(s.slots[a.slot].role-s.slots[b.slot].role),
			cmp.Compare(b.impact, a.impact), cmp.Compare(a.hash, b.hash), int(a.slot-b.slot))
	})
	order := make([]int32, len(entries))
	for i, next := range entries {
		order[i] = next.slot
	}
	return order
}

func (s *state) greedyScore(r, h int32, e *expected) float64 {
	sl, w := &s.slots[r], &s.weights
	svc, size := s.serviceOf(sl.part), s.size(sl.part)
	load, top := 0.0, 0.0
	for d, c := range s.row(h)[:len(s.dims)] {
		load, top = max(load, c.share(c.used+size[d])), max(top, c.share(c.top+size[d]))
	}
	ofService := float64(max(1, svc.PartitionCount()*len(svc.roleOf)/e.hosts))
	score := mul(w.Utilisation, falloff(load, e.load)) +
		mul(w.HostCount, falloff(float64(s.replicas(h)), e.replicas)) +
		mul(w.ServiceCount, falloff(float64(s.perService[s.parts[sl.part].service].get(h)), ofService))
	if sl.top {
		score += mul(w.TopUtilisation, falloff(top, e.topLoad))
	}
	inBaseline := 0.0
	if s.baseline != nil {
		inBaseline = match(s.baseline[sl.part], h, sl.role)
	}
	if previous := s.start[sl.part]; len(previous) > 0 || s.lost[sl.part] != "" {
		score += mul(w.Stay, match(previous, h, sl.role)) + mul(w.Baseline, inBaseline)
	} else {
		score += mul(w.Stay, inBaseline)
	}
	return score - s.dislike(sl.part, sl.role, h)
}

// falloff is WAGED's curve: near 1 up to nine tenths of what is expected, and near 0 from eleven.
func falloff(actual, expected float64) float64 {
	ratio := 0.0
	if expected > 0 {
		ratio = actual / expected
	}
	return 1 / (1 + exp(mul(44, ratio-1)))
}

// exp stands in for math.Exp, whose last bit depends on the processor. x is at least -44.
func exp(x float64) float64 {
	if x > 700 {
		return math.Inf(1)
	}
	twos := math.Floor(mul(x, math.Log2E) + 0.5)
	rest, sum := x-mul(twos, math.Ln2), 0.0
	for _, term := range [...]float64{1.0 / 362880, 1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1, 1} {
		sum = mul(sum, rest) + term
	}
	return mul(sum, math.Float64frombits(uint64(1023+int64(twos))<<52))
}
