package solver_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/solver"
)

func TestPreferencesTradeMovesForEvenness(t *testing.T) {
	p := kinds["scale-out"](1, 30).Problem
	with := func(r api.Rebalance) (moves int, peak float64) {
		result := solve(t, p, solver.Options{Rebalance: r})
		moves, _ = moved(p, result)
		return moves, result.After.Peak
	}
	moves, peak := with(api.Rebalance{})
	if more, lower := with(api.Rebalance{Evenness: new(10)}); more <= moves || lower >= peak {
		t.Errorf("evenness: %d moves to %.4f, against %d to %.4f", more, lower, moves, peak)
	}
	if fewer, higher := with(api.Rebalance{LessMovement: new(100)}); fewer == 0 || fewer >= moves || higher <= peak {
		t.Errorf("less movement: %d moves to %.4f, against %d to %.4f", fewer, higher, moves, peak)
	}
	for name, r := range map[string]api.Rebalance{"no evenness": {Evenness: new(0)}, "tolerance": {Tolerance: new(20.0)}, "no moves": {MaxMoves: new(0)}} {
		expect(t, name, steps(solve(t, p, solver.Options{Rebalance: r})), "")
	}
	r := solve(t, p, solver.Options{Rebalance: api.Rebalance{MaxMoves: new(10)}})
	if len(r.Moves) == 0 || len(r.Moves) > 10 {
		t.Errorf("under a limit of 10: %s", steps(r))
	}
	expectText(t, r.Summary, "The limit on moves")
}

func TestNoReplicaMovesTwice(t *testing.T) {
	for _, kind := range []string{"scale-out", "drain", "hot-partitions"} {
		arrived := map[api.Replica]bool{}
		for _, m := range solve(t, kinds[kind](2, 30).Problem, keep).Moves {
			if m.From != m.To && arrived[api.Replica{Service: m.Service, Partition: m.Partition, Host: m.From}] {
				t.Errorf("%s: %+v moves a replica that has just arrived", kind, m)
			}
			arrived[api.Replica{Service: m.Service, Partition: m.Partition, Host: m.To}] = m.From != m.To
		}
	}
}

func TestAStepLimitStillPlacesEverything(t *testing.T) {
	p := kinds["fresh"](1, 30).Problem
	hasty, full := solve(t, p, solver.Options{MaxSteps: 1}), solve(t, p, solver.Options{})
	expect(t, "unplaced", len(hasty.Unplaced), 0)
	expect(t, "the search lowers the peak", full.After.Peak < hasty.After.Peak, true)
}

func TestAContextStopsTheSearch(t *testing.T) {
	for _, strategy := range []api.Strategy{api.Search, api.Greedy} {
		ctx, cancel := context.WithCancel(t.Context())
		p, calls := kinds["fresh"](1, 60).Problem, 0
		_, err := solver.Solve(ctx, p, solver.Options{
			Rebalance:   api.Rebalance{Strategy: strategy},
			Constraints: []solver.Constraint{func(solver.Candidate) solver.Refusal { calls++; cancel(); return solver.Refusal{} }},
		})
		expect(t, "cancelled", errors.Is(err, context.Canceled), true)
		expect(t, "it stops early", calls < 60*60*2, true)
	}
}

func TestABaselineDrawsNewReplicasAndAHeavyOneRunningOnes(t *testing.T) {
	db := api.Service{Name: "db", Partitions: 3, Roles: leaderAnd(1), Resources: cpu(10)}
	heavy := solver.DefaultWeights()
	heavy.Baseline = 100_000
	for _, strategy := range []api.Strategy{api.Search, api.Greedy} {
		p := solver.Problem{Hosts: hosts("abc"), Services: []api.Service{db}, Baseline: placed(db, "cb ac ba")}
		o := solver.Options{Rebalance: api.Rebalance{Strategy: strategy}}
		expect(t, "fresh", fmt.Sprint(solve(t, p, o).Placements), fmt.Sprint(p.Baseline))
		p.Current = placed(db, "ab bc ca")
		expect(t, "running", steps(solve(t, p, o)), "")
		o.Weights = &heavy
		expect(t, "converged", fmt.Sprint(solve(t, p, o).Placements), fmt.Sprint(p.Baseline))
	}
}

// apart keeps the replicas of s0 and s1 off each other's hosts.
func apart(c solver.Candidate) solver.Refusal {
	if other, set := map[string]string{"s0": "s1", "s1": "s0"}[c.Service.Name]; set && c.ReplicasOf(other) > 0 {
		return solver.Refusal{Code: "apart", Detail: "the host has " + other}
	}
	return solver.Refusal{}
}

func TestACallersConstraintHoldsAtEveryStep(t *testing.T) {
	for seed := range 60 * *effort {
		p, o := randomProblem(seed)
		o.Constraints, o.KeepStranded = []solver.Constraint{apart}, false
		t, w := seeded{t, seed}, newPool(p, o, p.Current)
		mixed := func(host string) bool { return w.counts[host]["s0"] > 0 && w.counts[host]["s1"] > 0 }
		for _, m := range solve(t, p, o).Moves {
			if _ = w.step(m); m.To != m.From && m.Service != "s2" && mixed(m.To) {
				t.Fatalf("%+v brings the two together", m)
			}
		}
		if i := slices.IndexFunc(p.Hosts, func(h solver.Host) bool { return mixed(h.ID) && !h.Offline }); i >= 0 {
			t.Fatalf("%s still has both", p.Hosts[i].ID)
		}
	}
}

