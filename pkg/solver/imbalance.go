package solver

// imbalance sums, over hosts, the excess above a threshold that a rebalance might remove.
type imbalance struct {
	load, count float64
	// peak is the highest excess of load, whatever the threshold.
	peak float64
}

func (a imbalance) sum() float64 { return a.load + a.count }

func (a *imbalance) addLoad(excess, threshold float64) {
	a.load += max(0, excess-threshold-minGain)
	a.peak = max(a.peak, excess)
}

// A rebalance has to remove minImprovementShare of some imbalance, and at least minImprovement.
const (
	minImprovementShare = 0.1
	minImprovement      = 0.05
)

// improvesOn reports whether enough is gone to be worth any moves.
func (a imbalance) improvesOn(before imbalance) bool {
	if a.sum() >= before.sum() || a.peak > max(1, before.peak)+minImprovement {
		return false
	}
	shrank := func(now, was float64) bool {
		return was > 0 && now == 0 || was-now >= max(minImprovement, mul(minImprovementShare, was))
	}
	return shrank(a.load, before.load) || shrank(a.count, before.count) || before.peak-a.peak >= 1
}

// imbalances measures all roles, and top roles alone. It leaves out what no placement could
// mend: fixed load, and a replica that would be as large anywhere else.
func (s *state) imbalances(threshold float64) (all, top imbalance) {
	// Slots lie in the order of their partitions, so this reads memory in order, as going by host would not.
	largest := make([]struct{ all, top float64 }, len(s.hosts))
	for r := range s.slots {
		sl := &s.slots[r]
		if sl.host == none {
			continue
		}
		onHost := &largest[sl.host]
		load := s.parts[sl.part].minLoad
		onHost.all = max(onHost.all, load)
		if sl.top {
			onHost.top = max(onHost.top, load)
		}
	}
	for h := range s.hostCount() {
		if !s.hosts[h].active || len(s.slotsOn[h]) == 0 {
			continue
		}
		t := s.targets[h]
		t.level = max(t.level, largest[h].all)
		t.topLevel = max(t.topLevel, largest[h].top)
		var excess, topExcess float64
		for d, c := range s.row(h)[:len(s.dims)] {
			fixed := c.share(s.fixedRow(h)[d].used)
			excess = max(excess, mul(c.share(c.used)-max(t.level, fixed), t.scale))
			topExcess = max(topExcess, t.topExcess(c.share(c.top)))
		}
		if s.weights.Utilisation > 0 {
			all.addLoad(excess, threshold)
		}
		if s.weights.TopUtilisation > 0 {
			top.addLoad(topExcess, threshold)
		}
		s.countExcesses(h, func(ofAll, ofTops float64) {
			all.count += max(0, ofAll-threshold)
			top.count += max(0, ofTops-threshold)
		})
	}
	return all, top
}

// peakExcess returns the highest excess that is not due to fixed load or one large replica.
func (s *state) peakExcess() float64 {
	all, _ := s.imbalances(inf())
	return all.peak
}

// peakLoad returns the highest load of an active host that has replicas.
func (s *state) peakLoad() (peak float64) {
	for h := range s.hostCount() {
		if s.hosts[h].active && len(s.slotsOn[h]) > 0 {
			load, _ := s.load(h)
			peak = max(peak, load)
		}
	}
	return peak
}
