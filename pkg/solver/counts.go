package solver

import "slices"

// counts evens out numbers of replicas. For most services that only breaks ties
// between changes. For light ones it is all the balance that there is.
//
// Each count costs a weight times its square, which is least when the counts are equal.
type counts struct {
	services      []serviceCounts
	lightServices []int32
	// light and lightTops count the replicas of all light services together.
	light, lightTops tally
	// perHost is the mean number of replicas on a host, and hostWeight the weight of that number.
	perHost, hostWeight float64
}

type serviceCounts struct {
	light bool
	// all shares its counter with usage.perService, which keeps it up to date.
	all, tops tally
}

// tally is one count on every host.
type tally struct {
	*counter
	// mean is at least 1.
	mean, weight float64
	// fair is each host's count in an even placement. Only light services have it.
	fair func(h int32) float64
	// fewest is the lowest count on a host that could take more, as of findFewest.
	fewest int32
}

const (
	// unitCountExcess is the share by which a count is above the fair one at an excess of 1.
	unitCountExcess = unitExcess / fullLevel
	// tieBreak scales the weights of counts for services that are balanced by load.
	tieBreak = 2e-4
)

func (u *usage) newCounts() counts {
	hosts := len(u.hosts)
	c := counts{
		services:  make([]serviceCounts, len(u.services)),
		light:     tally{counter: new(newCounter(hosts, hosts))},
		lightTops: tally{counter: new(newCounter(hosts, hosts))},
	}
	for i, s := range u.services {
		c.services[i] = serviceCounts{
			light: s.light,
			all:   tally{counter: &u.perService[i]},
			tops:  tally{counter: new(newCounter(hosts, s.PartitionCount()*s.tops))},
		}
		if s.light {
			c.lightServices = append(c.lightServices, int32(i))
		}
	}
	return c
}

func (c *counts) add(service, h int32, top bool, sign int32) {
	sc := &c.services[service]
	if top {
		sc.tops.add(h, sign)
	}
	if sc.light {
		c.light.add(h, sign)
	}
	if sc.light && top {
		c.lightTops.add(h, sign)
	}
}

func (s *state) countsOf(p int32) *serviceCounts { return &s.counts.services[s.parts[p].service] }

func (t *tally) setWeight(total, hosts int, weight float64, light bool) {
	t.mean = max(1, float64(total)/float64(max(1, hosts)))
	if light {
		t.weight = weight * min(4, 1/(unitCountExcess*unitCountExcess*t.mean*t.mean))
	} else {
		t.weight = weight * tieBreak / t.mean
	}
}

// setCountTargets sets the weights and fair shares.
func (s *state) setCountTargets() {
	c, w := &s.counts, &s.weights
	fair := make([]float64, len(s.hosts))
	fairTops := make([]float64, len(s.hosts))
	var light, lightTops int
	for i := range s.services {
		svc, sc := &s.services[i], &c.services[i]
		replicas := svc.PartitionCount() * svc.copies()
		tops := svc.PartitionCount() * svc.tops
		sc.all.setWeight(replicas, len(svc.class.hosts), w.ServiceCount, svc.light)
		sc.tops.setWeight(tops, len(svc.class.hosts), w.ServiceCount, svc.light)
		if !svc.light {
			continue
		}
		light += replicas
		lightTops += tops
		sc.all.fair = fairShares(svc, svc.copies())
		sc.tops.fair = fairShares(svc, svc.tops)
		for _, h := range svc.class.hosts {
			fair[h] += sc.all.fair(h)
			fairTops[h] += sc.tops.fair(h)
		}
	}
	active := s.activeHosts()
	c.light.setWeight(light, active, w.HostCount, true)
	c.lightTops.setWeight(lightTops, active, w.HostCount, true)
	c.light.fair = func(h int32) float64 { return fair[h] }
	c.lightTops.fair = func(h int32) float64 { return fairTops[h] }
	c.perHost = max(1, float64(s.slotCount)/float64(max(1, active)))
	c.hostWeight = w.HostCount * tieBreak / c.perHost
}

