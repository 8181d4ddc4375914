package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// drain is a host's part in being emptied.
type drain struct {
	// deadline is zero for none.
	deadline time.Time
	// emptied means that the end of the drain has been announced.
	emptied bool
}

func (s *State) requestDrain(d *protocol.Drain, client, trace string) error {
	if err := s.mayOperate(client, "drain hosts"); err != nil {
		return err
	}
	h := s.hosts[d.Host]
	switch {
	case h == nil:
		return refuse(protocol.CodeNotFound, "the pool has no host %q", d.Host)
	case d.Within != nil && *d.Within < 0:
		return fmt.Errorf("the deadline %s is in the past: use a time from now, such as 10m", *d.Within)
	case d.Undo:
		s.releaseQuarantine(h, client, trace)
		if h.Draining {
			trace = s.hostsChanged("host "+h.ID()+" is back in service", trace)
			s.decide(Change{Kind: hostUndrained, Host: h.ID(), Client: client, Trace: trace})
		}
		return nil
	case !h.Draining || d.Within != nil:
		c := Change{Kind: hostDraining, Host: h.ID(), Client: client, Trace: s.hostsChanged("host "+h.ID()+" is draining", trace)}
		if d.Within != nil {
			c.Deadline, c.Reason = new(s.now.Add(*d.Within)), "the deadline is in "+api.Duration(*d.Within).String()
		}
		s.decide(c)
		for _, r := range h.sortedReplicas() {
			if r.predecessor != nil && !r.proven {
				r.partition.forgetGoals()
				s.stop(r, "its host is draining, so the move is off")
			}
		}
	}
	// Only a request to empty a lost host now says that its attempts are not worth waiting for.
	if h.Lost && (d.Within == nil || *d.Within == 0) {
		s.abandon(h, "it is being drained")
	}
	return nil
}

func (s *State) applyDrain(h *host, c *Change) {
	h.Draining, h.drain = c.Kind == hostDraining, drain{}
	if c.Deadline != nil {
		h.deadline = *c.Deadline
	}
	h.clearGivenUp()
	s.unreserve(h)
	s.changed(h)
}

// vacate deals with the hosts that must be rid of their work: those that are
// draining, and those that are lost and still have some.
func (s *State) vacate() {
	for _, account := range s.index.Hosts() {
		if account.Lost {
			s.checkLost(s.hosts[account.ID()])
		}
		if account.Draining {
			s.enforceDrain(s.hosts[account.ID()])
		}
	}
}

func (s *State) checkLost(h *host) {
	if h.spared() && !s.now.Before(h.sparedUntil) {
		s.decide(Change{Kind: hostAbandoned, Host: h.ID()})
	}
	if h.staleOrder {
		h.staleOrder = false
		s.orderFor(h).Full = true
	}
	if h.Replicas() > 0 {
		s.expire(h, "")
	}
}

func (s *State) enforceDrain(h *host) {
	if h.Tasks() == 0 && !h.emptied {
		s.decide(Change{Kind: hostDrained, Host: h.ID()})
	}
	if h.Tasks() == 0 || h.deadline.IsZero() || s.now.Before(h.deadline) {
		return
	}
	reason := "the drain of " + h.ID() + " reached its deadline"
	for _, t := range h.sortedTasks() {
		if t.stopping == "" {
			s.halt(t, reason, evicting)
		}
	}
	s.evictReplicas(h, reason)
}

// maxLeftovers is how many of a draining host's tasks and replicas a status names.
const maxLeftovers = 50

// Drain says how far a host has emptied, and reports false if the pool has none by that id.
func (s *State) Drain(id string) (api.DrainStatus, bool) {
	h := s.hosts[id]
	if h == nil {
		return api.DrainStatus{}, false
	}
	status := api.DrainStatus{
		Host: id, Draining: h.Draining, Deadline: optional(h.deadline), Tasks: len(h.active), Replicas: len(h.replicas), Left: []api.Leftover{},
	}
	if !h.Draining {
		return status, true
	}
	status.Left = append(status.Left, s.replicaLeftovers(h)...)
	for _, t := range h.sortedTasks() {
		left := api.Leftover{Name: t.id, Detail: "runs to its end"}
		switch {
		case t.stopping != "":
			left.Detail = "is stopping"
		case t.unreachable():
			left.Detail = "is unreachable; if the host is dead, drain it again without a deadline to give the task up"
		}
		status.Left = append(status.Left, left)
	}
	slices.SortStableFunc(status.Left, func(a, b api.Leftover) int { return oneIf(b.Blocked) - oneIf(a.Blocked) })
	status.Left = status.Left[:min(len(status.Left), maxLeftovers)]
	return status, true
}
