package replicas

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/api"
)

// This file has a partition wait while no copy of its data can serve.

// maxNamedCopies is how many copies the reason for a wait names.
const maxNamedCopies = 5

// electable returns the test that a replica must pass to have the top role.
func (c *Controller) electable(p *service.Partition) func(*service.Replica) bool {
	if !p.HasData() {
		return func(r *service.Replica) bool { return r.Host().CanLead() }
	}
	if c.holdsForLeader(p) {
		return func(*service.Replica) bool { return false }
	}
	fitLeader := func(r *service.Replica) bool { return r.LedLast() && r.Available() && !c.impaired(r) }
	mayGain := (*service.Replica).Available
	if p.Waiting() && p.Any(fitLeader) {
		mayGain = fitLeader
	}
	// Replicas that share the top role may need each other to get ready, as in a quorum.
	// So one that is not in sync keeps the role for as long as a copy has it too.
	shared := p.Service().Tops() > 1 && p.Any(func(r *service.Replica) bool { return r.Top() && mayGain(r) })
	return func(r *service.Replica) bool { return mayGain(r) || shared && r.Top() && r.Host().CanLead() }
}

// lacksLastLeader reports whether a follower has come back to a waiting partition before its leader.
func lacksLastLeader(p *service.Partition) bool {
	away := func(r *service.Replica) bool { return r.LedLast() && r.InSync() && !r.Host().CanLead() }
	back := func(r *service.Replica) bool { return r.Available() && (r.LedLast() || r.Top()) }
	return p.Waiting() && p.Any(away) && !p.Any(back) && p.Any((*service.Replica).Available)
}

// timeHold gives the last leader a host timeout to come back too, as it may hold writes that had not reached the follower.
func (c *Controller) timeHold(p *service.Partition) {
	notes := c.ofPartition(p)
	if !lacksLastLeader(p) {
		notes.holdUntil = time.Time{}
		return
	}
	if notes.holdUntil.IsZero() {
		notes.holdUntil = c.Now().Add(c.Config.HostTimeout)
	}
	if c.Now().Before(notes.holdUntil) {
		c.markDirtyAt(p, notes.holdUntil)
	}
}

func (c *Controller) holdsForLeader(p *service.Partition) bool {
	return lacksLastLeader(p) && c.Now().Before(c.ofPartition(p).holdUntil)
}

// mustWaitForCopy reports whether no copy can serve the partition. That all copies are
// failing is left to the ordinary reports, unless there is a replica to turn to in their place.
func (c *Controller) mustWaitForCopy(p *service.Partition) bool {
	switch {
	case !p.HasData():
		return false
	case c.holdsForLeader(p) || !p.Any((*service.Replica).Available):
		return true
	case !c.lacksWorkingCopy(p):
		return false
	}
	// A new replica that is long in starting may lack only a leader.
	return p.Any(func(r *service.Replica) bool { return (r.Proven() || c.impaired(r)) && !r.Stopping() && !r.Available() })
}

// lacksWorkingCopy reports whether every copy of a partition's data is impaired or out of reach.
func (c *Controller) lacksWorkingCopy(p *service.Partition) bool {
	return p.HasData() && !p.Any(func(r *service.Replica) bool { return r.Available() && !c.impaired(r) })
}

// announceWait commits the beginning or the end of a partition's wait.
func (c *Controller) announceWait(p *service.Partition) {
	switch waits := c.mustWaitForCopy(p); {
	case waits == p.Waiting():
	case waits:
		c.Decide(&change.PartitionWaiting{PartitionRef: p.Ref(c.traceOf(p), c.whyWait(p))})
	case p.HasData():
		leader := p.Find(func(r *service.Replica) bool { return r.Available() && r.Top() })
		back := cmp.Or(leader, p.Find((*service.Replica).Available))
		c.endWait(p, "it has its copy on "+back.Host().ID(), "")
	default:
		c.endWait(p, "its service does not wait for lost copies", "")
	}
}

