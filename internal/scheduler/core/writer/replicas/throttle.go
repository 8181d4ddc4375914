package replicas

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/pkg/api"
)

// throttle counts the moves in flight against the pool's limits. A missing replica waits
// only for others that are being replaced, so that no move holds up a recovery.
type throttle struct {
	perPool, perHost int
	all, recoveries  inFlight
}

type inFlight struct {
	pool  int
	hosts map[string]int
}

func (f *inFlight) add(hosts []string) {
	f.pool++
	for _, id := range hosts {
		f.hosts[id]++
	}
}

func (t *throttle) add(hosts []string, recovery bool) {
	if len(hosts) == 0 {
		return
	}
	t.all.add(hosts)
	if recovery {
		t.recoveries.add(hosts)
	}
}

func (t *throttle) allows(g *stage) bool {
	f, hosts := &t.all, g.busyHosts()
	if g.adds() {
		f = &t.recoveries
	}
	return len(hosts) == 0 || f.pool < t.perPool && !slices.ContainsFunc(hosts, func(id string) bool { return f.hosts[id] >= t.perHost })
}

// throttle counts what is in flight now.
func (c *Controller) throttle() *throttle {
	limits := &c.Settings().Rebalance
	t := &throttle{
		perPool: cmp.Or(limits.MovesPerPool, api.DefaultMovesPerPool), perHost: cmp.Or(limits.MovesPerHost, api.DefaultMovesPerHost),
		all: inFlight{hosts: map[string]int{}}, recoveries: inFlight{hosts: map[string]int{}},
	}
	for _, r := range c.Services.Moving() {
		switch {
		case !r.Throttled():
		case r.Replacing():
			t.add([]string{r.Host().ID(), r.Predecessor().Host().ID()}, false)
		case c.Now().Sub(r.Added()) < c.moveTimeout() && !r.Failing():
			t.add([]string{r.Host().ID()}, true)
		}
	}
	c.targeted = slices.DeleteFunc(c.targeted, func(p *service.Partition) bool { return c.ofPartition(p).targetedAt.IsZero() })
	for _, p := range c.targeted {
		var hosts []string
		for _, r := range p.Replicas() {
			if c.handingOver(r) && !p.Any((*service.Replica).Replacing) {
				hosts = append(hosts, r.Host().ID())
			}
		}
		t.add(hosts, false)
	}
	return t
}

// busyHosts returns the hosts whose limits a stage counts against. A drop costs nothing, and
// nor does anything in a partition that has no ready replica to copy from or to disturb.
func (g *stage) busyHosts() (hosts []string) {
	switch m := g.move; {
	case !g.partition.Any((*service.Replica).Ready), g.adds() && !g.wasReady:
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

func (c *Controller) moveTimeout() time.Duration {
	return time.Duration(cmp.Or(c.Settings().Rebalance.MoveTimeout, api.DefaultMoveTimeout))
}

// failedMove keeps a partition off a host for a while.
type failedMove struct {
	partition *service.Partition
	host      string
}

// giveUp stops a replica, and has its partition placed again without that host.
func (c *Controller) giveUp(r *service.Replica, reason, cause string) {
	p := r.Partition()
	c.failedMoves[failedMove{p, r.Host().ID()}] = c.Now()
	c.clearTargets(p)
	c.stop(r, reason)
	c.Rebalance(cause, c.traceOf(p))
}

// giveUpStalled undoes the moves, and forgets the handovers, that have taken too long.
func (c *Controller) giveUpStalled() {
	limit := c.moveTimeout()
	overdue := func(since time.Time) bool { return c.Now().Sub(since) >= limit }
	for _, r := range slices.Clone(c.Services.Moving()) {
		if !overdue(r.Added()) {
			continue
		}
		c.plan.mayAdvance = true // A replacement that takes so long no longer counts against the limits.
		stalled := (!r.Ready() || !r.InSync()) && (!r.Proven() || overdue(r.Since()))
		if p := r.Partition(); stalled && r.Replacing() && !r.Predecessor().Stopping() && !c.indispensable(r) {
			reason := fmt.Sprintf("it was not ready within %s, so the move is off", api.Duration(limit))
			c.giveUp(r, reason, "the move of "+p.Name()+" to "+r.Host().ID()+" was given up")
		}
	}
	for _, p := range c.targeted {
		if at := c.ofPartition(p).targetedAt; !at.IsZero() && overdue(at) {
			c.clearTargets(p)
			c.markDirty(p)
		}
	}
	for r := range c.Services.Starting() {
		p := r.Partition()
		shouldGiveWay := r.Top() && !c.healthy(r) && p.Any((*service.Replica).Ready)
		if shouldGiveWay || c.impaired(r) && !p.Waiting() && c.mustWaitForCopy(p) {
			c.markDirty(p)
		}
	}
	before := len(c.failedMoves)
	maps.DeleteFunc(c.failedMoves, func(_ failedMove, since time.Time) bool { return overdue(since) })
	if len(c.failedMoves) < before {
		c.Rebalance("a move that was given up may be tried again", "")
	}
}
