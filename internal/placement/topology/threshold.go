package topology

import (
	"fmt"
	"math"
	"slices"

	"github.com/billet-sched/billet/internal/placement/constraint"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// CPUMemory holds the two resources that loads and thresholds are about, in that order.
// Floats cannot overflow, and are exact up to 2^53.
type CPUMemory [2]float64

// CPUMemoryOf converts amounts.
func CPUMemoryOf(a fleet.Amounts) CPUMemory { return CPUMemory{float64(a.CPU), float64(a.Memory)} }

func resourceName(i int) string { return [...]string{api.CPU, api.Memory}[i] }

func indexOfResource(name string) int { return slices.Index([]string{api.CPU, api.Memory}, name) }

// Plus returns the sum.
func (a CPUMemory) Plus(b CPUMemory) CPUMemory { return CPUMemory{a[0] + b[0], a[1] + b[1]} }

// Minus returns the difference.
func (a CPUMemory) Minus(b CPUMemory) CPUMemory { return CPUMemory{a[0] - b[0], a[1] - b[1]} }

// Exceeds reports whether a is above limit in either resource.
func (a CPUMemory) Exceeds(limit CPUMemory) bool { return a[0] > limit[0] || a[1] > limit[1] }

func (g *Group) thresholds() CPUMemory {
	return CPUMemory{g.policy.thresholds.CPU, g.policy.thresholds.Memory}
}

// Limit returns how much of a cluster may be in use. Thresholds count in millionths,
// so that 0.29 of 100 is 29 although the nearest float is less.
func (g *Group) Limit() (limit CPUMemory) {
	for i, threshold := range g.thresholds() {
		limit[i] = math.Floor(g.capacity[i] * math.Round(threshold*1e6) / 1e6)
	}
	return limit
}

// Headroom returns the most that a task may ask of a cluster. It can be negative.
func (g *Group) Headroom() CPUMemory { return g.headroom }

// LowWater returns the least that the headroom has been since ResetLowWater.
func (g *Group) LowWater() CPUMemory { return g.lowWater }

// ResetLowWater sets the low-water mark to the present headroom.
func (g *Group) ResetLowWater() { g.lowWater = g.headroom }

// CheckThreshold returns why a cluster's threshold refuses a task and in which resource, or "". It refuses
// nothing for a cluster that is outside the task's pins or has no host in service: other filters name those causes.
func (g *Group) CheckThreshold(need CPUMemory, where *constraint.Constraint) (code activity.Code, resource string) {
	if !need.Exceeds(g.headroom) || !where.Pins().Matches(g.location, fleet.Cluster) || g.capacity == (CPUMemory{}) {
		return "", ""
	}
	return g.thresholdCause(need)
}

// thresholdCause is for a need that exceeds the headroom. It tells a cluster that is too
// full from one that would be so with this task alone. The latter comes first, since waiting does not end it.
func (g *Group) thresholdCause(need CPUMemory) (code activity.Code, resource string) {
	code, bound := activity.OverThreshold, g.headroom
	if limit := g.Limit(); need.Exceeds(limit) {
		code, bound = activity.BeyondThreshold, limit
	}
	if need[0] > bound[0] {
		return code, api.CPU
	}
	return code, api.Memory
}

// ThresholdDetail sets a request against a cluster's threshold, in words.
func (g *Group) ThresholdDetail(need fleet.Amounts, resource string) string {
	i := indexOfResource(resource)
	text := func(amount float64) string { return api.Quantity(min(amount, 1<<62)).Text(resource) }
	return fmt.Sprintf("asks for %s %s; cluster %s has %s of %s in use, and its threshold of %.4g%% allows %s",
		resource, need.Of(resource).Text(resource), g.path,
		text(g.used[i]), text(g.capacity[i]), 100*g.thresholds()[i], text(g.Limit()[i]))
}

// OverEveryThreshold reports true only if no cluster has the headroom for need. It looks at none of them.
func (t *Tree) OverEveryThreshold(need CPUMemory) bool { return need.Exceeds(t.maxHeadroom) }

// recomputeMaxHeadroom makes that bound exact. Updates only ever raise it.
func (t *Tree) recomputeMaxHeadroom() {
	t.maxHeadroom = CPUMemory{math.Inf(-1), math.Inf(-1)}
	for _, zone := range t.root.children {
		for _, c := range zone.clusters {
			for i, headroom := range c.headroom {
				t.maxHeadroom[i] = max(t.maxHeadroom[i], headroom)
			}
		}
	}
}
