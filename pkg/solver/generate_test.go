package solver_test

import (
	"context"
	"slices"

	"github.com/billet-sched/billet/internal/bench/synth"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/solver"
)

type cluster struct{ *synth.Cluster }

func newCluster(seed, hosts, zones int) *cluster {
	return &cluster{synth.NewCluster(seed, hosts, zones)}
}

func (c *cluster) fill(perHost int, share float64) *cluster { return &cluster{c.Fill(perHost, share)} }

// settle makes the greedy strategy's placement the current one.
func (c *cluster) settle() *cluster {
	c.Current = greedy(c.Problem).Placements
	return c
}

func greedy(p solver.Problem) solver.Result {
	r, err := solver.Solve(context.Background(), p, solver.Options{Rebalance: api.Rebalance{Strategy: api.Greedy}})
	if err != nil {
		panic(err)
	}
	return r
}

func (c *cluster) someHosts(percent int) []int {
	return c.Rand.Perm(len(c.Hosts))[:max(1, len(c.Hosts)*percent/100)]
}

// kinds makes a problem of each kind, from a seed and a number of hosts.
var kinds = map[string]func(seed, hosts int) *cluster{
	"fresh": func(seed, hosts int) *cluster { return newCluster(seed, hosts, 5).fill(60, 0.7) },
	"tagged": func(seed, hosts int) *cluster {
		c := newCluster(seed, hosts, 4).fill(50, 0.6)
		for i := range c.Hosts {
			h := &c.Hosts[i]
			if h.MaxTasks = 63; i/4%5 < 2 {
				h.Tags = append(h.Tags, "ssd")
			}
			if i/4%4 == 1 {
				h.Tags = append(h.Tags, "secure")
			}
		}
		// Services need a tag for as long as its hosts have room to spare.
		left := map[string]int{"ssd": 12 * hosts, "secure": 5 * hosts}
		for i := range c.Services {
			s, tag := &c.Services[i], []string{"ssd", "secure"}[i%3/2]
			if n := s.Partitions * s.ReplicaCount(); n <= left[tag] {
				s.Tags, left[tag] = []string{tag}, left[tag]-n
			}
		}
		return c
	},
	"tight": func(seed, hosts int) *cluster {
		// The cluster is built around a placement, so that one is known to exist.
		c := newCluster(seed, hosts, 4)
		c.AddServices(20*hosts, min(170, 2*hosts), 0.7, 0.7, 0.7)
		used := newPool(c.Problem, solver.Options{}, greedy(c.Problem).Placements).used
		for i := range c.Hosts {
			c.Hosts[i].Capacity = api.Resources{}
			for name, q := range used[c.Hosts[i].ID] {
				c.Hosts[i].Capacity[name] = api.Quantity(float64(q) / 0.96)
			}
		}
		return c
	},
	"scale-out": func(seed, hosts int) *cluster {
		c := newCluster(seed, hosts, 5).fill(60, 0.72).settle()
		c.AddHosts(hosts / 10)
		return c
	},
	"host-loss": func(seed, hosts int) *cluster {
		c := newCluster(seed, hosts, 6).fill(58, 0.68).settle()
		for _, i := range c.someHosts(5) {
			c.Hosts[i].ID = ""
		}
		c.Hosts = slices.DeleteFunc(c.Hosts, func(h solver.Host) bool { return h.ID == "" })
		return c
	},
	"drain": func(seed, hosts int) *cluster {
		c := newCluster(seed, hosts, 5).fill(60, 0.66).settle()
		for _, i := range c.someHosts(8) {
			c.Hosts[i].Disabled = true
		}
		return c
	},
	"hot-partitions": func(seed, hosts int) *cluster {
		c := newCluster(seed, hosts, 5).fill(50, 0.72).settle()
		for _, s := range c.Services {
			for n := range s.Partitions {
				if c.Rand.IntN(20) == 0 {
					growth := 2 + 3*c.Rand.Float64()
					for name, q := range s.PartitionResources[n] {
						s.PartitionResources[n][name] = max(q, min(api.Quantity(growth*float64(q)), c.Hosts[0].Capacity[name]/4))
					}
				}
			}
		}
		return c
	},
	"new-service": func(seed, hosts int) *cluster {
		c := newCluster(seed, hosts, 3).fill(55, 0.61).settle()
		c.AddServices(7*hosts, 1000*hosts, 0.1, 0.1, 0.1)
		return c
	},
	"no-change": func(seed, hosts int) *cluster { return newCluster(seed, hosts, 5).fill(60, 0.68).settle() },
}
