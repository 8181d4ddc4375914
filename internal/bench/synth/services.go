package synth

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/solver"
)

var dimensions = []string{"cpu", "memory", "disk"}

// shapes are the sizes of host: cores, GiB of memory and GiB of disk.
var shapes = [][3]api.Quantity{
	{32, 128, 2000}, {32, 128, 2000}, {32, 128, 2000}, {32, 128, 2000}, {64, 256, 4000}, {64, 256, 4000},
	{48, 128, 2000}, {32, 128, 3000}, {32, 192, 2000}, {16, 64, 1000},
}

// Cluster makes a pool with log-normal partition sizes, and services with different mixes of resources.
type Cluster struct {
	solver.Problem
	// Rand is the source of all its choices.
	Rand  *rand.Rand
	zones int
}

// NewCluster returns hosts of several sizes, dealt to the zones in turn, and no services.
func NewCluster(seed, hosts, zones int) *Cluster {
	c := &Cluster{Rand: rand.New(rand.NewPCG(uint64(seed), 3)), zones: zones}
	c.AddHosts(hosts)
	return c
}

// AddHosts adds n empty hosts.
func (c *Cluster) AddHosts(n int) {
	for range n {
		i := len(c.Hosts)
		shape := shapes[c.Rand.IntN(len(shapes))]
		// Zones get much the same hosts, as they do when someone plans a cluster.
		capacity := api.Resources{"cpu": shape[0] * api.Core, "memory": shape[1] << 30, "disk": shape[2] << 30}
		if i%c.zones > 0 && c.Rand.IntN(10) > 0 {
			capacity = c.Hosts[i-i%c.zones].Capacity
		}
		spec := api.Host{ID: fmt.Sprintf("h%05d", i), Zone: fmt.Sprint("z", i%c.zones), Capacity: capacity}
		c.Hosts = append(c.Hosts, solver.Host{Host: spec})
	}
}

func (c *Cluster) logNormal(sigma float64) float64 { return math.Exp(sigma * c.Rand.NormFloat64()) }

// AddServices adds about so many replicas, which take the given share of each dimension.
func (c *Cluster) AddServices(replicas, perService int, shares ...float64) {
	var added []api.Service
	var sizes [][][3]float64
	var total [3]float64
	for replicas > 0 {
		roles := []api.Role{{Name: "leader", Count: 1}, {Name: "follower", Count: 1 + min(1, c.Rand.IntN(4))}}
		s := api.Service{Name: fmt.Sprintf("s%04d", len(c.Services)+len(added)), Roles: roles, Spread: api.SpreadZone}
		s.Partitions = 1 + min(replicas, int(float64(perService)*c.logNormal(0.6)))/s.ReplicaCount()
		replicas -= s.Partitions * s.ReplicaCount()
		scale := c.logNormal(0.4)
		sigma := oneOf(c.Rand, 0, 0.4, 0.6, 0.8)
		mix := [3]float64{scale * c.logNormal(0.5), scale * c.logNormal(0.5), scale * c.logNormal(0.5)}
		own := make([][3]float64, s.Partitions)
		for n := range own {
			factor := c.logNormal(sigma)
			for d := range own[n] {
				own[n][d] = min(12, mix[d]*factor*c.logNormal(sigma/4))
				total[d] += own[n][d] * float64(s.ReplicaCount())
			}
		}
		added = append(added, s)
		sizes = append(sizes, own)
	}
	// The sizes so far are relative. These factors make them add up to the shares.
	var factors [3]float64
	for d, name := range dimensions {
		capacity := 0.0
		for _, h := range c.Hosts {
			capacity += float64(h.Capacity[name])
		}
		factors[d] = shares[d] * capacity / total[d]
	}
	for i, s := range added {
		s.PartitionResources = map[int]api.Resources{}
		for n, size := range sizes[i] {
			s.PartitionResources[n] = api.Resources{}
			for d, name := range dimensions {
				s.PartitionResources[n][name] = api.Quantity(1 + size[d]*factors[d])
			}
		}
		c.Services = append(c.Services, s)
	}
}

// Fill adds services that take a share of one dimension, and a little less of the others.
func (c *Cluster) Fill(perHost int, share float64) *Cluster {
	shares := []float64{share, share * (0.8 + 0.15*c.Rand.Float64()), share * (0.7 + 0.2*c.Rand.Float64())}
	c.Rand.Shuffle(3, func(i, j int) { shares[i], shares[j] = shares[j], shares[i] })
	c.AddServices(perHost*len(c.Hosts), min(300, perHost*len(c.Hosts)/8), shares...)
	return c
}
