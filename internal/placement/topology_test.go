package placement

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"testing"

	"github.com/billet-sched/billet/internal/bench/synth"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/topology"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

var topologyPlanners = []api.Planner{api.FirstFit, api.UserDispersing, api.UserConcentrated}

// placedHost repeats the names of pods in each zone, and of clusters in each pod.
func placedHost(r *rand.Rand, i int) api.Host {
	return api.Host{
		ID: fmt.Sprintf("h%03d", i), Zone: oneOf(r, "", "eu"), Pod: oneOf(r, "p1", "p2", "p2", ""), Cluster: oneOf(r, "c1", "c2"),
		Tags: oneOf(r, nil, nil, []string{"ssd"}, []string{"ssd", "fpga"}), Disabled: r.IntN(15) == 0, MaxTasks: oneOf(r, 0, 0, 3),
		Capacity: api.Resources{
			api.CPU: oneOf[api.Quantity](r, 4, 10, 20) * api.Core, api.Memory: oneOf[api.Quantity](r, 10, 40) << 30,
			api.GPU: oneOf[api.Quantity](r, 0, 0, 0, 2) * api.Device,
		},
	}
}

func placedTask(r *rand.Rand, i int) api.Task {
	return api.Task{
		ID: strconv.Itoa(i), Context: "x", Planner: oneOf(r, append(topologyPlanners, "")...),
		Zone: oneOf(r, "", "", "eu", "default"), Pod: oneOf(r, "", "", "", "", "p2", "p1"), Cluster: oneOf(r, "", "", "", "", "c1"),
		Tags:        oneOf(r, nil, nil, nil, []string{"ssd"}, []string{"fpga"}),
		Exclusivity: oneOf(r, api.Shared, api.Shared, api.Shared, api.Shared, api.Shared, api.ContextExclusive, api.Exclusive),
		Avoid: oneOf(r, nil, nil, nil, &api.Avoid{Zones: []string{"eu"}}, &api.Avoid{Pods: []string{"p2"}},
			&api.Avoid{Clusters: []string{"c2"}, Hosts: []string{"h001", "h002"}}),
		Resources: api.Resources{
			api.CPU: api.Quantity(r.IntN(10)) * 500, api.Memory: api.Quantity(r.IntN(8)) << 30, api.GPU: oneOf[api.Quantity](r, 0, 0, 0, 0, api.Device),
		},
	}
}

func randomSettings(r *rand.Rand) api.Settings {
	ratios := func(values ...float64) *api.Ratios {
		return &api.Ratios{CPU: oneOf(r, values...), Memory: oneOf(r, values...)}
	}
	s := api.Settings{
		Planner: oneOf(r, topologyPlanners...), Administrators: []string{"root"}, Overcommit: *ratios(0, 0, 1.5),
		Topology: api.Topology{
			OrderBy: oneOf(r, api.CPU, api.Memory), PodsFirst: r.IntN(2) == 0, Thresholds: *ratios(0, 0.29, 0.5, 1),
			HostOrder: oneOf(r, api.InTurn, api.ByID, api.MostFree, api.FewestOwn), RetriesSkipThresholds: r.IntN(2) == 0,
			Dispersion: oneOf(r, nil, new(0.0), new(0.5)), ScarceTags: oneOf(r, nil, &[]string{}, &[]string{"GPU", "fpga", "ssd"}),
		},
	}
	for range r.IntN(5) {
		g := oneOf(r, api.Group{Zone: "eu"}, api.Group{Pod: "p1"}, api.Group{Zone: "eu", Pod: "p2"}, api.Group{Cluster: "c1"}, api.Group{Pod: "p2", Cluster: "c2"})
		g.Disabled, g.Thresholds, g.Overcommit = r.IntN(3) == 0, ratios(0, 0.1, 0.7), ratios(0, 0, 0.5, 2)
		s.Groups = append(s.Groups, g)
	}
	return s.WithDefaults()
}

