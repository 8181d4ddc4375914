package placement

import (
	"cmp"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// vector holds the resources that pack weighs. Others only confine a task to a niche.
type vector [parts]api.Quantity

const (
	gpuPart = iota
	cpuPart
	memoryPart
	parts
)

// vectorOf clamps amounts, so that counts of tasks worked out from them fit an int64.
func vectorOf(a fleet.Amounts) vector {
	const most = 1 << 60
	return vector{gpuPart: a.GPU, cpuPart: min(a.CPU, most), memoryPart: min(a.Memory, most)}
}

func isShare(gpu api.Quantity) bool { return gpu > 0 && gpu < api.Device }

// mixSize is the number of tasks remembered.
const mixSize = 4096

// mix is a sample of the tasks seen. Once it is full each arrival replaces an
// arbitrary one, so the past fades by a factor of e every mixSize tasks.
type mix struct {
	samples []sample
	seen    uint64
}

type sample struct {
	need vector
	// alone is set if the task needs an empty host.
	alone bool
	niche
	task *api.Task
}

// add keeps only the task, which is all that a pool needs if it never packs.
func (m *mix) add(t *api.Task) {
	if m.seen++; len(m.samples) < mixSize {
		m.samples = append(m.samples, sample{task: t})
	} else {
		m.samples[scatter(m.seen)%mixSize] = sample{task: t}
	}
}

// read fills in the samples that are new.
func (m *mix) read() {
	for i := range m.samples {
		if s := &m.samples[i]; s.where == nil {
			need := requestOf(s.task)
			s.need, s.alone, s.niche = vectorOf(need), cmp.Or(s.task.Exclusivity, api.Shared) != api.Shared, niche{newConstraint(s.task, nil), need.Other}
		}
	}
}

// scatter stands in for chance. It is the output function of SplitMix64.
func scatter(n uint64) uint64 {
	n *= 0x9e3779b97f4a7c15
	n = (n ^ n>>30) * 0xbf58476d1ce4e5b9
	n = (n ^ n>>27) * 0x94d049bb133111eb
	return n ^ n>>31
}

// weighted is a request and how much it counts.
type weighted struct {
	need   vector
	weight float64
}

// condense merges equal requests. If more than limit remain, it keeps those found
// at even steps through their total weight, so a long tail is thinned and not cut off.
func condense(all []weighted, limit int) []weighted {
	slices.SortFunc(all, func(a, b weighted) int { return slices.Compare(a.need[:], b.need[:]) })
	var merged []weighted
	var total float64
	for _, w := range all {
		if total += w.weight; len(merged) > 0 && merged[len(merged)-1].need == w.need {
			merged[len(merged)-1].weight += w.weight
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
	var taken int
	for _, w := range merged {
		sum += w.weight
		if due := int(sum/step + 0.5); due > taken {
			kept, taken = append(kept, weighted{w.need, mul(float64(due-taken), step)}), due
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

// mul rounds its product. Without that, some processors fuse it with a following
// addition, and choose another host than the rest.
func mul(a, b float64) float64 { return float64(a * b) }
