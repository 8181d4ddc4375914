package bench

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/billet-sched/billet/internal/bench/synth"
	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// selectionWorkload is a workload for RunSelection.
type selectionWorkload struct {
	name    string
	planner api.Planner
	// gpus says which hosts of a pool in clusters have GPUs. Without it, the pool has no clusters.
	gpus func(host int) bool
	// nowhere times refusals in a full pool.
	nowhere bool
}

var selectionWorkloads = []selectionWorkload{
	{name: "least-tasks", planner: api.LeastTasks},
	{name: "least-tasks, fits nowhere", planner: api.LeastTasks, nowhere: true},
	{name: "first-fit", planner: api.FirstFit, gpus: synth.GPUClusters},
	{name: "first-fit, GPUs in every cluster", planner: api.FirstFit, gpus: synth.GPUsEverywhere},
	{name: "first-fit, fits nowhere", planner: api.FirstFit, gpus: synth.GPUsEverywhere, nowhere: true},
}

const (
	// A busy pool holds busyTasks for each host. A full one has been offered fullTasks.
	busyTasks, fullTasks = 3, 12
	// burst is the most decisions that are timed together.
	burst = 100
	// refusedKinds is how many different tasks a full pool is offered, if so many are found in refusedTries.
	refusedKinds, refusedTries = 1000, 20_000
)

// RunSelection times so many decisions on generated pools, for each planner and kind of pool.
func RunSelection(ctx context.Context, sizes Sizes, decisions int) ([]Growth, error) {
	var all []Growth
	for _, c := range selectionWorkloads {
		g, err := sizes.compare(ctx, c.name, func(hosts int) (Reading, error) {
			p := newTrial(c, hosts)
			measure := p.timePlacements
			if c.nowhere {
				measure = p.timeRefusals
			}
			spent, err := measure(ctx, decisions)
			if err == nil {
				err = checkDecisions(p.hosts, p.log)
			}
			return Reading{CPUSeconds: spent.Seconds() / float64(decisions)}, err
		})
		if err != nil {
			return nil, err
		}
		all = append(all, g)
	}
	return all, nil
}

// trial is one pool, and all that has happened to it.
type trial struct {
	selectionWorkload
	rand  *rand.Rand
	hosts []api.Host
	index *placement.Index
	made  int
	log   []decision
}

func newTrial(c selectionWorkload, hosts int) *trial {
	p := &trial{selectionWorkload: c, rand: rand.New(rand.NewPCG(3, 4)), index: placement.NewIndex()}
	// Without thresholds a task is refused only for want of room, which the check can see.
	p.index.Configure(api.Settings{Topology: api.Topology{Thresholds: api.Ratios{CPU: 1, Memory: 1}}})
	for i := range hosts {
		if c.gpus == nil {
			p.hosts = append(p.hosts, synth.Host(p.rand, i))
		} else {
			p.hosts = append(p.hosts, synth.ClusteredHost(p.rand, i, c.gpus(i)))
		}
		p.index.Update(fleet.NewHost(p.hosts[i]))
	}
	return p
}

func (p *trial) tasks(n int, planner api.Planner) []decision {
	list := make([]decision, n)
	for i := range list {
		draw := synth.Task
		p.made++
		if p.gpus != nil {
			draw = synth.ClusteredTask
		}
		list[i].task = new(draw(p.rand, p.made))
		list[i].task.Planner = planner
	}
	return list
}

// decide reads each task and chooses a host, and if take is set books it there.
func (p *trial) decide(list []decision, take bool) {
	for i := range list {
		d := p.index.Demand(*list[i].task, placement.History{Owner: "bench"})
		choice, ok := p.index.Select(d)
		list[i].host = choice.Host
		list[i].gpus = choice.GPUs
		if ok && take {
			d.GPUs = choice.GPUs
			p.index.Take(choice.Host, d.Claim)
		}
	}
}

func (p *trial) fill(ctx context.Context, perHost int, planner api.Planner) {
	for range perHost {
		if ctx.Err() == nil {
			list := p.tasks(len(p.hosts), planner)
			p.decide(list, true)
			p.log = append(p.log, list...)
		}
	}
}

// timePlacements keeps the pool as busy as it is: after each burst, as many of the oldest tasks end.
// The time leaves out their release, but not the sorting of their hosts, which the next decision does.
func (p *trial) timePlacements(ctx context.Context, decisions int) (spent time.Duration, err error) {
	p.fill(ctx, busyTasks, p.planner)
	running := append([]decision{}, p.log...)
	runtime.GC()
	for left := decisions; left > 0 && ctx.Err() == nil; {
		list := p.tasks(min(left, burst, len(running)), p.planner)
		ending := running[:len(list)]
		spent += processorTime(func() { p.decide(list, true) })
		p.log = append(p.log, list...)
		for _, old := range ending {
			old.ended = true
			if old.host != nil {
				p.index.Release(old.host, old.task.ID)
				p.log = append(p.log, old)
			}
		}
		running = append(running[len(list):], list...)
		left -= len(list)
	}
	return spent, ctx.Err()
}

// timeRefusals offers a full pool tasks of the usual kind for which it has no room left.
func (p *trial) timeRefusals(ctx context.Context, decisions int) (spent time.Duration, err error) {
	p.fill(ctx, fullTasks, api.LeastTasks)
	var refused []decision
	for try := 0; try < refusedTries && len(refused) < refusedKinds && ctx.Err() == nil; try++ {
		list := p.tasks(1, api.LeastTasks)
		p.decide(list, false)
		if list[0].host == nil {
			list[0].task.Planner = p.planner
			refused = append(refused, list[0])
		}
	}
	if len(refused) == 0 {
		return 0, errors.New("the pool has room for every task: use more hosts")
	}
	p.decide(refused, false) // The first call of a topology planner builds its index.
	runtime.GC()
	for left := decisions; left > 0 && ctx.Err() == nil; left -= len(refused) {
		spent += processorTime(func() { p.decide(refused[:min(left, len(refused))], false) })
	}
	p.log = append(p.log, refused...)
	return spent, ctx.Err()
}