// TestTopologyAgreesWithTheRules compares each choice with one worked out from nothing,
// while tasks come and go, hosts join, move and fail, and the settings change.
func TestTopologyAgreesWithTheRules(t *testing.T) {
	placed, refused := 0, 0
	for seed := range uint64(15) {
		r := rand.New(rand.NewPCG(seed, 5))
		index, m := NewIndex(), new(naivePool)
		// Both sides of narrowLimit are covered.
		size := []int{6, 25, 90}[seed%3]
		for step := range 400 {
			if step%100 == 0 {
				m.settings = randomSettings(r)
				index.Configure(m.settings)
			}
			for len(m.hosts) < min(size, size/2+step/4) {
				h := &naiveHost{Host: placedHost(r, len(m.hosts))}
				h.real, m.hosts = fleet.NewHost(h.Host), append(m.hosts, h)
				index.Update(h.real)
			}
			task := placedTask(r, step)
			history := History{Owner: oneOf(r, "ann", "ann", "bob", "root", ""), Started: r.IntN(5) == 0, Failed: oneOf(r, nil, nil, []string{"h000"})}
			d, want := index.Demand(task, history), m.choose(task, history)
			choice, ok := index.Select(d)
			if ok != (want != nil) || ok && choice.Host != want.real {
				t.Fatalf("seed %d, step %d: the index chose %+v for %+v, and the rules %+v", seed, step, choice, task, want)
			}
			// Explanations and the backlog go by the filters, which must agree with the scan.
			if fits := slices.ContainsFunc(m.hosts, func(h *naiveHost) bool { return Fits(h.real, d) }); fits != ok {
				t.Fatalf("seed %d, step %d: placed is %t, and a host fits is %t", seed, step, ok, fits)
			}
			if ok {
				d.GPUs, want.lastPlaced, placed = choice.GPUs, step+1, placed+1
				index.Take(choice.Host, d.Claim)
				want.active = append(want.active, naiveTask{task, history.Owner})
			} else if refused++; len(index.Diagnose(d).Excluded) == 0 {
				t.Fatalf("seed %d, step %d: nothing is excluded for %+v", seed, step, task)
			}
			disturb(r, index, m)
		}
	}
	if placed < 1000 || refused < 1000 {
		t.Errorf("%d placed and %d refused: one outcome is hardly tested", placed, refused)
	}
}

// A task that avoids a host is scanned for cluster by cluster. Avoiding one that does not
// exist changes nothing else, so it must get the same host for the same reasons.
func TestTheClusterIndexAgreesWithAScan(t *testing.T) {
	late := 0
	for seed := range uint64(6) {
		r := rand.New(rand.NewPCG(seed, 9))
		index := NewIndex()
		settings := randomSettings(r)
		settings.Planner, settings.Topology.PodsFirst, settings.Topology.Thresholds = api.FirstFit, false, api.Ratios{CPU: 0.9, Memory: 1}
		settings.Topology.ScarceTags = []*[]string{nil, {"GPU", "fpga", "ssd"}}[seed%2]
		index.Configure(settings)
		describe := func(i int) api.Host {
			h := placedHost(r, i)
			h.Pod, h.Cluster = fmt.Sprint("p", i%3), fmt.Sprint("c", i%15)
			h.Capacity[api.GPU] = oneOf(r, 0, 2*api.Device)
			return h
		}
		var hosts []*fleet.Host
		for i := range 150 {
			hosts = append(hosts, fleet.NewHost(describe(i)))
			index.Update(hosts[i])
		}
		for step := range 1000 {
			task, history := placedTask(r, step), History{Owner: oneOf(r, "ann", "root")}
			task.Planner, task.Pod, task.Cluster, task.Tags, task.Context = "", "", "", nil, oneOf(r, "x", "y")
			d := index.Demand(task, history)
			got, ok := index.Select(d)
			history.Failed = []string{"nobody"}
			if want, _ := index.Select(index.Demand(task, history)); !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d, step %d: got %v, and a scan %v", seed, step, got.Why, want.Why)
			}
			if ok {
				if len(got.Why.Cluster.Passed) == topology.MaxPassed {
					late++
				}
				d.GPUs = got.GPUs
				index.Take(got.Host, d.Claim)
			}
			i := r.IntN(len(hosts))
			for claim := range hosts[i].Claims() {
				if r.IntN(2) == 0 {
					index.Release(hosts[i], claim.Task)
				}
			}
			if r.IntN(10) == 0 {
				hosts[i].Describe(describe(i))
			}
			hosts[i].Paused = r.IntN(10) == 0
			index.Update(hosts[i])
		}
	}
	if late < 500 {
		t.Errorf("only %d choices came late in a scan", late)
	}
}

