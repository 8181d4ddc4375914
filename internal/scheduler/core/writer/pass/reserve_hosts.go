package pass

import (
	"cmp"
	"slices"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/platform/boolcmp"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/api"
)

// shortlist is how many hosts, beyond one for each task, get a start estimate.
const shortlist = 32

// hostsToReserve returns a host for each of a unit, such that all fit once those
// have emptied, or nil. Hosts that will be ready soonest come first.
func (p *Scheduler) hostsToReserve(unit []*task.Task, allowed func(*host.Host) bool) []*host.Host {
	demands := p.demands(unit)
	hosts := p.firstFit(demands, allowed)
	if hosts != nil || placement.Alike(demands) {
		return hosts
	}
	var candidates []*fleet.Host
	for _, h := range p.Hosts.All() {
		if h.State() == api.HostUp && allowed(h) {
			candidates = append(candidates, h.Host)
		}
	}
	slices.SortStableFunc(candidates, lessWork)
	for _, choice := range placement.ArrangeEmptied(demands, candidates).Choices {
		hosts = append(hosts, p.Hosts.Of(choice.Host))
	}
	return hosts
}

// lessWork puts hosts without replicas first, and then those with the fewest tasks.
func lessWork(a, b *fleet.Host) int {
	if byWork := cmp.Or(boolcmp.FalseFirst(a.Replicas() > 0, b.Replicas() > 0), a.Tasks()-b.Tasks()); byWork != 0 {
		return byWork
	}
	return cmp.Compare(a.ID(), b.ID())
}

// firstFit puts each demand on the first chosen host with room, and chooses another host only when there is none.
func (p *Scheduler) firstFit(demands []*placement.Demand, allowed func(*host.Host) bool) []*host.Host {
	var (
		hosts, chosen []*host.Host
		// sketches has each chosen host as it would be with only the demands that were put on it.
		sketches  []placement.TrialHost
		allowance placement.ThresholdBudget
	)
	taken := map[*host.Host]bool{}
	free := func(h *host.Host) bool { return !taken[h] && allowed(h) }
	for len(demands) > 0 {
		// Members that ask the same share their candidates, and pass a full host once.
		alike := leadingAlike(demands)
		demands = demands[len(alike):]
		var candidates []*host.Host
		at, searched := 0, false
		for _, d := range alike {
			for ; ; at++ {
				if at == len(chosen) {
					if !searched {
						candidates = p.candidates(d, len(alike), free)
						searched = true
					}
					if len(candidates) == 0 {
						return nil
					}
					h := candidates[0]
					candidates = candidates[1:]
					taken[h] = true
					chosen = append(chosen, h)
					sketches = append(sketches, placement.NewTrialHost(h.Emptied()))
				}
				if sketches[at].Fits(d) && allowance.Take(chosen[at].Host, d) {
					break
				}
			}
			sketches[at].Add(d)
			hosts = append(hosts, chosen[at])
		}
	}
	return hosts
}

// leadingAlike returns the first demand and those after it that have its shape.
func leadingAlike(demands []*placement.Demand) []*placement.Demand {
	shape, n := demands[0].Shape(), 1
	for n < len(demands) && demands[n].Shape() == shape {
		n++
	}
	return demands[:n]
}

// candidates returns hosts that could be reserved for so many of a demand, the best first.
func (p *Scheduler) candidates(d *placement.Demand, wanted int, allowed func(*host.Host) bool) []*host.Host {
	emptier := func(a *host.Host, b *fleet.Host) int { return lessWork(a.Host, b) }
	var hosts []*host.Host
	most := wanted + shortlist
	for account := range p.Index.Reservable(d) {
		if len(hosts) == most && emptier(hosts[most-1], account) < 0 {
			continue
		}
		if h := p.Hosts.Of(account); allowed(h) {
			at, _ := slices.BinarySearchFunc(hosts, account, emptier)
			hosts = slices.Insert(hosts, at, h)
			hosts = hosts[:min(len(hosts), most)]
		}
	}
	estimates := map[*host.Host]task.StartEstimate{}
	for _, h := range hosts {
		estimates[h] = p.Tasks.EstimateStart(h, d)
	}
	slices.SortStableFunc(hosts, func(a, b *host.Host) int { return estimates[a].Compare(estimates[b]) })
	return hosts
}
