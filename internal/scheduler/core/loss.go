package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	// ProbeInterval is how often the writer should probe the heartbeat bucket.
	ProbeInterval = 250 * time.Millisecond
	// BlindAfter is the gap between probes that means that heartbeats may have been lost.
	BlindAfter = 4 * ProbeInterval
	// brakeHosts is the least number of silent hosts, which must also be over half of all,
	// for which the network is more likely at fault than the hosts.
	brakeHosts = 3
)

// liveness is how far the writer has seen into the heartbeat bucket.
type liveness struct {
	// probed is when the last probe that came back was sent.
	probed time.Time
	// sighted is the start of the unbroken run of such probes. No host is blamed
	// for silence before it.
	sighted time.Time
}

// Probed says that the probe sent at the given time has come back, after every
// heartbeat that was stored before it. Hosts are judged only up to that time, so
// a writer that cannot see the bucket loses none.
func (s *State) Probed(sent time.Time) {
	gap := sent.Sub(s.probed)
	if s.probed.IsZero() || gap > BlindAfter || gap < 0 {
		s.sighted, gap = sent, ProbeInterval
	}
	if s.probed, s.waited = sent, s.waited+gap; s.mustering && s.firstCall.IsZero() {
		s.callRoll()
	}
	if sent.Sub(s.sighted) <= s.cfg.HostTimeout {
		return
	}
	var overdue []*host
	silent, all := 0, 0
	for _, account := range s.index.Hosts() {
		h := s.hosts[account.ID()]
		quiet := min(sent.Sub(h.heard), sent.Sub(s.sighted))
		if !h.Lost && quiet > s.timeoutOf(h) {
			overdue = append(overdue, h)
		}
		// A wait ends only on evidence, so an outage of the pool itself loses no attempt.
		if h.Lost && len(h.active) > 0 && quiet > s.timeoutOf(h) && !s.mustering {
			s.endWaits(h)
		}
		// Hosts that fell silent together are overdue up to an interval apart.
		if h.spared() || !h.Lost && !h.left {
			all, silent = all+1, silent+oneIf(quiet > s.timeoutOf(h)/2)
		}
	}
	brake := s.cfg.BrakeFor > 0 && silent >= brakeHosts && 2*silent > all
	for _, h := range overdue {
		c := Change{Reason: "no heartbeat for " + s.timeoutOf(h).String(), Free: h.left || brake}
		if brake && !h.left {
			c.Deadline = new(s.now.Add(s.cfg.BrakeFor))
			c.Reason += fmt.Sprintf("; as %d of %d hosts are silent, its work is kept for %s", silent, all, api.Duration(s.cfg.BrakeFor))
		}
		s.loseHost(h, c)
	}
}

// arrival returns a time for the heartbeat in hand. A long step is fed heartbeats that arrived
// after it began, and each of those came after the probes that the step has been fed so far.
func (s *State) arrival() time.Time {
	if s.probed.After(s.now) {
		return s.probed
	}
	return s.now
}

// timeoutOf allows for an agent that still keeps the slower beat that an earlier writer asked of it.
func (s *State) timeoutOf(h *host) time.Duration {
	return max(s.cfg.HostTimeout, beatsPerTimeout*h.interval)
}

// spared reports whether the brake keeps a lost host's work.
func (h *host) spared() bool { return !h.sparedUntil.IsZero() }

// loseHost completes and decides a host's loss. Its top roles go at once, since their lease has run out.
func (s *State) loseHost(h *host, c Change) {
	c.Kind, c.Host, c.Trace = hostLost, h.ID(), s.hostsChanged("host "+h.ID()+" was lost", "")
	s.decide(c)
	h.nextCheck = time.Time{}
	s.endWaits(h)
	s.orderFor(h).Full = true
	s.unsettleHost(h, c.Trace)
	s.expire(h, c.Trace)
	// The host may be back before the step ends, and nothing counts it as leading.
	for _, r := range h.sortedReplicas() {
		if r.top {
			s.giveRole(r, r.partition.service.fallback(), "its host is lost")
		}
	}
}

// abandon ends the brake and every wait for one lost host.
func (s *State) abandon(h *host, reason string) {
	if h.spared() {
		s.decide(Change{Kind: hostAbandoned, Host: h.ID()})
	}
	for _, t := range h.sortedTasks() {
		if t.active() {
			s.giveUpOn(t, reason)
		}
	}
}

// forgetHosts drops the hosts that have long been lost, and that nothing refers to.
func (s *State) forgetHosts() {
	// A drain outlasts any repair, since the host must not take work when it comes back.
	for _, account := range slices.DeleteFunc(slices.Clone(s.index.Hosts()), func(h *fleet.Host) bool { return !h.Lost || h.Draining }) {
		if h := s.hosts[account.ID()]; h.forgettable() && s.now.Sub(h.lostAt) > s.cfg.KeepFor && s.now.Sub(h.heard) > s.cfg.KeepFor && h.order == nil && h.audit == nil {
			s.decide(Change{Kind: hostForgotten, Host: h.ID()})
		}
	}
}

func (h *host) forgettable() bool { return h.Lost && h.kept == 0 && h.Tasks() == 0 }

func (s *State) applyHostForgotten(h *host) {
	s.index.Remove(h.Host)
	delete(s.hosts, h.ID())
	delete(s.watched, h)
	s.opened = slices.DeleteFunc(s.opened, func(other *host) bool { return other == h })
	s.fleetVersion++
}
