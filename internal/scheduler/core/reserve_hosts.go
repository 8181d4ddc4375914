package core

import (
	"cmp"
	"slices"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// shortlist is how many hosts, beyond one for each task, are compared in earnest.
const shortlist = 32

// hostsToReserve returns a host for each of a party, such that all fit once those
// have emptied, or nil. Hosts that will be ready soonest come first.
func (s *State) hostsToReserve(party []*task, allowed func(*host) bool) []*host {
	demands := s.demands(party)
	hosts := s.fillHosts(demands, allowed)
	if hosts != nil || placement.Alike(demands) {
		return hosts
	}
	var candidates []*fleet.Host
	for _, account := range s.index.Hosts() {
		if account.State() == api.HostUp && allowed(s.hosts[account.ID()]) {
			candidates = append(candidates, account)
		}
	}
	slices.SortStableFunc(candidates, lessWork)
	for _, choice := range placement.ArrangeEmptied(demands, candidates).Choices {
		hosts = append(hosts, s.hosts[choice.Host.ID()])
	}
	return hosts
}

// lessWork puts hosts without replicas first, and then those with the fewest tasks.
func lessWork(a, b *fleet.Host) int {
	if order := cmp.Or(oneIf(a.Replicas() > 0)-oneIf(b.Replicas() > 0), a.Tasks()-b.Tasks()); order != 0 {
		return order
	}
	return cmp.Compare(a.ID(), b.ID())
}

// fillHosts puts each demand on the first host with room, and takes another host only when there is none.
func (s *State) fillHosts(demands []*placement.Demand, allowed func(*host) bool) []*host {
	shapes := make([]string, len(demands))
	for i, d := range demands {
		shapes[i] = d.Shape()
	}
	hosts, taken := make([]*host, 0, len(demands)), map[*host]bool{}
	var allowance placement.Allowance
	var chosen []*host
	var sketches []placement.Sketch
	for len(hosts) < len(demands) {
		// Members that ask the same share their candidates, and pass a full host once.
		from, alike := len(hosts), 1
		for from+alike < len(demands) && shapes[from+alike] == shapes[from] {
			alike++
		}
		var candidates []*host
		at, looked := 0, false
		for _, d := range demands[from : from+alike] {
			for ; ; at++ {
				if at == len(chosen) {
					if !looked {
						candidates, looked = s.candidates(d, alike, func(h *host) bool { return !taken[h] && allowed(h) }), true
					}
					if len(candidates) == 0 {
						return nil
					}
					h := candidates[0]
					candidates, taken[h] = candidates[1:], true
					chosen, sketches = append(chosen, h), append(sketches, placement.NewSketch(h.Emptied()))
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

func (s *State) candidates(d *placement.Demand, wanted int, allowed func(*host) bool) []*host {
	emptier := func(a *host, b *fleet.Host) int { return lessWork(a.Host, b) }
	var list []*host
	most := wanted + shortlist
	for account := range s.index.Reservable(d) {
		if len(list) == most && emptier(list[most-1], account) < 0 {
			continue
		}
		if h := s.hosts[account.ID()]; allowed(h) {
			at, _ := slices.BinarySearchFunc(list, account, emptier)
			list = slices.Insert(list, at, h)[:min(len(list)+1, most)]
		}
	}
	outlooks := map[*host]outlook{}
	for _, h := range list {
		outlooks[h] = s.foresee(h, d)
	}
	slices.SortStableFunc(list, func(a, b *host) int { return outlooks[a].compare(outlooks[b]) })
	return list
}