func (c *Controller) endWait(p *service.Partition, reason, client string) {
	trace := c.Rebalance("the wait of "+p.Name()+" for a copy ended", c.traceOf(p))
	c.setTrace(p, trace)
	c.Decide(&change.PartitionResumed{PartitionRef: p.Ref(trace, reason), Client: client})
	c.markDirty(p)
}

// whyWait says where a waiting partition's data is, and what keeps each copy from serving.
func (c *Controller) whyWait(p *service.Partition) string {
	copies := p.Copies()
	slices.SortFunc(copies, func(a, b *service.Replica) int { return host.ByID(a.Host(), b.Host()) })
	var places []string
	for _, r := range copies[:min(len(copies), maxNamedCopies)] {
		places = append(places, r.Host().ID()+" ("+c.whyNotServing(r)+")")
	}
	if more := len(copies) - len(places); more > 0 {
		places = append(places, fmt.Sprintf("%d more", more))
	}
	return "its latest data is only on " + strings.Join(places, ", ")
}

func (c *Controller) whyNotServing(r *service.Replica) string {
	switch {
	case r.Host().Lost:
		return "lost"
	case r.Host().Left():
		return "its agent has shut down"
	case r.Declined():
		return r.Report().Reason
	case !r.Available() && r.RestartedProgram():
		return "its program has started afresh"
	case !r.Available():
		return "back with another data directory"
	case c.impaired(r):
		return string(r.State())
	}
	return "back, and leads unless the last leader returns within " + api.Duration(c.Config.HostTimeout).String()
}

// AcceptLoss gives up the copies that partitions wait for. A partition whose
// copies still take turns as leader may recover by itself, so it must be named.
func (c *Controller) AcceptLoss(request *protocol.AcceptLoss, client, trace string) error {
	v, err := c.ownService(request.Service, client)
	if err != nil {
		return err
	}
	c.Reconcile() // A copy may have come back in this very step.
	named := map[*service.Partition]bool{}
	for _, number := range request.Partitions {
		p := c.Services.Partition(request.Service, number)
		if p == nil {
			return step.Refuse(protocol.CodeNotFound, "service %q has no partition %d", request.Service, number)
		}
		if !p.Waiting() && !c.lacksWorkingCopy(p) {
			return step.Refuse(protocol.CodeConflict, "%s does not wait for a copy, so nothing was given up", p.Name())
		}
		named[p] = true
	}
	if len(named) == 0 && v.WaitingCount() == 0 {
		advice := ""
		if i := slices.IndexFunc(v.Wanted(), c.lacksWorkingCopy); i >= 0 {
			advice = ": to give up copies that are all failing, name their partition, as in " + v.Wanted()[i].Name()
		}
		return step.Refuse(protocol.CodeConflict, "no partition of %s waits for a copy, so nothing was given up%s", request.Service, advice)
	}
	trace = c.Rebalance(client+" accepted a loss of data in "+request.Service, trace)
	for _, p := range v.Wanted() {
		if named[p] || p.Waiting() && len(named) == 0 {
			c.setTrace(p, trace)
			c.giveUpCopies(p, client)
		}
	}
	return nil
}

// giveUpCopies drops the copies that are out of reach. If none is, all are failing, and
// it drops those that hold up a drain, or else all.
func (c *Controller) giveUpCopies(p *service.Partition, client string) {
	reachable := func(r *service.Replica) bool { return r.Host().CanLead() && (!r.Relocated() || r.RestartedProgram()) }
	copies := slices.DeleteFunc(p.Copies(), reachable)
	if len(copies) == 0 {
		copies = slices.DeleteFunc(p.Copies(), func(r *service.Replica) bool { return !r.Host().Draining || !c.impaired(r) })
	}
	if len(copies) == 0 {
		copies = p.Copies()
	}
	for _, r := range copies {
		c.stop(r, client+" accepted the loss of its data")
	}
	c.endWait(p, client+" accepted the loss of its latest data", client)
}
