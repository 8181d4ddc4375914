package bench

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/bench/synth"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/solver"
)

func TestGrowthIsMeasuredAndVerified(t *testing.T) {
	sizes := Sizes{Small: 20, Large: 150, Runs: 1}
	all, err := RunSelection(t.Context(), sizes, 300)
	if err != nil || len(all) != len(selectionWorkloads) {
		t.Fatalf("%d workloads, error %v", len(all), err)
	}
	g, err := RunRebalance(t.Context(), Sizes{Small: 20, Large: 40, Runs: 1}, 30)
	if err != nil || g.Small.Replicas < 600 || g.Large.Replicas < 1200 {
		t.Fatalf("%+v, error %v", g, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := RunSelection(ctx, sizes, 300); !errors.Is(err, context.Canceled) {
		t.Errorf("after an interrupt: %v", err)
	}
}

func TestCompareTakesMedians(t *testing.T) {
	costs := []float64{9, 30, 1, 10, 2, 20, 4, 90}
	g, err := Sizes{Small: 1, Large: 2, Runs: 4}.compare(t.Context(), "w", func(int) (r Reading, _ error) {
		r.CPUSeconds, costs = costs[0], costs[1:]
		return r, nil
	})
	if err != nil || g.Small.CPUSeconds != 3 || g.Large.CPUSeconds != 25 || g.Ratio != 25.0/3 {
		t.Errorf("%+v, error %v", g, err)
	}
}

func TestCheckDecisionsFindsWrongOnes(t *testing.T) {
	capacity := api.Resources{api.CPU: 2 * api.Core, api.GPU: api.Device}
	hosts := []api.Host{{ID: "a", Capacity: capacity}, {ID: "b", Capacity: capacity}}
	onA := func(planner api.Planner, r api.Resources, gpus ...int) decision {
		return decision{task: &api.Task{ID: "t", Planner: planner, Resources: r}, host: fleet.NewHost(hosts[0]), gpus: gpus}
	}
	whole, share := onA(api.FirstFit, api.Resources{api.CPU: 2 * api.Core}), onA(api.FirstFit, api.Resources{api.GPU: 600}, 0)
	least := onA(api.LeastTasks, api.Resources{api.CPU: api.Core})
	for name, log := range map[string][]decision{
		"cpu": {whole, whole}, "device": {share, share}, "no device": {onA(api.FirstFit, share.task.Resources)},
		"refused": {{task: whole.task}}, "not the fewest": {least, least},
	} {
		if checkDecisions(hosts, log) == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

func TestCheckReplicasFindsWrongPlans(t *testing.T) {
	p := synth.NewCluster(1, 20, 5).Fill(20, 0.6).Problem
	r, err := solver.Solve(t.Context(), p, solver.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for want, spoil := range map[string]func([]api.Replica) []api.Replica{
		"and needs":    func(l []api.Replica) []api.Replica { return l[1:] },
		"two replicas": func(l []api.Replica) []api.Replica { l[1].Host = l[0].Host; return l },
		"no host":      func(l []api.Replica) []api.Replica { l[0].Host = "gone"; return l },
		"asked for":    func(l []api.Replica) []api.Replica { return append(l, api.Replica{Service: "stray", Host: l[0].Host}) },
		"overbooked": func(l []api.Replica) []api.Replica {
			for i := range l {
				l[i].Host = p.Hosts[i%5].ID
			}
			return l
		},
	} {
		if err := checkReplicas(p, spoil(slices.Clone(r.Placements))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