func TestACallersConstraintSeesTheLoadAndIsNamed(t *testing.T) {
	p := solver.Problem{Hosts: hosts("ab"), Services: []api.Service{{Name: "db", Partitions: 5, Resources: cpu(20)}}}
	p.Hosts[0].Fixed = cpu(10)
	r := solve(t, p, solver.Options{Constraints: []solver.Constraint{func(c solver.Candidate) solver.Refusal {
		if c.Used("cpu")+c.Service.Request(c.Partition)["cpu"] > 45 {
			return solver.Refusal{Code: "headroom", Detail: "it would be over 45%"}
		}
		return solver.Refusal{}
	}}})
	expect(t, "replicas", spread(p, r, "", ""), "[1 2]")
	expect(t, "reason", fmt.Sprint(r.Unplaced[0].Reasons), "[{headroom  2 [a b] it would be over 45%}]")
}

func TestACallersPreferenceMovesRunningReplicasOnlyAboveTheWeightOfStaying(t *testing.T) {
	db := api.Service{Name: "db", Replicas: 1}
	p := solver.Problem{Hosts: hosts("abc"), Services: []api.Service{db}}
	prefer := func(weight float64) solver.Options {
		return solver.Options{Preferences: []solver.Preference{{Weight: weight, Cost: func(c solver.Candidate, _ string) float64 {
			return map[string]float64{"a": 1, "b": 1}[c.Host.ID]
		}}}}
	}
	expect(t, "new", steps(solve(t, p, prefer(1))), "db/0 replica >c")
	p.Current = placed(db, "a")
	expect(t, "weak", steps(solve(t, p, prefer(1))), "")
	expect(t, "strong", steps(solve(t, p, prefer(3))), "db/0 replica a>c")
}

func TestGreedyTakesWAGEDsOrderAndTies(t *testing.T) {
	greedily := func(p solver.Problem) string {
		var all []string
		for _, r := range solve(t, p, solver.Options{Rebalance: api.Rebalance{Strategy: api.Greedy}}).Placements {
			all = append(all, r.Service+" "+r.Host)
		}
		return strings.Join(all, ", ")
	}
	// Disk is scarce, so y has the larger impact, although x is the larger share of a host.
	x, y := api.Service{Name: "x", Resources: cpu(50)}, api.Service{Name: "y", Resources: api.Resources{"disk": 30}}
	p := solver.Problem{Hosts: hosts("abc"), Services: []api.Service{x, y}}
	for i := range p.Hosts {
		p.Hosts[i].Capacity, p.Hosts[i].MaxTasks, p.Hosts[i].Fixed = api.Resources{"cpu": 100, "disk": 100}, 1, api.Resources{"disk": 60}
	}
	expect(t, "impact, then the lowest id", greedily(p), "x b, y a")
	p.Current = placed(x, "z")
	expect(t, "a service that was placed before goes first", greedily(p), "x a, y b")

	p = solver.Problem{Hosts: hosts("ab"), Services: []api.Service{{Name: "x"}, {Name: "y", Partitions: 1, Barred: map[int][]string{0: {"a", "b"}}}}}
	p.Current = placed(p.Services[1], "a")
	expect(t, "a host that was empty wins a tie", greedily(p), "x b")
}

func TestInvalidInputIsNamed(t *testing.T) {
	db := api.Service{Name: "db"}
	for want, c := range map[string]struct {
		solver.Problem
		solver.Options
	}{
		`host "a" is listed twice`:        {Problem: solver.Problem{Hosts: hosts("aa")}},
		`"db": it is listed twice`:        {Problem: solver.Problem{Services: []api.Service{db, db}}},
		`the count of role "follower"`:    {Problem: solver.Problem{Services: []api.Service{{Name: "db", Roles: leaderAnd(-1)}}}},
		`an amount is negative`:           {Problem: solver.Problem{Services: []api.Service{{Name: "db", Resources: cpu(-1)}}}},
		`more cpu than can be counted`:    {Problem: solver.Problem{Services: []api.Service{{Name: "db", Partitions: 9, Resources: cpu(1 << 60)}}}},
		`unknown strategy "best"`:         {Options: solver.Options{Rebalance: api.Rebalance{Strategy: "best"}}},
		`a weight must be a number`:       {Options: solver.Options{Weights: &solver.Weights{Stay: -1}}},
		`needs a cost function`:           {Options: solver.Options{Preferences: make([]solver.Preference, 1)}},
		`less_movement run from 0 to 100`: {Options: solver.Options{Rebalance: api.Rebalance{Evenness: new(1001)}}},
	} {
		_, err := solver.Solve(t.Context(), c.Problem, c.Options)
		expectText(t, fmt.Sprint(err), want)
	}
}
