package pack

import (
	"cmp"
	"slices"

	"github.com/billet-sched/billet/internal/placement/constraint"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/splitmix"
	"github.com/billet-sched/billet/pkg/api"
)

// MixSize is the number of tasks that a Mix keeps.
const MixSize = 4096

// Mix is a sample of the tasks seen. Once it is full each arrival replaces an arbitrary one,
// so the past fades by a factor of e every MixSize tasks. The zero value is empty.
type Mix struct {
	samples []sample
	seen    uint64
}

// sample is one task. The other fields are filled in when a planner first needs them,
// so a pool that never packs pays only for the pointer.
type sample struct {
	task   *api.Task
	parsed bool

	need       vector
	needsEmpty bool
	requirements
}

// Add counts a task, which must not change afterwards.
// Every accepted task is added once, whichever planner it names and whether or not it is placed.
func (m *Mix) Add(t *api.Task) {
	m.seen++
	if len(m.samples) < MixSize {
		m.samples = append(m.samples, sample{task: t})
	} else {
		m.samples[splitmix.Nth(m.seen)%MixSize] = sample{task: t}
	}
}

// Snapshot returns the sample, with only the fields that bear on placement, and the number of tasks seen.
func (m *Mix) Snapshot() (tasks []api.Task, seen uint64) {
	for _, s := range m.samples {
		t := s.task
		tasks = append(tasks, api.Task{
			Resources: t.Resources, Exclusivity: t.Exclusivity,
			Zone: t.Zone, Pod: t.Pod, Cluster: t.Cluster,
			Tags: t.Tags, Require: t.Require, Avoid: t.Avoid,
		})
	}
	return tasks, m.seen
}

// Restore replaces the mix with what Snapshot returned.
func (m *Mix) Restore(tasks []api.Task, seen uint64) {
	*m = Mix{}
	for i := range tasks {
		m.Add(&tasks[i])
	}
	m.seen = seen
}

// parse fills in the samples that are new.
func (m *Mix) parse() {
	for i := range m.samples {
		s := &m.samples[i]
		if s.parsed {
			continue
		}
		need := fleet.RequestOf(s.task)
		s.parsed = true
		s.need = vectorOf(need)
		s.needsEmpty = cmp.Or(s.task.Exclusivity, api.Shared) != api.Shared
		s.requirements = requirements{constraint.New(s.task, nil), need.Other}
	}
}

// weighted is a request and how much it counts.
type weighted struct {
	need   vector
	weight float64
}

// condense merges equal requests. If more than limit remain, it keeps those found at even steps
// through their total weight (systematic sampling), so a long tail is thinned and not cut off.
func condense(all []weighted, limit int) []weighted {
	slices.SortFunc(all, func(a, b weighted) int { return slices.Compare(a.need[:], b.need[:]) })
	var merged []weighted
	var total float64
	for _, w := range all {
		total += w.weight
		if last := len(merged) - 1; last >= 0 && merged[last].need == w.need {
			merged[last].weight += w.weight
		} else if w.weight > 0 {
			merged = append(merged, w)
		}
	}
	if len(merged) <= limit {
		return merged
	}
	var kept []weighted
	step := total / float64(limit)
	var sum float64
	var stepsTaken int
	for _, w := range merged {
		sum += w.weight
		if steps := int(sum/step + 0.5); steps > stepsTaken {
			kept = append(kept, weighted{w.need, mul(float64(steps-stepsTaken), step)})
			stepsTaken = steps
		}
	}
	return kept
}

// normalised scales the weights to a sum of one.
func normalised(all []weighted) []weighted {
	var total float64
	for _, w := range all {
		total += w.weight
	}
	for i := range all {
		all[i].weight /= total
	}
	return all
}
