package cores

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"testing/fstest"

	"pgregory.net/rapid"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// machine returns the files of a host with some cores, of which the agent may use the allowed CPUs.
func machine(allowed string, cores ...physicalCore) fstest.MapFS {
	files := fstest.MapFS{"proc/self/status": {Data: []byte("Cpus_allowed:\tf\nCpus_allowed_list:\t" + allowed + "\nMems_allowed:\t1\n")}}
	var online Set
	for _, core := range cores {
		online = online.Plus(core.cpus)
		for _, cpu := range core.cpus {
			dir := fmt.Sprintf("%s/cpu%d/", cpuDir, cpu)
			files[dir+"topology/thread_siblings_list"] = &fstest.MapFile{Data: []byte(core.cpus.String() + "\n")}
			files[dir+"cpu_capacity"] = &fstest.MapFile{Data: []byte(strconv.Itoa(core.speed) + "\n")}
			files[dir+"node"+strconv.Itoa(core.node)] = &fstest.MapFile{}
		}
	}
	files[cpuDir+"/online"] = &fstest.MapFile{Data: []byte(online.String() + "\n")}
	return files
}

func onNode(node int, cpus ...int) physicalCore { return physicalCore{cpus: cpus, node: node} }

func TestDetect(t *testing.T) {
	twoSockets := []physicalCore{onNode(0, 0, 4), onNode(0, 1, 5), onNode(1, 2, 6), onNode(1, 3, 7)}
	for name, c := range map[string]struct {
		files fstest.MapFS
		want  string
	}{
		"two sockets":        {machine("0-63", twoSockets...), "8 [[1,5 0,4] [2,6 3,7]]"},
		"one thread of each": {machine("0-3", twoSockets...), "4 [[1 0] [2 3]]"},
		"some half cores":    {machine("0-2,4", twoSockets...), "3 [[0,4]]"},
		"hybrid":             {machine("0-4", onNode(0, 0, 1), onNode(0, 2), onNode(0, 3), onNode(0, 4)), "5 [[0,1 2,3]]"},
		"big and little":     {machine("0-2", onNode(0, 0), onNode(0, 1), physicalCore{cpus: Set{2}, speed: 1024}), "3 [[2 1 0]]"},
	} {
		found := Detect(c.files)
		if got := fmt.Sprint(found.CPUs(), found.Nodes); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
	if found := Detect(fstest.MapFS{}); found.CoreSize() != 0 {
		t.Errorf("a system without the files has %+v", found)
	}
}

// drawMachine returns a topology, and the allowed part of each of its physical cores.
func drawMachine(t *rapid.T) (Topology, []physicalCore) {
	sizes := rapid.SliceOfN(rapid.SampledFrom([]int{1, 2, 2, 4}), 1, 16).Draw(t, "sizes")
	var numbers []int
	for _, size := range sizes {
		for range size {
			numbers = append(numbers, len(numbers))
		}
	}
	allowed := Set(numbers).Minus(Set(rapid.SliceOfN(rapid.IntRange(1, len(numbers)), 0, 6).Draw(t, "withheld")).Plus(nil))
	numbers = rapid.Permutation(numbers).Draw(t, "numbers")
	var physical []physicalCore
	for _, size := range sizes {
		physical = append(physical, onNode(rapid.IntRange(0, 2).Draw(t, "node"), Set(numbers[:size]).Plus(nil)...))
		numbers = numbers[size:]
	}
	topology := Detect(machine(allowed.String(), physical...))
	for i := range physical {
		physical[i].cpus = physical[i].cpus.Within(allowed)
	}
	return topology, physical
}

// fewestNodes returns how many nodes it takes to find so many CPUs in free cores.
func fewestNodes(topology Topology, free Set, cpus int) (n int) {
	var room []int
	for _, node := range topology.Nodes {
		room = append(room, len(free.Within(Set(slices.Concat(node...)).Plus(nil))))
	}
	slices.Sort(room)
	for ; cpus > 0; n++ {
		cpus -= room[len(room)-1-n]
	}
	return n
}

func TestTheHostHasWhatTheSchedulerBooks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		topology, physical := drawMachine(t)
		offered := rapid.SampledFrom([]int{len(topology.All), 3, 256}).Draw(t, "offered")
		host := fleet.NewHost(api.Host{
			CPUs: topology.CPUs(), CPUsPerCore: topology.CoreSize(),
			Capacity: api.Resources{api.CPU: api.Quantity(offered) * api.Core},
		})
		free := topology.All
		running := map[string]Set{}
		tasks := 0
		place := func(cpus int) *placement.Demand {
			tasks++
			d := placement.NewDemand(api.Task{
				ID: strconv.Itoa(tasks), DedicatedCores: cpus > 0, Resources: api.Resources{api.CPU: api.Quantity(cpus) * api.Core},
			})
			if !placement.Fits(host, d) {
				return nil
			}
			host.Take(d.Claim)
			running[d.Task] = nil
			return d
		}
		t.Repeat(map[string]func(*rapid.T){
			"dedicate": func(t *rapid.T) {
				cpus := rapid.IntRange(1, 12).Draw(t, "cpus")
				d := place(cpus)
				if d == nil {
					return
				}
				chosen := topology.Choose(cpus, free)
				if len(chosen) < cpus || len(chosen) >= cpus+topology.CoreSize() || len(chosen.Minus(free)) > 0 {
					t.Fatalf("cpu %d gets %v of the free %v", cpus, chosen, free)
				}
				if booked := host.Booked(d.Claim).CPU; booked < api.Quantity(len(chosen))*api.Core {
					t.Fatalf("%v is booked as %d", chosen, booked)
				}
				nodes := map[int]bool{}
				for _, core := range physical {
					if taken := len(core.cpus.Within(chosen)); taken > 0 {
						nodes[core.node] = true
						if taken < len(core.cpus) {
							t.Fatalf("%v splits the core %v", chosen, core.cpus)
						}
					}
				}
				if want := fewestNodes(topology, free, cpus); len(nodes) != want {
					t.Fatalf("%v is on %d nodes, and %d would do", chosen, len(nodes), want)
				}
				running[d.Task] = chosen
				free = free.Minus(chosen)
			},
			"share": func(*rapid.T) { place(0) },
			"end": func(t *rapid.T) {
				if len(running) == 0 {
					t.Skip()
				}
				task := rapid.SampledFrom(slices.Sorted(maps.Keys(running))).Draw(t, "task")
				host.Release(task)
				free = free.Plus(running[task])
				delete(running, task)
			},
			"": func(t *rapid.T) {
				if len(free) == 0 && slices.ContainsFunc(slices.Collect(maps.Values(running)), func(s Set) bool { return s == nil }) {
					t.Fatal("work without dedicated cores has no CPU left")
				}
			},
		})
	})
}

func TestChooseKeepsTheEmptierNodeForLargerTasks(t *testing.T) {
	topology := Topology{Nodes: [][]Set{{{0}, {1}, {2}}, {{3}, {4}, {5}}}}
	for cpus, want := range map[int]string{1: "4", 2: "4,5", 3: "0,1,2", 4: "0,1,2,4", 6: ""} {
		if got := topology.Choose(cpus, ParseSet("0-2,4-5")).String(); got != want {
			t.Errorf("cpu %d gets %q, want %q", cpus, got, want)
		}
	}
}
