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

// aim is what a host's load is measured against. The level is the load that it
// would have in an even placement, and scale turns a load above that into strain.
type aim struct{ level, scale, topLevel, topScale float64 }

const (
	// unitStrain is the load above the level that makes a strain of 1. It shrinks in
	// proportion where the level is under fullLevel.
	unitStrain = 0.03
	fullLevel  = 0.5
	// Hosts outside the fullest group get a level of their own if it is this much lower.
	ownLevel = 0.85
	// These bound the work where there are many classes.
	maxPoolClasses   = 24
	maxPairedClasses = 6
	maxTiers         = 8
)

func scaleAt(level float64) float64 {
	if level <= 0 {
		return 0
	}
	return 1 / (unitStrain * min(1, level/fullLevel))
}

// survey sets the floors, and what each host aims for.
func (s *state) survey() {
	pools := s.pools()
	var levels, topLevels []float64
	levels, s.floors.level, s.floors.all = s.levels(pools, false)
	topLevels, _, s.floors.top = s.levels(pools, true)
	s.aims = make([]aim, len(s.hosts))
	for h := range int32(len(s.hosts)) {
		if !s.hosts[h].active {
			continue
		}
		level, top := min(levels[h], 1), min(topLevels[h], 1)
		s.aims[h] = aim{level, scaleAt(level), top, scaleAt(top)}
		s.floors.all = max(s.floors.all, s.fixedLoad(h))
	}
	s.counts.survey(s)
}

func (m *model) fixedLoad(h int32) float64 {
	load := 0.0
	for _, c := range m.empty[int(h)*m.width:][:len(m.dims)] {
		load = max(load, c.share(c.used))
	}
	return load
}

// pools lists sets of hosts that some load may be unable to avoid: all, those of
// each class and each two, and those outside the largest few fault domains.
func (m *model) pools() [][]int32 {
	type use struct {
		class   *class
		domains *domains
	}
	var all []int32
	for h := range m.hosts {
		if m.hosts[h].active {
			all = append(all, int32(h))
		}
	}
	var uses []use
	copies := map[use]int{}
	for _, s := range m.services {
		u := use{s.class, s.domains}
		if copies[u] == 0 {
			uses = append(uses, u)
		}
		copies[u] = max(copies[u], len(s.roleOf))
	}
	pools := [][]int32{all}
	add := func(pool []int32) {
		if len(pool) > 0 && !slices.ContainsFunc(pools, func(known []int32) bool { return slices.Equal(known, pool) }) {
			pools = append(pools, pool)
		}
	}
	for _, u := range uses[:min(len(uses), maxPoolClasses)] {
		add(u.class.hosts)
		for d := range m.dims {
			capacity, ranked := make([]float64, len(u.domains.hosts)), make([]int32, len(u.domains.hosts))
			for _, h := range u.class.hosts {
				capacity[u.domains.of[h]] += float64(m.empty[int(h)*m.width+d].capacity)
			}
			for i := range ranked {
				ranked[i] = int32(i)
			}
			slices.SortStableFunc(ranked, func(a, b int32) int { return cmp.Compare(capacity[b], capacity[a]) })
			for skip := 1; skip < min(copies[u], len(ranked), maxTiers); skip++ {
				add(slices.DeleteFunc(slices.Clone(u.class.hosts), func(h int32) bool {
					return slices.Contains(ranked[:skip], u.domains.of[h])
				}))
			}
		}
	}
	few := m.classes[:min(len(m.classes), maxPairedClasses)]
	for i, a := range few {
		for _, b := range few[:i] {
			add(slices.DeleteFunc(slices.Clone(all), func(h int32) bool { return !a.has[h] && !b.has[h] }))
		}
	}
	return pools
}

// demand is the load of the services that have the same choice of hosts.
type demand struct {
	choice
	// one is a replica of each partition, and offline what is held by offline hosts.
	one, offline []float64
}

type choice struct {
	class   *class
	domains *domains
	copies  int
}