func TestWaitingDoesNotHelpBeyondEitherThreshold(t *testing.T) {
	x := indexOf(api.Host{ID: "h", Capacity: api.Resources{api.CPU: 10 * api.Core, api.Memory: 10 << 30}})
	x.Configure(api.Settings{Planner: api.FirstFit, Topology: api.Topology{Thresholds: api.Ratios{CPU: 0.5, Memory: 0.5}}})
	x.Take(x.Hosts()[0], fleet.Claim{Task: "resident", Need: fleet.Amounts{CPU: 5 * api.Core}})
	// The CPU will be free again, but the memory is more than the threshold ever allows.
	task := api.Task{ID: "t", Context: "t", Resources: api.Resources{api.CPU: api.Core, api.Memory: 6 << 30}}
	d := x.Diagnose(x.Demand(task, History{}))
	if r := d.Reasons[0]; d.WaitingHelps || r.Code != activity.BeyondThreshold || r.Subject != api.Memory {
		t.Errorf("the diagnosis is %q", d.Summary)
	}
}

func disturb(r *rand.Rand, index *Index, m *naivePool) {
	i := r.IntN(len(m.hosts))
	h := m.hosts[i]
	switch n := r.IntN(20); {
	case n == 0:
		h.Host = placedHost(r, i)
		h.real.Describe(h.Host)
	case n == 1:
		h.real.Lost, h.real.Draining = r.IntN(3) == 0, r.IntN(3) == 0
	case n == 2 && h.real.ReservedFor == "":
		h.real.ReservedFor, h.real.Reserved = "other", fleet.Amounts{CPU: 2 * api.Core, Memory: 1 << 30}
	case n < 6:
		h.real.ReservedFor, h.real.Reserved = "", fleet.Amounts{}
	case n < 8 && len(h.ended) > 0:
		index.Forget(h.real, h.ended[0].owner)
		h.ended = h.ended[1:]
	case len(h.active) > 0:
		index.Release(h.real, h.active[0].ID)
		h.active, h.ended = h.active[1:], append(h.ended, h.active[0])
	}
	index.Update(h.real)
}

// clusteredPool has been offered fill tasks for each host by the planner. gpu says which hosts have GPUs.
func clusteredPool(hosts, fill int, planner api.Planner, gpu func(host int) bool) (*Index, func() *Demand) {
	r, index := rand.New(rand.NewPCG(3, 4)), NewIndex()
	for i := range hosts {
		index.Update(fleet.NewHost(synth.ClusteredHost(r, i, gpu(i))))
	}
	n := 0
	next := func() *Demand {
		n++
		task := synth.ClusteredTask(r, n)
		task.Planner = planner
		return index.Demand(task, History{Owner: oneOf(r, "ann", "bob", "cy")})
	}
	for range fill * hosts {
		d := next()
		if choice, ok := index.Select(d); ok {
			d.GPUs = choice.GPUs
			index.Take(choice.Host, d.Claim)
		}
	}
	return index, next
}

func atBothSizes(b *testing.B, name string, run func(b *testing.B, hosts int)) {
	for _, hosts := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(name, "/hosts=", hosts), func(b *testing.B) { run(b, hosts) })
	}
}

func BenchmarkTopologyPlaceAndRelease(b *testing.B) {
	measure := func(name string, planner api.Planner, gpu func(int) bool) {
		atBothSizes(b, name, func(b *testing.B, hosts int) {
			index, next := clusteredPool(hosts, 3, planner, gpu)
			list := make([]*Demand, 1024)
			for i := range list {
				list[i] = next()
			}
			for i := 0; b.Loop(); i++ {
				d := list[i%len(list)]
				choice, ok := index.Select(d)
				if !ok {
					b.Fatal("a task fits nowhere")
				}
				claim := d.Claim
				claim.GPUs = choice.GPUs
				index.Take(choice.Host, claim)
				index.Release(choice.Host, claim.Task)
				index.Forget(choice.Host, claim.Owner)
			}
		})
	}
	for _, planner := range topologyPlanners {
		measure(string(planner), planner, synth.GPUClusters)
	}
	measure("first-fit-gpus-everywhere", api.FirstFit, synth.GPUsEverywhere)
}

func BenchmarkFirstFitNowhere(b *testing.B) {
	measure := func(name string, threshold float64, cpu api.Quantity) {
		atBothSizes(b, name, func(b *testing.B, hosts int) {
			index, _ := clusteredPool(hosts, 3, api.FirstFit, func(int) bool { return false })
			index.Configure(api.Settings{Planner: api.FirstFit, Topology: api.Topology{Thresholds: api.Ratios{CPU: threshold}}})
			d := index.Demand(api.Task{ID: "t", Resources: api.Resources{api.CPU: cpu * api.Core}}, History{})
			index.Select(d)
			for b.Loop() {
				if _, ok := index.Select(d); ok {
					b.Fatal("the task fits")
				}
			}
		})
	}
	measure("no-room", 1, 97)
	measure("over-threshold", 0.1, 1)
}
