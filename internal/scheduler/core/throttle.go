package core

import (
	"cmp"
	"slices"

	"github.com/billet-sched/billet/pkg/api"
)

// traffic counts what is in flight. A missing replica waits only for others that
// are being made good, so that no move holds up a recovery.
type traffic struct {
	limits          *api.Rebalance
	all, recoveries flights
}

type flights struct {
	pool  int
	hosts map[string]int
}

func (f *flights) add(hosts []string) {
	f.pool++
	for _, id := range hosts {
		f.hosts[id]++
	}
}

func (t *traffic) add(hosts []string, recovery bool) {
	if len(hosts) == 0 {
		return
	}
	if t.all.add(hosts); recovery {
		t.recoveries.add(hosts)
	}
}

func (t *traffic) allows(g *stage) bool {
	f, hosts := &t.all, g.busies()
	if g.adds() {
		f = &t.recoveries
	}
	return len(hosts) == 0 || f.pool < cmp.Or(t.limits.MovesPerPool, api.DefaultMovesPerPool) &&
		!slices.ContainsFunc(hosts, func(id string) bool { return f.hosts[id] >= cmp.Or(t.limits.MovesPerHost, api.DefaultMovesPerHost) })
}

func (s *State) traffic() traffic {
	t := traffic{limits: &s.settings.Rebalance, all: flights{hosts: map[string]int{}}, recoveries: flights{hosts: map[string]int{}}}
	for _, r := range s.copies {
		switch {
		case !r.copies:
		case r.predecessor != nil:
			t.add([]string{r.host.ID(), r.predecessor.host.ID()}, false)
		case s.now.Sub(r.added) < s.moveTimeout() && r.report.State != api.ReplicaFailing:
			t.add([]string{r.host.ID()}, true)
		}
	}
	s.aiming = slices.DeleteFunc(s.aiming, func(p *partition) bool { return p.aimed.IsZero() })
	for _, p := range s.aiming {
		var hosts []string
		for _, r := range p.replicas {
			if r.handingOver() && !p.any(func(r *replica) bool { return r.predecessor != nil }) {
				hosts = append(hosts, r.host.ID())
			}
		}
		t.add(hosts, false)
	}
	return t
}

// busies returns the hosts whose throttles a stage counts against. A drop costs
// nothing, and nor does anything in a partition that has no ready replica to copy
// from or to disturb.
func (g *stage) busies() (hosts []string) {
	switch m := g.move; {
	case !g.partition.any((*replica).ready), g.adds() && !g.wasReady:
		return nil
	case g.adds():
		return []string{m.To}
	case m.To != "":
		return []string{m.To, m.From}
	}
	for _, m := range g.roles {
		hosts = append(hosts, m.To)
	}
	return hosts
}
