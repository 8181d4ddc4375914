package pack

import (
	"cmp"
	"math/bits"
	"slices"
	"strconv"

	"github.com/billet-sched/billet/internal/placement/constraint"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// Some tasks can run on only some hosts. This file works out how hard such tasks will press on
// each kind of host, so that tasks with a free choice pay a surcharge there.

// requirements restrict a task to some hosts: by its constraint, or by resources that not every host has.
type requirements struct {
	where *constraint.Constraint
	other []fleet.Amount
}

// key is equal for requirements that admit the same hosts, and empty for a task that can go anywhere.
func (r requirements) key() string {
	key := r.where.Key()
	for _, other := range r.other {
		key += strconv.Quote(other.Name)
	}
	return key
}

func (r requirements) admits(spec *api.Host) bool {
	lacks := func(a fleet.Amount) bool { return spec.Capacity[a.Name] == 0 }
	return r.where.Allows(spec) && !slices.ContainsFunc(r.other, lacks)
}

// constraintClass is the tasks of the mix that have the same requirements.
type constraintClass struct {
	requirements
	key    string
	tasks  int
	demand [dims]float64
}

// classSet has a bit for each of the forecast's constraint classes.
type classSet uint64

const maxClasses = 64

// commonClasses returns the classes with the most tasks, in order of key.
func commonClasses(samples []sample) []constraintClass {
	var classes []constraintClass
	indexOf := map[string]int{}
	for _, s := range samples {
		key := s.key()
		if key == "" {
			continue
		}
		i, known := indexOf[key]
		if !known {
			i = len(classes)
			indexOf[key] = i
			classes = append(classes, constraintClass{requirements: s.requirements, key: key})
		}
		classes[i].tasks++
		for dim, q := range s.need {
			classes[i].demand[dim] += float64(q)
		}
	}
	slices.SortFunc(classes, func(a, b constraintClass) int { return cmp.Or(b.tasks-a.tasks, cmp.Compare(a.key, b.key)) })
	classes = slices.Clone(classes[:min(len(classes), maxClasses)])
	slices.SortFunc(classes, func(a, b constraintClass) int { return cmp.Compare(a.key, b.key) })
	return classes
}

// classesOf returns the classes whose tasks may use a host.
func (f *forecast) classesOf(spec *api.Host) (set classSet) {
	for i := range f.classes {
		if f.classes[i].admits(spec) {
			set |= 1 << i
		}
	}
	return set
}

// classOf returns the bit of a task's class, or no bit if the forecast has no such class.
func (f *forecast) classOf(r requirements) classSet {
	byKey := func(c constraintClass, key string) int { return cmp.Compare(c.key, key) }
	if i, found := slices.BinarySearchFunc(f.classes, r.key(), byKey); found {
		return 1 << i
	}
	return 0
}

// hostGroup is the hosts that the same classes may use.
type hostGroup struct {
	classes classSet
	free    [dims]float64
}

const pressureRounds = 8

// pressures returns, for each group, the part of its free resource that constrained tasks will ask for
// if the mix arrives so many times over. Tasks with a choice of groups shift, a little more in each
// round, towards those under less pressure.
func pressures(groups []hostGroup, classes []constraintClass, dim int, times float64) []float64 {
	pressure := make([]float64, len(groups))
	preference := slices.Repeat([]float64{1}, len(groups))
	for range pressureRounds {
		var supply [maxClasses]float64
		for i, g := range groups {
			for set := uint64(g.classes); set != 0; set &= set - 1 {
				supply[bits.TrailingZeros64(set)] += mul(preference[i], g.free[dim])
			}
		}
		for i, g := range groups {
			var sum float64
			for set := uint64(g.classes); set != 0; set &= set - 1 {
				if class := bits.TrailingZeros64(set); supply[class] > 0 {
					sum += classes[class].demand[dim] / supply[class]
				}
			}
			pressure[i] = mul(sum*times, preference[i])
			if pressure[i] > 0 {
				preference[i] /= pressure[i]
			}
		}
	}
	return pressure
}
