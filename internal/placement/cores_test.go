package placement

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// hostWithCores may offer less cpu than it has, or far more.
func hostWithCores(r *rand.Rand, i int) api.Host {
	cpus := 1 + r.IntN(9)
	offered := oneOf(r, cpus*1000, cpus*1000, 2500, 64_000)
	return api.Host{
		ID: fmt.Sprint("h", i), CPUs: cpus, CPUsPerCore: oneOf(r, 1, 2, 2, 4),
		Capacity: api.Resources{api.CPU: api.Quantity(offered)},
	}
}

func taskAmongCores(r *rand.Rand, i int) api.Task {
	t := api.Task{ID: fmt.Sprint("t", i), DedicatedCores: r.IntN(3) > 0}
	t.Resources = api.Resources{api.CPU: oneOf[api.Quantity](r, 0, 0, 500, 2000)}
	if t.DedicatedCores {
		t.Resources[api.CPU] = oneOf[api.Quantity](r, 1, 1, 2, 3, 4) * api.Core
	}
	return t
}

// checkCores counts the CPUs that the claims really take.
func checkCores(t *testing.T, h *fleet.Host) {
	t.Helper()
	spec := h.Spec()
	left, sharers := spec.CPUs, 0
	for c := range h.Claims() {
		if !c.Dedicated {
			sharers++
		}
		for need := c.Need.CPU; c.Dedicated && need > 0; need -= api.Quantity(spec.CPUsPerCore) * api.Core {
			left -= spec.CPUsPerCore
		}
	}
	if left < 0 || left == 0 && sharers > 0 || h.Used().CPU > h.Capacity().CPU {
		t.Fatalf("%+v has %d CPUs left for %d other claims, and uses %d", spec, left, sharers, h.Used().CPU)
	}
	// An agent hears of ends sooner, and so checks any of the claims against any of the others.
	agent := h.Emptied()
	for _, c := range slices.Backward(slices.Collect(h.Claims())) {
		if refusals := Refusals(agent, &Demand{Claim: c}); len(refusals) > 0 {
			t.Fatalf("the agent of %+v declines %+v: %v", spec, c, refusals)
		}
		agent.Take(c)
	}
}

func TestDedicatedCoresAreNeverOverbookedOrOverlooked(t *testing.T) {
	for _, planner := range []api.Planner{api.LeastTasks, api.FirstFit, api.Pack} {
		r := rand.New(rand.NewPCG(5, 6))
		index := NewIndex()
		index.Configure(api.Settings{Planner: planner, Overcommit: api.Ratios{CPU: 1.5}})
		for i := range 40 {
			index.Update(fleet.NewHost(hostWithCores(r, i)))
		}
		backlog := NewBacklog[int](index)
		waiting := map[int]*BacklogEntry[int]{}
		for i := range 3000 {
			d := index.Demand(taskAmongCores(r, i), History{}).withoutThresholds()
			choice, ok := index.Select(d)
			if ok != slices.ContainsFunc(index.Hosts(), func(h *fleet.Host) bool { return Fits(h, d) }) {
				t.Fatalf("%s, step %d: the index says %t, and a scan does not", planner, i, ok)
			}
			if ok {
				index.Take(choice.Host, d.Claim)
				checkCores(t, choice.Host)
			} else if len(waiting) < 20 {
				waiting[i] = backlog.Add(i, d, 0, uint64(i))
			}

			h := oneOf(r, index.Hosts()...)
			if h.Tasks() > 0 {
				index.Release(h, oneOf(r, slices.Collect(h.Claims())...).Task)
			}
			ids := slices.Sorted(maps.Keys(waiting))
			first := slices.IndexFunc(ids, func(id int) bool { return Fits(h, waiting[id].demand) })
			got, found := backlog.Best(h, 0)
			if found != (first >= 0) || found && got != ids[first] {
				t.Fatalf("%s, step %d: the backlog and a scan choose different tasks", planner, i)
			}
			if found {
				backlog.Remove(waiting[got])
				delete(waiting, got)
			}
		}
	}
}

func TestDedicatedCoresAreBookedAnewWhenTheHostChanges(t *testing.T) {
	spec := api.Host{CPUs: 8, CPUsPerCore: 1, Capacity: api.Resources{api.CPU: 8 * api.Core}}
	h := fleet.NewHost(spec)
	wantUsed := func(cpu api.Quantity) {
		t.Helper()
		if got := h.Used().CPU; got != cpu*api.Core {
			t.Errorf("it uses %d, want cpu %d", got, cpu)
		}
	}
	h.Take(fleet.Claim{Task: "a", Dedicated: true, Need: fleet.Amounts{CPU: 3 * api.Core}})
	wantUsed(3)
	spec.CPUsPerCore = 2
	h.Describe(spec)
	wantUsed(4)
	h.Overcommit(api.Ratios{CPU: 4, Memory: 1})
	wantUsed(16)
	h.Release("a")
	wantUsed(0)
}

func TestArrangeAgreesWithTryingEverythingOnCores(t *testing.T) {
	found := 0
	const cases = 2000
	for seed := range uint64(cases) {
		r := rand.New(rand.NewPCG(seed, 7))
		x := NewIndex()
		for i := range 3 {
			spec := hostWithCores(r, i)
			spec.Capacity[api.CPU] = 8 * api.Core // Only their cores tell the hosts apart.
			h := fleet.NewHost(spec)
			x.Update(h)
			x.Take(h, fleet.Claim{Task: "other", Exclusivity: api.Shared, Dedicated: r.IntN(2) == 0})
		}
		var tasks []api.Task
		for len(tasks) < 4 {
			tasks = append(tasks, slices.Repeat([]api.Task{taskAmongCores(r, 0)}, 1+r.IntN(2))...)
		}
		members := gangOf(x, tasks)
		got := x.Arrange(members, nil)
		if want := fitsSomehow(x, members); got.GaveUp || (got.Choices != nil) != want {
			t.Fatalf("seed %d: the search gave %+v, and trying everything %t", seed, got, want)
		}
		if got.Choices != nil {
			found++
		}
	}
	if found < cases/10 || found > cases*9/10 {
		t.Errorf("%d of %d gangs fit, which tests one answer too little", found, cases)
	}
}

// BenchmarkDedicatedCores places a task where only one host in a hundred has room for it, though all have some cpu free.
func BenchmarkDedicatedCores(b *testing.B) {
	for _, dedicated := range []bool{false, true} {
		b.Run(fmt.Sprint("dedicated=", dedicated), func(b *testing.B) {
			index := NewIndex()
			for i, spec := range likeHosts(10_000, 16*api.Core) {
				spec.CPUs = 16
				spec.CPUsPerCore = 2
				h := fleet.NewHost(spec)
				index.Update(h)
				used := 15 * api.Core
				if i%100 == 99 {
					used = 8 * api.Core
				}
				index.Take(h, fleet.Claim{Task: "other", Need: fleet.Amounts{CPU: used}})
			}
			d := NewDemand(api.Task{ID: "t", Resources: api.Resources{api.CPU: 2 * api.Core}})
			if dedicated {
				d = NewDemand(api.Task{ID: "t", DedicatedCores: true})
			}
			for b.Loop() {
				choice, _ := index.Select(d)
				index.Take(choice.Host, d.Claim)
				index.Release(choice.Host, d.Task)
			}
		})
	}
}
