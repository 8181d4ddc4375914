package placement

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/billet-sched/billet/internal/bench/synth"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/pkg/api"
)

// diskPool returns the same hosts every time, with a detected disk of some size on each or with no disk.
func diskPool(hosts int, detected bool) *Index {
	r, sizes, index := rand.New(rand.NewPCG(3, 4)), rand.New(rand.NewPCG(5, 6)), NewIndex()
	index.Configure(api.Settings{Topology: api.Topology{ScarceTags: &[]string{"GPU", api.Disk}}})
	for i := range hosts {
		h := synth.ClusteredHost(r, i, synth.GPUClusters(i))
		delete(h.Capacity, api.Disk)
		if i%7 == 0 {
			h.Tags = append(h.Tags, api.Disk)
		}
		if i%50 == 0 {
			h.Capacity["seat"] = 2
		}
		if detected {
			h.Capacity[api.Disk] = api.Quantity(20+sizes.IntN(4000)) << 30
			h.Features = []string{fleet.FeatureDetectedDisk}
		}
		index.Update(fleet.NewHost(h))
	}
	return index
}

func diskPoolDemands(index *Index, planner api.Planner, n int) (list []*Demand) {
	r := rand.New(rand.NewPCG(7, 8))
	for i := range n {
		task := synth.ClusteredTask(r, i)
		task.Planner = planner
		if i%20 == 0 {
			task.Resources["seat"] = 1
		}
		list = append(list, index.Demand(task, History{Owner: oneOf(r, "ann", "bob")}))
	}
	return list
}

// place returns nil if the demand fits nowhere.
func place(index *Index, d *Demand) *fleet.Host {
	choice, ok := index.Select(d)
	if ok {
		index.Take(choice.Host, d.claimOn(choice.GPUs))
	}
	return choice.Host
}

func TestADetectedDiskChangesNoChoiceForTasksThatAskForNone(t *testing.T) {
	for _, planner := range api.Planners() {
		choices := func(detected bool) (hosts []string) {
			index := diskPool(200, detected)
			for _, d := range diskPoolDemands(index, planner, 1500) {
				if h := place(index, d); h != nil {
					hosts = append(hosts, d.Task+" on "+h.ID())
				}
			}
			return hosts
		}
		if without := choices(false); len(without) < 500 || !slices.Equal(without, choices(true)) {
			t.Errorf("%s places %d tasks without disks, and chooses otherwise with them", planner, len(without))
		}
	}
}

func BenchmarkDetectedDisk(b *testing.B) {
	for _, planner := range []api.Planner{api.LeastTasks, api.FirstFit, api.Pack} {
		for _, detected := range []bool{false, true} {
			b.Run(fmt.Sprintf("%s/detected=%t", planner, detected), func(b *testing.B) {
				index := diskPool(10_000, detected)
				list := diskPoolDemands(index, planner, 11_024)
				for _, d := range list[1024:] {
					place(index, d)
				}
				for i := 0; b.Loop(); i++ {
					d := list[i%1024]
					if h := place(index, d); h != nil {
						index.Release(h, d.Task)
					}
				}
			})
		}
	}
}

func TestPlentifulResourcesDoNotHideScarceOnesFromTheIndex(t *testing.T) {
	h := fleet.NewHost(api.Host{ID: "plain", Capacity: api.Resources{api.Disk: 1 << 40, "slots": 100}})
	for _, scarce := range []string{"fpga", "dongle"} {
		room, need := h.Room(), fleet.AmountsOf(api.Resources{scarce: 1}).Point()
		var tree rangetree.Tree[*fleet.Host]
		tree.Insert(&rangetree.Node[*fleet.Host]{Item: h, Point: room})
		if tree.Best(&need, rangetree.AnyClass, func(*fleet.Host) bool { return true }, nil) != nil {
			t.Errorf("a search for %s would try every host", scarce)
		}
	}
}
