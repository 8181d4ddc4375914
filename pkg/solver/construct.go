package solver

import (
	"cmp"
	"slices"
)

const (
	// Up to fewHosts are all scored for each replica. Of more, sampleHosts are.
	fewHosts    = 48
	sampleHosts = 20
	// Samples are drawn from a window of windowHosts, of which newHosts are replaced before each.
	windowHosts = 128
	newHosts    = 2
	// largeReplica is the minLoad above which a replica is scored on the whole window.
	largeReplica = 0.06
)

// sampler is what construct keeps for each class.
type sampler struct {
	// window changes slowly, so that in a large pool its hosts are still in the processor's cache.
	window  []int32
	samples int
	// mostFree, once set, is the most that any host had free. Nothing leaves a host during construct.
	mostFree []int64
}

// sample returns n random hosts of a class. The result is valid until the next call.
func (s *state) sample(sm *sampler, c *class, n int) []int32 {
	rng := &s.rng
	for len(sm.window) < windowHosts {
		sm.window = append(sm.window, rng.pick(c.open))
	}
	sm.samples++
	if sm.samples%(prefetchBatch/newHosts) == 0 {
		s.prefetchNewHosts(c, n)
	}
	for range newHosts {
		at := rng.below(windowHosts)
		sm.window[at] = rng.pick(c.open)
	}
	for i := range n {
		j := i + rng.below(windowHosts-i)
		sm.window[i], sm.window[j] = sm.window[j], sm.window[i]
	}
	return sm.window[:n]
}

// construct gives each empty slot the best host that takes it, if any does.
func (s *state) construct() {
	samplers := make([]sampler, len(s.classes))
	missing := s.missing()
	for i, r := range missing {
		if i%1024 == 0 && s.ctx.Err() != nil {
			return
		}
		if i%prefetchBatch == 0 {
			s.prefetchSlots(missing[i:min(i+prefetchBatch, len(missing))])
		}
		if h := s.bestHost(r, &samplers[s.classOf(r).index]); h != none {
			s.assign(r, h)
		}
	}
}

// rank orders the slots of all partitions, the most needed first: by role,
// except that a partition's first replica comes before any other's second.
func (s *state) rank(r int32) int {
	sl := &s.slots[r]
	if r == s.parts[sl.part].firstSlot {
		return int(sl.role)
	}
	return int(sl.role) + 1
}

// missing lists the empty slots in the order in which they are filled: by rank,
// then those with few hosts to choose from, then the largest.
func (s *state) missing() []int32 {
	type entry struct {
		// group is twice the rank, plus one if the slot may use most hosts.
		group int
		size  float64
		slot  int32
	}
	entries := make([]entry, 0, s.emptySlots())
	for r := range int32(len(s.slots)) {
		if s.slots[r].host != none {
			continue
		}
		e := entry{group: 2 * s.rank(r), size: s.parts[s.slots[r].part].relativeSize, slot: r}
		if 2*len(s.classOf(r).hosts) > len(s.hosts) {
			e.group++
		}
		entries = append(entries, e)
	}
	slices.SortFunc(entries, func(a, b entry) int {
		switch {
		case a.group != b.group:
			return a.group - b.group
		case a.size != b.size:
			return cmp.Compare(b.size, a.size)
		}
		return int(a.slot - b.slot)
	})
	slots := make([]int32, len(entries))
	for i, e := range entries {
		slots[i] = e.slot
	}
	return slots
}

// bestHost tries the partition's homes, failing that a sample of hosts, and failing that all of them.
func (s *state) bestHost(r int32, sm *sampler) int32 {
	p := s.slots[r].part
	class := s.classOf(r)
	best, lowest := none, inf()
	try := func(h int32) {
		if !s.hasRoom(p, h) {
			return
		}
		if cost := s.placeCost(r, h, lowest); cost < lowest && s.allows(r, h) && s.constraintsAllow(p, h) {
			best, lowest = h, cost
		}
	}
	for _, home := range s.homes[p] {
		try(home.host)
	}
	if best != none || s.cannotGrow(p) {
		return best
	}
	for d, free := range sm.mostFree {
		if s.size(p)[d] > free {
			return none
		}
	}

	sampleSize, sampleAbove := sampleHosts, fewHosts
	if s.parts[p].minLoad > largeReplica {
		// A large replica is hard to move later, so it gets a wider choice.
		sampleSize, sampleAbove = windowHosts, windowHosts
	}
	if len(class.open) > sampleAbove && len(s.opt.Preferences) == 0 {
		if s.baseline != nil {
			for _, old := range s.baseline[p] {
				try(old.host)
			}
		}
		sample := s.sample(sm, class, sampleSize)
		s.prefetchCounts(p, sample)
		for _, h := range sample {
			try(h)
		}
		// A host that joins a large pool may be far emptier than any in a sample.
		if len(s.homes[p]) > 0 {
			for range sampleHosts / 4 {
				try(s.pickEmptyHost(class))
			}
		}
		if best != none {
			return best
		}
	}

	for _, h := range class.open {
		try(h)
	}
	if best == none {
		sm.mostFree = s.mostFree(class)
	}
	return best
}

