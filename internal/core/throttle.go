package core

import (
	"cmp"
	"slices"

	"github.com/billet-sched/billet/pkg/api"
)

// traffic counts what is in flight, for the throttles.
type traffic struct {
	pool  int
	hosts map[string]int
}

func (t *traffic) add(hosts []string) {
	t.pool++
	for _, id := range hosts {
		t.hosts[id]++
	}
}

func (s *State) traffic() traffic {
	t := traffic{hosts: map[string]int{}}
	for _, r := range s.copies {
		if r.predecessor != nil {
			t.add([]string{r.host.ID(), r.predecessor.host.ID()})
		} else if s.now.Sub(r.added) < s.moveTimeout() {
			t.add([]string{r.host.ID()})
		}
	}
	s.aiming = slices.DeleteFunc(s.aiming, func(p *partition) bool { return p.aimed.IsZero() })
	for _, p := range s.aiming {
		if !p.any(func(r *replica) bool { return r.predecessor != nil }) {
			var hosts []string
			for _, r := range p.replicas {
				if r.goal != "" {
					hosts = append(hosts, r.host.ID())
				}
			}
			t.add(hosts)
		}
	}
	return t
}

// busies returns the hosts whose throttles a stage counts against. A drop costs
// nothing, and nor does a replica that has none to copy from.
func (g *stage) busies() (hosts []string) {
	switch m := g.move; {
	case m.To != "" && m.From != "":
		return []string{m.To, m.From}
	case m.To != "" && g.copies:
		return []string{m.To}
	}
	for _, m := range g.roles {
		hosts = append(hosts, m.To)
	}
	return hosts
}

func (s *State) throttled(t *traffic, hosts []string) bool {
	limits := &s.settings.Rebalance
	return len(hosts) > 0 && t.pool >= cmp.Or(limits.MovesPerPool, api.DefaultMovesPerPool) ||
		slices.ContainsFunc(hosts, func(id string) bool { return t.hosts[id] >= cmp.Or(limits.MovesPerHost, api.DefaultMovesPerHost) })
}
