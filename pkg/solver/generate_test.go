package solver_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/solver"
)

var dimensions = []string{"cpu", "memory", "disk"}

// shapes are the sizes of host: cores, GiB of memory and GiB of disk.
var shapes = [][3]api.Quantity{
	{32, 128, 2000}, {32, 128, 2000}, {32, 128, 2000}, {32, 128, 2000}, {64, 256, 4000}, {64, 256, 4000},
	{48, 128, 2000}, {32, 128, 3000}, {32, 192, 2000}, {16, 64, 1000},
}

// cluster makes a pool with log-normal partition sizes, and services with different appetites.
type cluster struct {
	solver.Problem
	rng   *rand.Rand
	zones int
}

func newCluster(seed, hosts, zones int) *cluster {
	c := &cluster{rng: rand.New(rand.NewPCG(uint64(seed), 3)), zones: zones}
	c.addHosts(hosts)
	return c
}

func (c *cluster) addHosts(n int) {
	for range n {
		i := len(c.Hosts)
		shape := shapes[c.rng.IntN(len(shapes))]
		// Zones get much the same hosts, as they do when someone plans a cluster.
		capacity := api.Resources{"cpu": shape[0] * api.Core, "memory": shape[1] << 30, "disk": shape[2] << 30}
		if i%c.zones > 0 && c.rng.IntN(10) > 0 {
			capacity = c.Hosts[i-i%c.zones].Capacity
		}
		c.Hosts = append(c.Hosts, solver.Host{Host: api.Host{ID: fmt.Sprintf("h%05d", i), Zone: fmt.Sprint("z", i%c.zones), Capacity: capacity}})
	}
}

func (c *cluster) logNormal(sigma float64) float64 { return math.Exp(sigma * c.rng.NormFloat64()) }

// addServices adds about so many replicas, which take the given share of each dimension.
func (c *cluster) addServices(replicas, perService int, shares ...float64) {
	var added []api.Service
	var sizes [][][3]float64
	var total [3]float64
	for replicas > 0 {
		s := api.Service{Name: fmt.Sprintf("s%04d", len(c.Services)+len(added)), Roles: leaderAnd(1 + min(1, c.rng.IntN(4))), Spread: api.SpreadZone}
		s.Partitions = 1 + min(replicas, int(float64(perService)*c.logNormal(0.6)))/s.ReplicaCount()
		replicas -= s.Partitions * s.ReplicaCount()
		bulk, sigma := c.logNormal(0.4), []float64{0, 0.4, 0.6, 0.8}[c.rng.IntN(4)]
		appetite := [3]float64{bulk * c.logNormal(0.5), bulk * c.logNormal(0.5), bulk * c.logNormal(0.5)}
		own := make([][3]float64, s.Partitions)
		for n := range own {
			factor := c.logNormal(sigma)
			for d := range own[n] {
				own[n][d] = min(12, appetite[d]*factor*c.logNormal(sigma/4))
				total[d] += own[n][d] * float64(s.ReplicaCount())
			}
		}
		added, sizes = append(added, s), append(sizes, own)
	}
	for d, name := range dimensions {
		capacity := 0.0
		for _, h := range c.Hosts {
			capacity += float64(h.Capacity[name])
		}
		total[d] = shares[d] * capacity / total[d]
	}
	for i, s := range added {
		s.PartitionResources = map[int]api.Resources{}
		for n, size := range sizes[i] {
			s.PartitionResources[n] = api.Resources{}
			for d, name := range dimensions {
				s.PartitionResources[n][name] = api.Quantity(1 + size[d]*total[d])
			}
		}
		c.Services = append(c.Services, s)
	}
}

// fill adds services that take a share of one dimension, and a little less of the others.
func (c *cluster) fill(perHost int, share float64) *cluster {
	shares := []float64{share, share * (0.8 + 0.15*c.rng.Float64()), share * (0.7 + 0.2*c.rng.Float64())}
	c.rng.Shuffle(3, func(i, j int) { shares[i], shares[j] = shares[j], shares[i] })
	c.addServices(perHost*len(c.Hosts), min(300, perHost*len(c.Hosts)/8), shares...)
	return c
}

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
	return c.rng.Perm(len(c.Hosts))[:max(1, len(c.Hosts)*percent/100)]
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
		c.addServices(20*hosts, min(170, 2*hosts), 0.7, 0.7, 0.7)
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
		c.addHosts(hosts / 10)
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
				if c.rng.IntN(20) == 0 {
					growth := 2 + 3*c.rng.Float64()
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
		c.addServices(7*hosts, 1000*hosts, 0.1, 0.1, 0.1)
		return c
	},
	"no-change": func(seed, hosts int) *cluster { return newCluster(seed, hosts, 5).fill(60, 0.68).settle() },
}
