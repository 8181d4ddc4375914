package placement

import (
	"cmp"
	"math/bits"
	"slices"
	"strconv"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// niche is the hosts that a task is confined to: by pins, tags, labels, or
// resources that not every host has.
type niche struct {
	where *constraint
	other []fleet.Amount
}

// nicheSet has a bit for each niche that is priced.
type nicheSet uint64

const maxNiches = 64

// key is equal for equal niches, and empty for a task that can go anywhere.
func (n niche) key() string {
	key := n.where.key
	for _, other := range n.other {
		key += strconv.Quote(other.Name)
	}
	return key
}

func (n niche) admits(spec *api.Host) bool {
	return n.where.allows(spec) && !slices.ContainsFunc(n.other, func(a fleet.Amount) bool { return spec.Capacity[a.Name] == 0 })
}

// confined is what the mix asks of one niche.
type confined struct {
	niche
	key    string
	tasks  int
	demand [parts]float64
}

// commonNiches returns the niches with the most tasks, in order of key.
func commonNiches(samples []sample) []confined {
	var all []confined
	at := map[string]int{}
	for _, s := range samples {
		key := s.key()
		if key == "" {
			continue
		}
		i, known := at[key]
		if !known {
			i, at[key], all = len(all), len(all), append(all, confined{niche: s.niche, key: key})
		}
		all[i].tasks++
		for part, q := range s.need {
			all[i].demand[part] += float64(q)
		}
	}
	slices.SortFunc(all, func(a, b confined) int { return cmp.Or(b.tasks-a.tasks, cmp.Compare(a.key, b.key)) })
	all = slices.Clone(all[:min(len(all), maxNiches)])
	slices.SortFunc(all, func(a, b confined) int { return cmp.Compare(a.key, b.key) })
	return all
}

func (o *outlook) nichesOf(spec *api.Host) (set nicheSet) {
	for i := range o.niches {
		if o.niches[i].admits(spec) {
			set |= 1 << i
		}
	}
	return set
}

// nicheOf returns the bit of d's niche, or none if it is not priced.
func (o *outlook) nicheOf(d *Demand) nicheSet {
	key := niche{d.where, d.Need.Other}.key()
	if i, found := slices.BinarySearchFunc(o.niches, key, func(c confined, key string) int { return cmp.Compare(c.key, key) }); found {
		return 1 << i
	}
	return 0
}

// class is the hosts that are in the same niches.
type class struct {
	niches nicheSet
	free   [parts]float64
}

const levellingRounds = 8

// pressures returns, for each class, the part of its free resource that confined
// tasks will ask for if the mix arrives so many times over. Tasks with a choice of
// classes lean, a little more in each round, towards those under less pressure.
func pressures(classes []class, niches []confined, part int, times float64) []float64 {
	pressure, appeal := make([]float64, len(classes)), make([]float64, len(classes))
	for i := range appeal {
		appeal[i] = 1
	}
	for range levellingRounds {
		var supply [maxNiches]float64
		for i, c := range classes {
			for set := uint64(c.niches); set != 0; set &= set - 1 {
				supply[bits.TrailingZeros64(set)] += mul(appeal[i], c.free[part])
			}
		}
		for i, c := range classes {
			var sum float64
			for set := uint64(c.niches); set != 0; set &= set - 1 {
				if n := bits.TrailingZeros64(set); supply[n] > 0 {
					sum += niches[n].demand[part] / supply[n]
				}
			}
			if pressure[i] = mul(sum*times, appeal[i]); pressure[i] > 0 {
				appeal[i] /= pressure[i]
			}
		}
	}
	return pressure
}
