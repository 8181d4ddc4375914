package solver_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/solver"
)

var (
	effort    = flag.Int("effort", 1, "how many times the usual number of seeds to try")
	poolHosts = flag.Int("hosts", 60, "the size of generated clusters")
)

// moved counts the replicas that are on a new host, and those that had to be.
func moved(p solver.Problem, r solver.Result) (all, forced int) {
	before := newPool(p, solver.Options{}, p.Current)
	known := map[partition]bool{}
	for _, old := range p.Current {
		if known[partition{old.Service, old.Partition}] = true; before.hosts[old.Host] == nil || before.hosts[old.Host].Disabled {
			forced++
		}
	}
	for _, now := range r.Placements {
		part := partition{now.Service, now.Partition}
		if _, was := before.roles[part][now.Host]; known[part] && !was {
			all++
		}
	}
	return all, forced
}

// reference stands in for Helix. After a change of hosts WAGED works out a new
// baseline and goes toward it. Otherwise it places only what has no place.
func reference(kind string, p solver.Problem) solver.Result {
	o := solver.Options{Rebalance: api.Rebalance{Strategy: api.Greedy, Tolerance: new(100.0)}}
	if kind == "scale-out" || kind == "host-loss" || kind == "hot-partitions" {
		// No replica agrees with this baseline, so all are placed again.
		p.Baseline = []api.Replica{{}}
		p.Baseline = greedy(p).Placements
	}
	r, _ := solver.Solve(context.Background(), p, o)
	return r
}

func TestGeneratedClustersMeetTheTargets(t *testing.T) {
	aboveFloor := map[string]float64{"fresh": 0.005, "tagged": 0.01, "tight": 0.015, "scale-out": 0.02, "host-loss": 0.02, "hot-partitions": 0.02}
	moveShare := map[string]float64{"scale-out": 0.35, "host-loss": 1, "hot-partitions": 0.75}
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		for seed := range *effort {
			t.Run(fmt.Sprint(kind, "/", seed), func(t *testing.T) {
				p := kinds[kind](seed, *poolHosts).Problem
				r, ref := solve(t, p, solver.Options{}), reference(kind, p)
				moves, forced := moved(p, r)
				refMoves, _ := moved(p, ref)
				t.Logf("peak %.4f (floor %.4f, greedy %.4f), top %.4f (floor %.4f, greedy %.4f), %d moves (%d forced, greedy %d), %d steps",
					r.After.Peak, r.After.Floor, ref.After.Peak, r.After.TopPeak, r.After.TopFloor, ref.After.TopPeak, moves, forced, refMoves, len(r.Moves))
				atMost := func(what string, got, most float64) {
					if got > most {
						t.Errorf("%s is %.4f, which is above %.4f", what, got, most)
					}
				}
				atMost("unplaced", float64(len(r.Unplaced)), 0)
				if margin, set := aboveFloor[kind]; set {
					atMost("the peak", r.After.Peak, r.After.Floor+margin)
				}
				if len(ref.Unplaced) == 0 {
					atMost("the peak", r.After.Peak, ref.After.Peak)
				}
				// Helix finds no placement for a tight cluster, so there is no target for its top roles.
				if kind != "tight" {
					atMost("the top-role peak", r.After.TopPeak, ref.After.TopPeak+0.01)
				}
				share, set := moveShare[kind]
				switch {
				case set:
					atMost("the number of moves", float64(moves), share*float64(refMoves))
				case kind != "no-change":
					atMost("the number of moves", float64(moves), float64(forced+len(r.Placements)/100))
				case r.Before.Peak <= r.Before.Floor+0.03:
					atMost("the number of steps", float64(len(r.Moves)), 0)
				}
				atMost("the number of steps in a second plan", float64(len(solve(t, again(p, r), solver.Options{}).Moves)), 0)
			})
		}
	}
}