// demands sums the load, with each replica cut down to put at most clip on a host.
// It also returns the most that one replica does put on a host.
func (s *state) demands(top bool, clip float64) (all []*demand, largest float64) {
	known := map[choice]*demand{}
	for i := range s.services {
		svc := &s.services[i]
		slots := len(svc.roleOf)
		if top {
			slots = svc.tops
		}
		c := choice{svc.class, svc.domains, min(slots, svc.reach)}
		if c.copies == 0 {
			continue
		}
		if known[c] == nil {
			known[c] = &demand{c, make([]float64, len(s.dims)), make([]float64, len(s.dims))}
			all = append(all, known[c])
		}
		sum := known[c]
		for p := svc.firstPart; p < svc.firstPart+int32(svc.PartitionCount()); p++ {
			part, offline := s.parts[p], 0
			if part.least > 1 || part.least == 0 {
				continue
			}
			for _, sl := range s.slots[part.firstSlot:][:slots] {
				offline += count(sl.pinned && s.hosts[sl.host].away)
			}
			if offline < slots {
				largest = max(largest, part.least)
			}
			for d := range s.dims {
				amount := mul(float64(s.size(p)[d]), min(1, clip/part.least))
				sum.one[d] += amount
				sum.offline[d] += mul(amount, float64(offline))
			}
		}
	}
	return all, largest
}

// levels returns each host's level, the highest of them, and the floor.
func (s *state) levels(pools [][]int32, top bool) (levels []float64, level, floor float64) {
	demands, largest := s.demands(top, 1)
	levels, level = s.tiers(pools, demands, top)
	// A replica that is above the level wherever it goes must not raise it for the other hosts.
	for clip, i := level, 0; i < 4 && largest > clip && clip > level/4; i++ {
		demands, _ = s.demands(top, clip)
		levels, clip = s.tiers(pools, demands, top)
	}
	return levels, level, max(level, largest)
}

// tiers gives the hosts of the fullest pool their level, then those of the fullest
// among the rest, and so on.
func (s *state) tiers(pools [][]int32, demands []*demand, top bool) (levels []float64, highest float64) {
	levels = make([]float64, len(s.hosts))
	settled, taken := make([]bool, len(s.hosts)), make([]float64, len(s.dims))
	for tier := range maxTiers {
		var fullest []int32
		var fullestLoad []float64
		level := -1.0
		for _, pool := range pools {
			inside := slices.Clone(settled)
			rest := slices.DeleteFunc(slices.Clone(pool), func(h int32) bool { inside[h] = true; return settled[h] })
			if len(rest) == 0 {
				continue
			}
			load, here := forcedInto(inside, demands, len(s.dims)), 0.0
			for d := range s.dims {
				here = max(here, s.waterLevel(rest, d, load[d]-taken[d], top))
			}
			if here > level {
				fullest, fullestLoad, level = rest, load, here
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
			if !settled[h] && (tier == 0 || level < levels[h]) {
				levels[h] = level
			}
		}
		for _, h := range fullest {
			settled[h] = true
		}
		taken = fullestLoad
	}
	return levels, highest
}

// forcedInto returns the load that cannot avoid some hosts: a partition puts at most
// one replica in each fault domain outside them.
func forcedInto(inside []bool, demands []*demand, dims int) []float64 {
	load := make([]float64, dims)
	for _, dm := range demands {
		forced := float64(dm.copies - dm.domains.among(dm.class.hosts, inside, dm.copies))
		for d := range load {
			load[d] += max(0, mul(forced, dm.one[d])-dm.offline[d])
		}
	}
	return load
}

// waterLevel pours an amount over hosts, on top of their fixed loads, and returns
// the share of capacity at which it stands.
func (s *state) waterLevel(hosts []int32, d int, amount float64, top bool) float64 {
	type basin struct{ capacity, bottom, brim float64 }
	basins := make([]basin, 0, len(hosts))
	capacity, below, flat := 0.0, 0.0, true
	for _, h := range hosts {
		c := s.row(h)[d]
		fixed := s.empty[int(h)*s.width+d].used
		b := basin{capacity: float64(c.capacity), brim: amount}
		if !top {
			b.bottom = float64(fixed)
		}
		if !s.hosts[h].open {
			b.brim = float64(c.used - fixed)
		}
		if c.capacity > 0 {
			basins = append(basins, b)
			capacity, below, flat = capacity+b.capacity, below+b.bottom, flat && b.bottom == 0 && s.hosts[h].open
		}
	}
	if amount <= 0 || capacity == 0 {
		return 0
	}
	if flat {
		return amount / capacity
	}
	low, high := 0.0, max(1, (amount+below)/capacity)
	for range 40 {
		middle, held := mul(low+high, 0.5), 0.0
		for _, b := range basins {
			held += min(b.brim, max(0, mul(middle, b.capacity)-b.bottom))
		}
		if held < amount {
			low = middle
		} else {
			high = middle
		}
	}
	return low
}
