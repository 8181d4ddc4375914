package solver

import (
	"cmp"
	"slices"
)

// floors are peaks that no complete placement gets under.
type floors struct {
	all, top float64
	// level is what all would be if replicas could be cut up and tasks moved.
	level float64
}

// target is what a host's load is measured against, in all and in top roles. The level is the load
// that it would have in an even placement, and scale turns a load above that into excess.
type target struct{ level, scale, topLevel, topScale float64 }

func (t *target) excess(load float64) float64 { return mul(load-t.level, t.scale) }

func (t *target) topExcess(load float64) float64 { return mul(load-t.topLevel, t.topScale) }

const (
	// unitExcess is the load above the level that makes an excess of 1. It shrinks in
	// proportion where the level is under fullLevel.
	unitExcess = 0.03
	fullLevel  = 0.5
	// Hosts outside the fullest set get a level of their own only if it is under this share of the highest.
	ownLevel = 0.85
	// These bound the work where there are many classes.
	maxScopes        = 24
	maxPairedClasses = 6
	maxTiers         = 8
)

func scaleAt(level float64) float64 {
	if level <= 0 {
		return 0
	}
	return 1 / (unitExcess * min(1, level/fullLevel))
}

// setTargets sets the floors, and each host's target load and counts.
func (s *state) setTargets() {
	sets := s.hostSets()
	levels, highest, floor := s.levels(sets, false)
	topLevels, _, topFloor := s.levels(sets, true)
	s.floors = floors{all: floor, top: topFloor, level: highest}
	s.targets = make([]target, len(s.hosts))
	for h := range s.hostCount() {
		if !s.hosts[h].active {
			continue
		}
		level, topLevel := min(levels[h], 1), min(topLevels[h], 1)
		s.targets[h] = target{level, scaleAt(level), topLevel, scaleAt(topLevel)}
		s.floors.all = max(s.floors.all, s.fixedLoad(h))
	}
	s.setCountTargets()
}

func (m *model) fixedLoad(h int32) (load float64) {
	for _, c := range m.fixedRow(h)[:len(m.dims)] {
		load = max(load, c.share(c.used))
	}
	return load
}

// hostSets lists sets of hosts that some load may be unable to avoid: all hosts, those of each class,
// those of a class outside its largest few fault domains, and those of each two classes.
func (m *model) hostSets() [][]int32 {
	var active []int32
	for h := range m.hostCount() {
		if m.hosts[h].active {
			active = append(active, h)
		}
	}
	sets := [][]int32{active}
	add := func(set []int32) {
		if len(set) > 0 && !slices.ContainsFunc(sets, func(known []int32) bool { return slices.Equal(known, set) }) {
			sets = append(sets, set)
		}
	}

	var scopes []scope
	mostCopies := map[scope]int{}
	for _, s := range m.services {
		if mostCopies[s.scope()] == 0 {
			scopes = append(scopes, s.scope())
		}
		mostCopies[s.scope()] = max(mostCopies[s.scope()], s.copies())
	}
	for _, sc := range scopes[:min(len(scopes), maxScopes)] {
		add(sc.class.hosts)
		for d := range m.dims {
			largest := m.largestDomains(sc, d)
			for skip := 1; skip < min(mostCopies[sc], len(largest), maxTiers); skip++ {
				add(without(sc.class.hosts, func(h int32) bool { return slices.Contains(largest[:skip], sc.domains.of[h]) }))
			}
		}
	}

	classes := m.classes[:min(len(m.classes), maxPairedClasses)]
	for i, a := range classes {
		for _, b := range classes[:i] {
			add(without(active, func(h int32) bool { return !a.has[h] && !b.has[h] }))
		}
	}
	return sets
}

// largestDomains sorts a scope's fault domains by their capacity in one dimension.
func (m *model) largestDomains(sc scope, d int) []int32 {
	capacity := make([]float64, len(sc.domains.hosts))
	for _, h := range sc.class.hosts {
		capacity[sc.domains.of[h]] += float64(m.fixedRow(h)[d].capacity)
	}
	order := numbersBelow(len(capacity))
	slices.SortStableFunc(order, func(a, b int32) int { return cmp.Compare(capacity[b], capacity[a]) })
	return order
}

// demand is the load of the services that have the same scope and number of copies.
type demand struct {
	demandKey
	// oneCopy sums one replica of each partition, and offline what offline hosts hold.
	oneCopy, offline []float64
}

type demandKey struct {
	scope
	copies int
}

