package solver

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"github.com/billet-sched/billet/internal/platform/boolcmp"
)

// greedy is the strategy of Apache Helix's WAGED. Replicas that are not kept in place are
// sorted, and each goes to the host with the highest score.
//
// With a baseline, those that agree with it are kept, as in WAGED's partial stage.
// Without one all are, unless the pool is out of balance. That stands in for the
// change of configuration on which WAGED places everything again.
//
// Unlike WAGED, it gives a partial answer. Unlike search, it may move more when given its own result.
func (s *state) greedy(budget int, voluntary bool) {
	s.findFewest()
	atStart, _ := s.imbalances(s.tolerance())
	balanced := atStart.sum() == 0 && !s.anyOverflow()
	start := s.snapshot()
	s.greedyPass()
	s.budget = budget
	if !voluntary || s.baseline == nil && balanced {
		return
	}

	// That pass moved only what it had to. The second places everything again, and has to do better.
	firstDefects := s.defects()
	firstMoves := s.movesSoFar()
	firstImbalance, _ := s.imbalances(s.tolerance())
	s.attempt(func() bool {
		s.restore(start)
		for r := range int32(len(s.slots)) {
			if sl := &s.slots[r]; sl.host != none && !sl.pinned && !s.agreesWithBaseline(sl) {
				s.unassign(r)
			}
		}
		s.greedyPass()
		if now := s.defects(); !slices.Equal(now, firstDefects) {
			return now[lostReplicas] <= firstDefects[lostReplicas] && slices.Compare(now, firstDefects) < 0
		}
		after, _ := s.imbalances(s.tolerance())
		return (s.baseline != nil || after.improvesOn(firstImbalance)) && s.withinBudget(s.movesSoFar()-firstMoves)
	})
}

// movesSoFar counts the moves that new hosts and new leaders take.
func (s *state) movesSoFar() (n int) {
	for _, sl := range s.slots {
		switch {
		case sl.host == none:
		case !sl.home:
			n++
		case sl.top && !s.wasTop(sl.part, sl.host):
			n += handoverMoves
		}
	}
	return n
}

// agreesWithBaseline reports whether a slot is where the baseline has it, or the baseline's host cannot be used.
func (s *state) agreesWithBaseline(sl *slot) bool {
	return s.baseline != nil && slices.ContainsFunc(s.baseline[sl.part], func(b assignment) bool {
		return b.role == sl.role && (b.host == sl.host || !s.hosts[b.host].active)
	})
}

// poolStats is what the scores compare a host with.
type poolStats struct {
	// These are means over the active hosts.
	load, topLoad, replicas float64
	hosts                   int
	// spare is the pool's capacity beyond all demand, plus 1%, by dimension.
	spare []float64
	// idle hosts held nothing when the round began.
	idle []bool
}

func (s *state) poolStats() poolStats {
	stats := poolStats{
		hosts: s.activeHosts(),
		spare: make([]float64, len(s.dims)),
		idle:  slices.Repeat([]bool{true}, len(s.hosts)),
	}
	stats.replicas = float64(len(s.slots) / max(1, stats.hosts))
	for d := range s.dims {
		var capacity, demand, top float64
		for h := range s.hostCount() {
			if s.hosts[h].active {
				capacity += float64(s.fixedRow(h)[d].capacity)
				demand += float64(s.fixedRow(h)[d].used)
			}
		}
		for _, sl := range s.slots {
			amount := float64(s.size(sl.part)[d])
			demand += amount
			if sl.top {
				top += amount
			}
		}
		if capacity > 0 {
			stats.load = max(stats.load, demand/capacity)
			stats.topLoad = max(stats.topLoad, top/capacity)
		}
		stats.spare[d] = max(1, max(0, capacity-demand)+capacity/100)
	}
	for _, replicas := range s.start {
		for _, old := range replicas {
			stats.idle[old.host] = false
		}
	}
	return stats
}

// greedyPass fills the empty slots.
func (s *state) greedyPass() {
	if s.anyOverflow() {
		s.evict(!s.opt.KeepStranded)
	}
	stats := s.poolStats()
	for _, r := range s.greedyOrder(&stats) {
		if s.ctx.Err() != nil {
			return
		}
		best, highest := none, -inf()
		for _, h := range s.classOf(r).hosts {
			if !s.fits(r, h) {
				continue
			}
			// An idle host wins a tie, and then the lowest id, which comes first.
			score := s.greedyScore(r, h, &stats)
			if score > highest || score == highest && stats.idle[h] && !stats.idle[best] {
				best, highest = h, score
			}
		}
		if best != none {
			s.assign(r, best)
		}
	}
	s.promoteAll()
}

