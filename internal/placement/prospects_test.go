package placement

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// A task that avoids a host is scanned for cluster by cluster. Avoiding one that does not
// exist changes nothing else, so it must get the same host for the same reasons.
func TestProspectsAgreeWithAScan(t *testing.T) {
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
				late += int(oneIf(len(got.Why.Cluster.Passed) == maxPassed))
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

func TestTenantsAgreeWithAMap(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	var got tenants
	want := map[string]tenancy{}
	for range 2000 {
		owner, n := fmt.Sprint(r.IntN(6)), tenancy{1, 1}
		if want[owner].ever > 0 && r.IntN(3) > 0 {
			n = tenancy{-1, -1}
		}
		got.add(owner, n)
		if want[owner] = want[owner].plus(n); want[owner].ever == 0 {
			delete(want, owner)
		}
		if all := maps.Collect(got.all()); got.of(owner) != want[owner] || !maps.Equal(all, want) {
			t.Fatalf("got %v, want %v", all, want)
		}
	}
}

func TestShapesDifferAsDemandsDo(t *testing.T) {
	index, seen := NewIndex(), map[string]int{}
	for i, c := range []struct {
		api.Task
		History
	}{
		{}, {Task: api.Task{Resources: api.Resources{api.CPU: 0}}}, {Task: api.Task{Resources: api.Resources{api.Memory: 1}}},
		{Task: api.Task{Resources: api.Resources{api.GPU: 1}}}, {Task: api.Task{Resources: api.Resources{"seat": 1}}},
		{Task: api.Task{Resources: api.Resources{"seat": 2}}}, {Task: api.Task{Exclusivity: api.Exclusive}}, {Task: api.Task{Zone: "a"}},
		{Task: api.Task{Avoid: &api.Avoid{Hosts: []string{"ab"}}}}, {History: History{Failed: []string{"ab"}}}, {History: History{Failed: []string{"a", "b"}}},
		{Task: api.Task{Planner: api.FirstFit}}, {api.Task{Planner: api.FirstFit}, History{Owner: "ann"}},
	} {
		shape := index.Demand(c.Task, c.History).Shape()
		if other, known := seen[shape]; known {
			t.Errorf("cases %d and %d have one shape", other, i)
		}
		seen[shape] = i
	}
	if i, known := seen[NewIndex().Demand(api.Task{Resources: api.Resources{api.CPU: api.Core, "seat": 0}}, History{}).Shape()]; !known || i != 0 {
		t.Error("spelling out the defaults changes the shape")
	}
}