// fairShares spreads some copies of each partition evenly over the open hosts, with no more than one
// of them in a fault domain. It returns each host's part.
func fairShares(svc *service, copies int) func(h int32) float64 {
	parts := float64(svc.PartitionCount())
	hosts := len(svc.class.open)
	left := mul(parts, float64(copies))
	if domainIsHost := len(svc.domains.hosts) == len(svc.domains.of); domainIsHost || copies <= 1 {
		return func(int32) float64 { return min(parts, left/float64(max(1, hosts))) }
	}
	sizes := make([]int, len(svc.domains.hosts))
	for _, h := range svc.class.open {
		sizes[svc.domains.of[h]]++
	}
	// A domain so large that its even part would pass one copy of each partition gets just that, and the others share the rest.
	share := parts
	for _, size := range slices.Backward(slices.Sorted(slices.Values(sizes))) {
		if hosts == 0 {
			break
		}
		share = left / float64(hosts)
		if share*float64(size) <= parts {
			break
		}
		left -= parts
		hosts -= size
	}
	return func(h int32) float64 { return min(share, parts/float64(max(1, sizes[svc.domains.of[h]]))) }
}

// findFewest notes the lowest counts. A count within one of those is as even as it can be.
func (s *state) findFewest() {
	const unset = 1 << 30
	c := &s.counts
	c.light.fewest, c.lightTops.fewest = unset, unset
	for _, i := range c.lightServices {
		sc := &c.services[i]
		sc.all.fewest, sc.tops.fewest = unset, unset
		for _, t := range []*tally{&sc.all, &sc.tops, &c.light, &c.lightTops} {
			for _, h := range s.services[i].class.open {
				t.fewest = min(t.fewest, t.get(h))
				if t.fewest == 0 {
					break
				}
			}
		}
	}
}

// excess returns how far a host's count is above the fair one.
func (t *tally) excess(h int32) float64 {
	n := t.get(h)
	if n <= t.fewest+1 || t.weight == 0 {
		return 0
	}
	fair := t.fair(h)
	return (float64(n) - fair) / (unitCountExcess * max(1, fair))
}

// moveCost returns the change in cost when one counted replica changes hosts.
func (t *tally) moveCost(from, to int32) float64 {
	return mul(t.weight, float64(2*(t.get(to)-t.get(from)+1)))
}

// countExcesses passes visit the excess of each of a host's counts of light replicas, in all and in top roles.
func (s *state) countExcesses(h int32, visit func(all, top float64)) {
	c := &s.counts
	if c.light.get(h) < 2 {
		return
	}
	visit(c.light.excess(h), c.lightTops.excess(h))
	services := c.lightServices
	if len(services) > len(s.slotsOn[h]) {
		// It is quicker to find the services that the host has twice.
		services = nil
		for _, r := range s.slotsOn[h] {
			if i := s.parts[s.slots[r].part].service; c.services[i].light && c.services[i].all.get(h) > 1 {
				services = append(services, i)
			}
		}
		slices.Sort(services)
		services = slices.Compact(services)
	}
	for _, i := range services {
		visit(c.services[i].all.excess(h), c.services[i].tops.excess(h))
	}
}

// countChange returns the change in cost when slot a changes hosts and b, unless it is nil, goes the other way.
func (s *state) countChange(a, b *slot, from, to int32) (sum float64) {
	c := &s.counts
	ours := s.countsOf(a.part)
	theirs := ours
	var theirTop, theirLight bool
	if b != nil {
		theirs = s.countsOf(b.part)
		theirTop, theirLight = b.top, theirs.light
	} else {
		sum = mul(c.hostWeight, float64(2*(s.replicas(to)-s.replicas(from)+1)))
	}
	// add takes the tallies that a and b may be in, and whether they are. A swap within one tally leaves it as it is.
	add := func(ofA, ofB *tally, hasA, hasB bool) {
		if hasA && hasB && ofA == ofB {
			return
		}
		if hasA {
			sum += ofA.moveCost(from, to)
		}
		if hasB {
			sum += ofB.moveCost(to, from)
		}
	}
	add(&ours.all, &theirs.all, true, b != nil)
	add(&ours.tops, &theirs.tops, a.top, theirTop)
	add(&c.light, &c.light, ours.light, theirLight)
	add(&c.lightTops, &c.lightTops, ours.light && a.top, theirLight && theirTop)
	return sum
}
