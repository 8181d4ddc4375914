package bench

import (
	"context"
	"fmt"
	"runtime"

	"github.com/billet-sched/billet/internal/bench/synth"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/solver"
)

// RebalanceZones is the number of zones in RunRebalance's pools.
const RebalanceZones = 10

// rebalanceFill is the share of the pool's fullest resource that the services take.
const rebalanceFill = 0.68

// RunRebalance times the solver as it places about perHost replicas for each host of an empty pool.
func RunRebalance(ctx context.Context, sizes Sizes, perHost int) (Growth, error) {
	return sizes.compare(ctx, "rebalance", func(hosts int) (Reading, error) {
		p := synth.NewCluster(1, hosts, RebalanceZones).Fill(perHost, rebalanceFill).Problem
		var r solver.Result
		var err error
		runtime.GC()
		spent := processorTime(func() { r, err = solver.Solve(ctx, p, solver.Options{}) })
		if err == nil {
			err = checkReplicas(p, r.Placements)
		}
		return Reading{CPUSeconds: spent.Seconds(), Replicas: len(r.Placements), Peak: r.After.Peak, Floor: r.After.Floor}, err
	})
}

// checkReplicas fails unless each partition has its replicas in their roles, in different
// zones, and no host is overbooked. Those are all the rules of a generated pool.
func checkReplicas(p solver.Problem, placed []api.Replica) error {
	type partition struct {
		service string
		number  int
	}
	hosts := map[string]*solver.Host{}
	used := map[string]api.Resources{}
	for i, h := range p.Hosts {
		hosts[h.ID] = &p.Hosts[i]
		used[h.ID] = api.Resources{}
	}
	replicas := map[partition][]*api.Replica{}
	for i, r := range placed {
		if hosts[r.Host] == nil {
			return fmt.Errorf("a replica of %s/%d is on %q, which is no host", r.Service, r.Partition, r.Host)
		}
		key := partition{r.Service, r.Partition}
		replicas[key] = append(replicas[key], &placed[i])
	}
	wanted := 0
	roles := map[string]int{}
	zones := map[string]bool{}
	for _, s := range p.Services {
		wanted += s.Partitions * s.ReplicaCount()
		for n := range s.Partitions {
			clear(roles)
			clear(zones)
			for _, r := range replicas[partition{s.Name, n}] {
				h := hosts[r.Host]
				if zones[h.Zone] {
					return fmt.Errorf("%s/%d has two replicas in zone %s", s.Name, n, h.Zone)
				}
				roles[r.Role]++
				zones[h.Zone] = true
				for name, q := range s.PartitionResources[n] {
					used[h.ID][name] += q
					if used[h.ID][name] > h.Capacity[name] {
						return fmt.Errorf("%s is overbooked in %s", h.ID, name)
					}
				}
			}
			for _, role := range s.Roles {
				if roles[role.Name] != role.Count {
					return fmt.Errorf("%s/%d has %d replicas as %s, and needs %d", s.Name, n, roles[role.Name], role.Name, role.Count)
				}
			}
		}
	}
	if len(placed) != wanted {
		return fmt.Errorf("%d replicas are placed, and %d were asked for", len(placed), wanted)
	}
	return nil
}