// greedyOrder lists the empty slots in WAGED's order.
func (s *state) greedyOrder(stats *poolStats) []int32 {
	// A different set of hosts shuffles the order of equals.
	seeds := make([]uint64, len(s.classes))
	for i, c := range s.classes {
		for _, h := range c.hosts {
			seeds[i] = hash(seeds[i], s.hosts[h].ID)
		}
	}
	placedBefore := make([]bool, len(s.services))
	inBaseline := make([]bool, len(s.services))
	for p, part := range s.parts {
		if len(s.start[p]) > 0 || s.lost[int32(p)] != "" {
			placedBefore[part.service] = true
		}
		if s.baseline != nil && len(s.baseline[p]) > 0 {
			inBaseline[part.service] = true
		}
	}

	type entry struct {
		slot, service, role int32
		// impact is the replica's share of the spare capacity, summed over the dimensions.
		impact float64
		hash   uint64
	}
	var entries []entry
	for r, sl := range s.slots {
		if sl.host != none {
			continue
		}
		svc := s.serviceOf(sl.part)
		name := svc.Name + " " + strconv.Itoa(s.number(sl.part)) + " " + s.roleName(sl.part, sl.role)
		e := entry{slot: int32(r), service: s.parts[sl.part].service, role: sl.role, hash: hash(seeds[svc.class.index], name)}
		for d, spare := range stats.spare {
			e.impact += float64(s.size(sl.part)[d]) / spare
		}
		entries = append(entries, e)
	}
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(
			boolcmp.TrueFirst(placedBefore[a.service], placedBefore[b.service]),
			boolcmp.TrueFirst(inBaseline[a.service], inBaseline[b.service]),
			int(a.role-b.role),
			cmp.Compare(b.impact, a.impact),
			cmp.Compare(a.hash, b.hash),
			int(a.slot-b.slot),
		)
	})
	order := make([]int32, len(entries))
	for i, e := range entries {
		order[i] = e.slot
	}
	return order
}

// greedyScore is the weighted sum of WAGED's soft constraints. Higher is better.
func (s *state) greedyScore(r, h int32, stats *poolStats) float64 {
	sl := &s.slots[r]
	svc := s.serviceOf(sl.part)
	size := s.size(sl.part)
	w := &s.weights
	var load, top float64
	for d, c := range s.row(h)[:len(s.dims)] {
		load = max(load, c.share(c.used+size[d]))
		top = max(top, c.share(c.top+size[d]))
	}
	ofService := float64(s.countsOf(sl.part).all.get(h))
	meanOfService := float64(max(1, svc.PartitionCount()*svc.copies()/stats.hosts))
	score := mul(w.Utilisation, falloff(load, stats.load)) +
		mul(w.HostCount, falloff(float64(s.replicas(h)), stats.replicas)) +
		mul(w.ServiceCount, falloff(ofService, meanOfService))
	if sl.top {
		score += mul(w.TopUtilisation, falloff(top, stats.topLoad))
	}
	var inBaseline float64
	if s.baseline != nil {
		inBaseline = match(s.baseline[sl.part], h, sl.role)
	}
	if previous := s.start[sl.part]; len(previous) > 0 || s.lost[sl.part] != "" {
		score += mul(w.Stay, match(previous, h, sl.role)) + mul(w.Baseline, inBaseline)
	} else {
		score += mul(w.Stay, inBaseline) // For a new partition, the baseline counts as where it was.
	}
	return score - s.callerCost(sl.part, sl.role, h)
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
		return inf()
	}
	twos := math.Floor(mul(x, math.Log2E) + 0.5)
	rest := x - mul(twos, math.Ln2)
	// e^x is 2^twos times e^rest, and these are the coefficients of the latter's Taylor series.
	var sum float64
	for _, term := range [...]float64{1.0 / 362880, 1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1, 1} {
		sum = mul(sum, rest) + term
	}
	return mul(sum, math.Float64frombits(uint64(1023+int64(twos))<<52))
}
