// Package solver decides where many replicas go: it keeps the partitions of
// services spread and balanced over hosts, and says why. It is pure. Equal input
// gives equal results, and work is bounded by a count of steps.
//
// The file rounds.go describes the algorithm.
package solver

import (
	"context"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Problem is a pool as it stands. Solve does not change it.
type Problem struct {
	Hosts    []Host
	Services []api.Service
	// Current is where replicas are. It may break any rule. A host that is not in Hosts was lost.
	Current []api.Replica
	// Baseline, if given, is a placement that replicas are drawn toward.
	Baseline []api.Replica
}

// Host is a machine and what else it does. A disabled host is emptied.
type Host struct {
	api.Host
	// Fixed and FixedTasks are the load of tasks, which counts and never moves.
	Fixed      api.Resources
	FixedTasks int
	// Closed, if set, is why the host takes no further replica. Those that it has may stay.
	// On a disabled host it is why that is emptied. Busy means that all its cores are dedicated to tasks.
	Closed activity.Code
	// Offline hosts are out of touch, and expected back. Their replicas stay, none of
	// them is given a top role, and the host plays no part in the balance.
	Offline bool
}

// Refusal is why a host does not take a replica. The zero value is no refusal.
type Refusal struct {
	Code   activity.Code
	Detail string
}

// Filter is a hard constraint on which hosts a service may use at all.
type Filter func(service *api.Service, host *api.Host) Refusal

// Options tune a search. The zero value is every default.
type Options struct {
	// Rebalance gives the strategy and preferences. Its throttles play no part here.
	api.Rebalance
	Filters []Filter
	// KeepStranded leaves a replica where it is if it breaks a rule there and has
	// nowhere to go. It is then both in Placements and in Unplaced.
	KeepStranded bool
	// Constraints and Preferences are the caller's own hard and soft constraints.
	Constraints []Constraint
	Preferences []Preference
	// Weights is nil for DefaultWeights.
	Weights *Weights
	// MaxSteps limits the changes that each of the search's rounds, at most 16, evaluates. Zero means
	// 12 million, and 300 more for each replica. The constructive pass always runs to its end.
	MaxSteps int
}

// Result is a placement and the way to it.
type Result struct {
	// Placements lists every replica that has a host, moved or not.
	Placements []api.Replica
	// Moves leads from Current to Placements. Taken in order, with each new replica
	// made before the old is dropped, no step breaks a hard constraint, except that a
	// replica may share a fault domain with the one that it replaces. The steps of a
	// handover of the top role are next to each other.
	Moves         []api.Move
	Unplaced      []activity.Shortfall
	Before, After api.Balance
	// Summary says what the plan does, and why any imbalance remains.
	Summary string
}

// Solve places the replicas. With the default strategy it leaves its own result
// alone, unless a limit on moves or steps cut that short. What does not fit is no
// error: that is for invalid input, and for the end of ctx.
func Solve(ctx context.Context, p Problem, o Options) (Result, error) {
	if err := validate(p, o); err != nil {
		return Result{}, err
	}
	m := newModel(ctx, p, o)
	start, orphans := m.readLayout(p.Current)
	out := m.solve(start)
	if err := ctx.Err(); err != nil {
		return Result{}, err
	}
	return m.report(out, orphans), nil
}