// demands sums the load, of all roles or only of the top one, with each replica cut down to put
// at most clip on a host. It also returns the most that one replica does put on a host.
func (s *state) demands(top bool, clip float64) (all []*demand, largest float64) {
	known := map[demandKey]*demand{}
	for i := range s.services {
		svc := &s.services[i]
		copies := svc.copies()
		if top {
			copies = svc.tops
		}
		key := demandKey{svc.scope(), min(copies, svc.usableDomains)}
		if key.copies == 0 {
			continue
		}
		sum := known[key]
		if sum == nil {
			sum = &demand{key, make([]float64, len(s.dims)), make([]float64, len(s.dims))}
			known[key] = sum
			all = append(all, sum)
		}
		for p := svc.firstPart; p < svc.firstPart+int32(svc.PartitionCount()); p++ {
			part := s.parts[p]
			if part.minLoad > 1 || part.minLoad == 0 {
				continue // It fits nowhere, or has no size.
			}
			offline := 0
			for _, sl := range s.slots[part.firstSlot:][:copies] {
				if sl.pinned && s.hosts[sl.host].frozen {
					offline++
				}
			}
			if offline < copies {
				largest = max(largest, part.minLoad)
			}
			for d := range s.dims {
				amount := mul(float64(s.size(p)[d]), min(1, clip/part.minLoad))
				sum.oneCopy[d] += amount
				sum.offline[d] += mul(amount, float64(offline))
			}
		}
	}
	return all, largest
}

// levels returns each host's level, the highest level with no replica cut down, and the floor.
func (s *state) levels(sets [][]int32, top bool) (levels []float64, highest, floor float64) {
	demands, largest := s.demands(top, 1)
	levels, highest = s.levelsByTier(sets, demands, top)
	// A replica that is above the level wherever it goes must not raise it for the other hosts.
	// So replicas are cut down to the level, which lowers it, a few times over.
	clip := highest
	for i := 0; i < 4 && largest > clip && clip > highest/4; i++ {
		demands, _ = s.demands(top, clip)
		levels, clip = s.levelsByTier(sets, demands, top)
	}
	return levels, highest, max(highest, largest)
}

// levelsByTier gives the hosts of the fullest set their level, then those of the fullest among the rest, and so on.
func (s *state) levelsByTier(sets [][]int32, demands []*demand, top bool) (levels []float64, highest float64) {
	levels = make([]float64, len(s.hosts))
	// done has the hosts of the earlier tiers, and doneLoad what is forced onto them.
	done := make([]bool, len(s.hosts))
	doneLoad := make([]float64, len(s.dims))
	for tier := range maxTiers {
		var fullest []int32
		var fullestLoad []float64
		level := -1.0
		for _, set := range sets {
			rest := without(set, func(h int32) bool { return done[h] })
			if len(rest) == 0 {
				continue
			}
			inside := slices.Clone(done)
			for _, h := range rest {
				inside[h] = true
			}
			load := forcedInto(inside, demands, len(s.dims))
			var setLevel float64
			for d := range s.dims {
				setLevel = max(setLevel, s.waterLevel(rest, d, load[d]-doneLoad[d], top))
			}
			if setLevel > level {
				fullest, fullestLoad, level = rest, load, setLevel
			}
		}
		if fullest == nil {
			break
		}
		// Only the first level is a proven bound: its hosts may have room in other dimensions.
		if tier == 0 || level > ownLevel*highest {
			highest = cmp.Or(highest, level)
			level = highest
		}
		for h := range levels {
			if !done[h] && (tier == 0 || level < levels[h]) {
				levels[h] = level
			}
		}
		for _, h := range fullest {
			done[h] = true
		}
		doneLoad = fullestLoad
	}
	return levels, highest
}

// forcedInto returns the load that cannot avoid some hosts: a partition puts at most
// one replica in each fault domain outside them.
func forcedInto(inside []bool, demands []*demand, dims int) []float64 {
	load := make([]float64, dims)
	for _, dm := range demands {
		forced := float64(dm.copies - dm.domains.count(dm.class.hosts, inside, dm.copies))
		for d := range load {
			load[d] += max(0, mul(forced, dm.oneCopy[d])-dm.offline[d])
		}
	}
	return load
}

// waterLevel is water-filling: it spreads an amount over hosts, on top of their fixed loads,
// and returns the share of capacity that it reaches.
func (s *state) waterLevel(hosts []int32, d int, amount float64, top bool) float64 {
	// A bin takes at most limit of the amount. For a closed host, that is what it has now.
	type bin struct{ capacity, fixed, limit float64 }
	bins := make([]bin, 0, len(hosts))
	var totalCapacity, totalFixed float64
	uniform := true
	for _, h := range hosts {
		c := s.row(h)[d]
		if c.capacity == 0 {
			continue
		}
		fixed := s.fixedRow(h)[d].used
		b := bin{capacity: float64(c.capacity), limit: amount}
		if !top {
			b.fixed = float64(fixed)
		}
		if !s.hosts[h].open {
			b.limit = float64(c.used - fixed)
		}
		bins = append(bins, b)
		totalCapacity += b.capacity
		totalFixed += b.fixed
		uniform = uniform && b.fixed == 0 && s.hosts[h].open
	}
	if amount <= 0 || totalCapacity == 0 {
		return 0
	}
	if uniform {
		return amount / totalCapacity
	}
	low, high := 0.0, max(1, (amount+totalFixed)/totalCapacity)
	for range 40 {
		middle := mul(low+high, 0.5)
		var held float64
		for _, b := range bins {
			held += min(b.limit, max(0, mul(middle, b.capacity)-b.fixed))
		}
		if held < amount {
			low = middle
		} else {
			high = middle
		}
	}
	return low
}
