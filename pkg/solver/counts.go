package solver

import (
	"cmp"
	"slices"
)

// counts evens out numbers of replicas. For most services that only breaks ties
// between changes. For light ones it is all the balance that there is.
type counts struct {
	services      []serviceCounts
	lightServices []int32
	// light and lightTops count, by host, the replicas of light services.
	light, lightTops tally
	// perHost is the mean number of replicas on a host, and hostWeight the cost of its square.
	perHost, hostWeight float64
}

type serviceCounts struct {
	light bool
	// all shares its counter with the books, which keep it up.
	all, tops tally
}

// tally is one count on every host.
type tally struct {
	*counter
	// mean is at least 1, and weight is the cost of a count's square.
	mean, weight float64
	// fair is each host's count in an even placement. Only light services have it.
	fair func(h int32) float64
	// fewest is the lowest count on a host that could take more.
	fewest int32
}

const (
	// countStrain is the share by which a count is above the fair one at a strain of 1.
	countStrain = unitStrain / fullLevel
	// tieBreak is the weight of counts for services that are balanced by load.
	tieBreak = 2e-4
)

func (b *books) newCounts() counts {
	c, hosts := counts{services: make([]serviceCounts, len(b.services))}, len(b.hosts)
	c.light.counter, c.lightTops.counter = new(newCounter(hosts, hosts)), new(newCounter(hosts, hosts))
	for i, s := range b.services {
		sc := &c.services[i]
		sc.light, sc.all.counter, sc.tops.counter = s.light, &b.perService[i], new(newCounter(hosts, s.PartitionCount()*s.tops))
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
		c.lightTops.add(h, sign*int32(count(top)))
	}
}

func (t *tally) weigh(total, hosts int, weight float64, light bool) {
	t.mean = max(1, float64(total)/float64(max(1, hosts)))
	if t.weight = weight * tieBreak / t.mean; light {
		t.weight = weight * min(4, 1/(countStrain*countStrain*t.mean*t.mean))
	}
}

// survey sets the weights and fair shares.
func (c *counts) survey(s *state) {
	w := s.weights
	fair, fairTops := make([]float64, len(s.hosts)), make([]float64, len(s.hosts))
	light, lightTops := 0, 0
	for i := range s.services {
		svc, sc := &s.services[i], &c.services[i]
		parts := svc.PartitionCount()
		sc.all.weigh(parts*len(svc.roleOf), len(svc.class.hosts), w.ServiceCount, svc.light)
		sc.tops.weigh(parts*svc.tops, len(svc.class.hosts), w.ServiceCount, svc.light)
		if !svc.light {
			continue
		}
		light, lightTops = light+parts*len(svc.roleOf), lightTops+parts*svc.tops
		sc.all.fair, sc.tops.fair = fairShares(svc, len(svc.roleOf)), fairShares(svc, svc.tops)
		for _, h := range svc.class.hosts {
			fair[h] += sc.all.fair(h)
			fairTops[h] += sc.tops.fair(h)
		}
	}
	active := 0
	for _, h := range s.hosts {
		active += count(h.active)
	}
	c.light.weigh(light, active, w.HostCount, true)
	c.lightTops.weigh(lightTops, active, w.HostCount, true)
	c.light.fair, c.lightTops.fair = func(h int32) float64 { return fair[h] }, func(h int32) float64 { return fairTops[h] }
	c.perHost = max(1, float64(s.slotCount)/float64(max(1, active)))
	c.hostWeight = w.HostCount * tieBreak / c.perHost
}

// fairShares deals copies of each partition to the open hosts, with no more than one
// of them in a fault domain.
func fairShares(svc *service, copies int) func(int32) float64 {
	parts, hosts := float64(svc.PartitionCount()), len(svc.class.open)
	left := mul(parts, float64(copies))
	if len(svc.domains.hosts) == len(svc.domains.of) || copies <= 1 {
		return func(int32) float64 { return min(parts, left/float64(max(1, hosts))) }
	}
	sizes := make([]int, len(svc.domains.hosts))
	for _, h := range svc.class.open {
		sizes[svc.domains.of[h]]++
	}
	share := parts
	for _, size := range slices.SortedFunc(slices.Values(sizes), func(a, b int) int { return cmp.Compare(b, a) }) {
		if hosts == 0 {
			break
		}
		if share = left / float64(hosts); share*float64(size) <= parts {
			break
		}
		left, hosts = left-parts, hosts-size
	}
	return func(h int32) float64 { return min(share, parts/float64(max(1, sizes[svc.domains.of[h]]))) }
}

// findFewest notes the lowest counts. A count within one of those is as even as it can be.
func (c *counts) findFewest(s *state) {
	const unset = 1 << 30
	c.light.fewest, c.lightTops.fewest = unset, unset
	for _, i := range c.lightServices {
		sc := &c.services[i]
		sc.all.fewest, sc.tops.fewest = unset, unset
		for _, t := range []*tally{&sc.all, &sc.tops, &c.light, &c.lightTops} {
			for _, h := range s.services[i].class.open {
				if t.fewest = min(t.fewest, t.get(h)); t.fewest == 0 {
					break
				}
			}
		}
	}
}

// strain returns how far a host's count is above the fair one.
func (t *tally) strain(h int32) float64 {
	n := t.get(h)
	if n <= t.fewest+1 || t.weight == 0 {
		return 0
	}
	fair := t.fair(h)
	return (float64(n) - fair) / (countStrain * max(1, fair))
}

// shift returns the change in cost when one counted replica goes from h to g.
func (t *tally) shift(h, g int32) float64 {
	return mul(t.weight, float64(2*(t.get(g)-t.get(h)+1)))
}

// countStrains passes visit the strain of each of a host's counts of light replicas.
func (s *state) countStrains(h int32, visit func(strain float64, top bool)) {
	c := &s.counts
	if c.light.get(h) < 2 {
		return
	}
	visit(c.light.strain(h), false)
	visit(c.lightTops.strain(h), true)
	services := c.lightServices
	if len(services) > len(s.on[h]) {
		services = nil
		for _, r := range s.on[h] {
			if i := s.parts[s.slots[r].part].service; c.services[i].light && c.services[i].all.get(h) > 1 {
				services = append(services, i)
			}
		}
		slices.Sort(services)
		services = slices.Compact(services)
	}
	for _, i := range services {
		visit(c.services[i].all.strain(h), false)
		visit(c.services[i].tops.strain(h), true)
	}
}

// countChange returns the change in cost when slot a goes from h to g, and b, if it is not nil, back.
func (s *state) countChange(a, b *slot, h, g int32) float64 {
	c := &s.counts
	ours := &c.services[s.parts[a.part].service]
	theirs, theirTop, theirLight, sum := ours, false, false, 0.0
	if b != nil {
		theirs = &c.services[s.parts[b.part].service]
		theirTop, theirLight = b.top, theirs.light
	} else {
		sum = mul(c.hostWeight, float64(2*(s.replicas(g)-s.replicas(h)+1)))
	}
	// Where the two are in the same tally, it does not change.
	trade := func(there, back *tally, goes, comes bool) {
		if goes && comes && there == back {
			return
		}
		if goes {
			sum += there.shift(h, g)
		}
		if comes {
			sum += back.shift(g, h)
		}
	}
	trade(&ours.all, &theirs.all, true, b != nil)
	trade(&ours.tops, &theirs.tops, a.top, theirTop)
	trade(&c.light, &c.light, ours.light, theirLight)
	trade(&c.lightTops, &c.lightTops, ours.light && a.top, theirLight && theirTop)
	return sum
}