// cannotGrow reports whether a partition could have no more replicas even in an empty pool.
func (s *state) cannotGrow(p int32) bool {
	svc := s.serviceOf(p)
	slots, _ := s.slotsOf(p)
	placed := 0
	for _, sl := range slots {
		if sl.host != none && svc.class.has[sl.host] {
			placed++
		}
	}
	return placed >= svc.usableDomains || s.parts[p].minLoad > 1 || len(svc.class.open) == 0
}

func (s *state) mostFree(c *class) []int64 {
	most := make([]int64, s.width)
	for _, h := range c.open {
		for d, cell := range s.row(h) {
			most[d] = max(most[d], cell.limit-cell.used)
		}
	}
	return most
}

// placeCost scores a host for an empty slot. Unlike the search's cost it tells hosts apart below
// their level too, so that they all fill at the same pace. It may stop early at a cost above cutoff.
func (s *state) placeCost(r, h int32, cutoff float64) float64 {
	sl := &s.slots[r]
	part := &s.parts[sl.part]
	t := &s.targets[h]
	w := &s.weights

	// fill is the square of the load afterwards, against the level, weighted by the replica's size in each dimension.
	var fill, topFill, excess, topExcess float64
	if part.relativeSize > 0 && t.level > 0 {
		row, size := s.row(h), s.size(sl.part)
		for d, mean := range s.meanCapacity {
			c := &row[d]
			portion := float64(size[d]) / mean
			load, top := c.share(c.used+size[d]), c.share(c.top+size[d])
			fill += mul(portion, mul(load, load))
			topFill += mul(portion, mul(top, top))
			if size[d] > 0 {
				excess = max(excess, t.excess(load))
				topExcess = max(topExcess, t.topExcess(top))
			}
		}
		fill /= part.relativeSize * t.level * t.level
	}
	cost := mul(w.Utilisation, fill+mul(0.01, penalty(excess)))
	if sl.top && topFill > 0 && t.topLevel > 0 {
		topFill /= part.relativeSize * t.topLevel * t.topLevel
		cost += mul(0.1*w.TopUtilisation, topFill+mul(0.01, penalty(topExcess)))
	}

	// For a light service counts decide and load breaks ties. For others it is the other way round.
	if sc := s.countsOf(sl.part); sc.light {
		cost = mul(cost, 1e-3) + s.lightCost(sc, h, sl.top)
	} else if cost < cutoff || s.hasPreferences() {
		ofService := float64(sc.all.get(h)) / sc.all.mean
		ofAll := float64(s.replicas(h)) / s.counts.perHost
		cost += 0.02 * (mul(w.ServiceCount, ofService) + mul(w.HostCount, ofAll)) / s.hosts[h].relativeSize
	}

	if s.hasPreferences() {
		// A host that the baseline names need not keep pace, since the rest of its load is yet to come.
		if s.baseline != nil && w.Baseline > 0 && excess <= 1 && indexOfHost(s.baseline[sl.part], h) >= 0 {
			cost = 0
		}
		cost += s.preferenceCost(sl, h)
	}
	return cost
}

func (s *state) lightCost(sc *serviceCounts, h int32, top bool) float64 {
	c, w := &s.counts, &s.weights
	own, all := float64(sc.all.get(h)), float64(c.light.get(h))
	if top {
		own += float64(sc.tops.get(h))
		all += float64(c.lightTops.get(h))
	}
	return mul(w.ServiceCount, own/sc.all.mean) + mul(w.HostCount, all/c.light.mean)
}
