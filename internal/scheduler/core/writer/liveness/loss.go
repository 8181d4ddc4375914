package liveness

import (
	"fmt"
	"time"

	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	// BlindAfter is the gap between probes that means that heartbeats may have been lost.
	BlindAfter = 4 * step.ProbeInterval
	// minLateness keeps a short host timeout from making every pause a missed heartbeat.
	minLateness = time.Second
	// brakeHosts is the least number of silent hosts, which must also be over half of all,
	// for which the network is more likely at fault than the hosts.
	brakeHosts = 3
)

// Probed says that the probe sent at the given time has come back, after every
// heartbeat that was stored before it. Hosts are judged only up to that time, so
// a writer that cannot see the bucket loses none.
func (m *Monitor) Probed(sent time.Time) {
	gap := sent.Sub(m.probed)
	if m.probed.IsZero() || gap > BlindAfter || gap < 0 {
		m.watchingSince = sent
		gap = step.ProbeInterval
	}
	m.probed = sent
	m.recovery.Probed(sent, gap)
	m.noteOverdueHosts()
	if sent.Sub(m.watchingSince) > m.Config.HostTimeout {
		m.loseSilentHosts()
	}
}

// quietFor returns how long a host is known to have sent no heartbeat.
func (m *Monitor) quietFor(h *host.Host) time.Duration {
	return min(m.probed.Sub(m.Agent(h).Heard), m.probed.Sub(m.watchingSince))
}

// noteOverdueHosts finds the hosts with replicas whose heartbeat is half an interval late, and at least minLateness.
func (m *Monitor) noteOverdueHosts() {
	for _, h := range m.Hosts.All() {
		if h.Replicas() == 0 || m.Agent(h).Overdue() {
			continue
		}
		if interval := m.Config.IntervalOf(h); m.quietFor(h) > interval+max(interval/2, minLateness) {
			m.Agent(h).Missed = m.probed
			m.replicas.OverdueChanged(h)
		}
	}
}

func (m *Monitor) loseSilentHosts() {
	var overdue []*host.Host
	silent, all := 0, 0
	for _, h := range m.Hosts.All() {
		timeout := m.Config.TimeoutOf(h)
		quiet := m.quietFor(h)
		switch {
		case quiet <= timeout:
		case !h.Lost:
			overdue = append(overdue, h)
		case m.Tasks.ActiveCount(h) > 0 && !m.recovery.Resyncing():
			// A wait ends only on evidence, so an outage of the pool itself loses no attempt.
			m.lifecycle.EndWaits(h)
		}
		if h.Braked() || h.CanLead() {
			all++
			// Hosts that fell silent together are overdue up to an interval apart.
			if quiet > timeout/2 {
				silent++
			}
		}
	}
	brake := m.Config.BrakeFor > 0 && silent >= brakeHosts && 2*silent > all
	for _, h := range overdue {
		c := &change.HostLost{Reason: "no heartbeat for " + m.Config.TimeoutOf(h).String(), Blameless: h.Left() || brake}
		if brake && !h.Left() {
			c.BrakeUntil = m.Now().Add(m.Config.BrakeFor)
			c.Reason += fmt.Sprintf("; as %d of %d hosts are silent, its work is kept for %s", silent, all, api.Duration(m.Config.BrakeFor))
		}
		m.lose(h, c)
	}
}

// arrival returns a time for the heartbeat in hand. A long step is fed heartbeats that arrived
// after it began, and each of those came after the probes that the step has been fed so far.
func (m *Monitor) arrival() time.Time {
	if m.probed.After(m.Now()) {
		return m.probed
	}
	return m.Now()
}

// lose completes and decides a host's loss.
func (m *Monitor) lose(h *host.Host, c *change.HostLost) {
	c.HostRef = h.Ref(m.replicas.HostsChanged("host "+h.ID()+" was lost", ""))
	m.Decide(c)
	m.lifecycle.HostLost(h)
	m.OrderAll(h)
	m.replicas.HostLost(h, c.Trace)
}

// abandon ends the brake and every wait for one lost host.
func (m *Monitor) abandon(h *host.Host, reason string) {
	if h.Braked() {
		m.Decide(&change.HostAbandoned{HostRef: h.Ref("")})
	}
	m.lifecycle.GiveUpAll(h, reason)
}

// Tick deals with the hosts that must be rid of their work: those that are lost, and those that are draining.
func (m *Monitor) Tick() {
	for _, h := range m.Hosts.All() {
		if h.Lost {
			m.checkLost(h)
		}
		if h.Draining {
			m.enforceDrain(h)
		}
	}
}

func (m *Monitor) checkLost(h *host.Host) {
	if h.Braked() && !m.Now().Before(h.BrakeUntil()) {
		m.Decide(&change.HostAbandoned{HostRef: h.Ref("")})
	}
	if forfeits := m.Tasks.Forfeits(h); forfeits != m.forfeits[h] {
		// The host's last order keeps an attempt that has since been replaced.
		m.forfeits[h] = forfeits
		m.OrderAll(h)
	}
	if h.Replicas() > 0 {
		m.replicas.DropExpired(h, "")
	}
}

// ForgetOld drops the hosts that have long been lost, and that nothing refers to.
func (m *Monitor) ForgetOld() {
	old := func(since time.Time) bool { return m.Now().Sub(since) > m.Config.KeepFor }
	var due []*host.Host
	for _, h := range m.Hosts.All() {
		// A drain outlasts any repair, since the host must not take work when it comes back.
		if !h.Forgettable() || h.Draining || !old(h.LostAt()) {
			continue
		}
		if agent := m.Agent(h); old(agent.Heard) && !agent.HasOrder() && !m.recovery.Auditing(h) {
			due = append(due, h)
		}
	}
	for _, h := range due {
		m.Decide(&change.HostForgotten{HostRef: h.Ref("")})
	}
}
