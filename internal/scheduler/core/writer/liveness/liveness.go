// Package liveness decides which hosts are in the pool: it takes their heartbeats, declares
// them lost when they fall silent, drains them, and at last forgets them.
package liveness

import (
	"fmt"
	"reflect"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/api"
)

// declinePause keeps a host and the writer from passing one task to and fro.
const declinePause = time.Second

// Lifecycle deals with the tasks on a host that is lost or drained.
type Lifecycle interface {
	HostLost(*host.Host)
	EndWaits(*host.Host)
	GiveUpAll(h *host.Host, reason string)
	ReclaimAll(*host.Host)
	Evict(t *task.Task, reason string)
}

// Replicas deals with the replicas on a host that has changed.
type Replicas interface {
	HostsChanged(cause, trace string) string
	ReconcileHost(h *host.Host, trace string)
	OverdueChanged(*host.Host)
	HostLost(h *host.Host, trace string)
	DropExpired(h *host.Host, trace string)
	RenewLeaders(h *host.Host, reason string)
	HostDraining(*host.Host)
	Evict(h *host.Host, reason string)
	Leftovers(*host.Host) []api.Leftover
}

// Quarantine suspends hosts, and releases them.
type Quarantine interface {
	HostReturned(*host.Host)
	Release(h *host.Host, client, trace string)
}

// Recovery checks each heartbeat for history that the store has lost.
type Recovery interface {
	Resyncing() bool
	Probed(sent time.Time, gap time.Duration)
	ShowsLostHistory(h *host.Host, beat *protocol.Heartbeat) bool
	Audit(h *host.Host, beat *protocol.Heartbeat, arrived time.Time)
	Accept(h *host.Host, beat *protocol.Heartbeat, newAgent bool) bool
	Unheard(*host.Host) bool
	Auditing(*host.Host) bool
}

// Monitor watches the hosts.
type Monitor struct {
	*step.Step
	lifecycle  Lifecycle
	replicas   Replicas
	quarantine Quarantine
	recovery   Recovery

	// probed is when the last probe that came back was sent. watchingSince is the
	// start of the unbroken run of such probes. No host is blamed for silence before it.
	probed, watchingSince time.Time
	// forfeits is what Tasks.Forfeits was when a lost host was last sent a full order for it.
	forfeits map[*host.Host]int
}

// New returns a monitor that has heard from no host.
func New(s *step.Step, lifecycle Lifecycle, replicas Replicas, quarantine Quarantine, recovery Recovery) *Monitor {
	return &Monitor{Step: s, lifecycle: lifecycle, replicas: replicas, quarantine: quarantine, recovery: recovery, forfeits: map[*host.Host]int{}}
}

// ForgetHost drops what is kept about a host.
func (m *Monitor) ForgetHost(h *host.Host) { delete(m.forfeits, h) }

// Heartbeat takes note of a valid heartbeat.
func (m *Monitor) Heartbeat(beat *protocol.Heartbeat) {
	h := m.Hosts.Get(beat.Host.ID)
	lostHistory := m.recovery.ShowsLostHistory(h, beat)
	newAgent := h == nil || h.Instance() != beat.Instance
	if newAgent && h != nil && !m.releaseName(h, lostHistory) {
		m.refuseDuplicate(beat)
		return
	}
	if newAgent || !reflect.DeepEqual(h.Spec(), &beat.Host) {
		h = m.describe(beat)
	}
	agent := m.Agent(h)
	if agent.Overdue() {
		m.replicas.OverdueChanged(h)
	}
	if lostHistory {
		m.recovery.Audit(h, beat, m.arrival())
		return
	}
	agent.Heard = m.arrival()
	if !m.recovery.Accept(h, beat, newAgent) {
		return
	}
	inStep := beat.Token.Incarnation == m.Token().Incarnation && beat.Number == h.OrderNumber()
	// A lost host must first stop whatever the pool no longer has on it.
	clean := h.Lost && (newAgent || inStep) && beat.Running <= m.Tasks.ActiveCount(h)+len(m.Tasks.GivenUp(h))
	m.lifecycle.ReclaimAll(h)
	if h.Lost && !beat.Leaving && (h.Braked() || clean) {
		m.MarkUp(h)
	}
	if !h.Lost {
		m.noteCondition(h, beat)
		m.noteTerm(h, beat.Term)
	}
	if h.Left() && len(beat.Host.Serves) > 0 && !m.mayLead(h) {
		m.lose(h, &change.HostLost{Reason: "its program left", Blameless: true})
	}
	behind := !inStep || beat.Interval != m.Config.BeatInterval()
	if beat.Resync || behind && m.Now().Sub(agent.Ordered) >= step.OrderTransit {
		m.OrderAll(h)
	}
}

func (m *Monitor) describe(beat *protocol.Heartbeat) *host.Host {
	m.Decide(&change.HostDescribed{HostRef: change.HostRef{Host: beat.Host.ID}, Spec: &beat.Host, Instance: beat.Instance})
	h := m.Hosts.Get(beat.Host.ID)
	if !h.Lost {
		m.replicas.HostsChanged("host "+h.ID()+" has a new description", "")
	}
	return h
}

func (m *Monitor) mayLead(h *host.Host) bool { return m.Services.AnyOn(h, (*service.Replica).MayLead) }

// releaseName reports whether a new agent may have a host's name, and ends the old one's work if so.
func (m *Monitor) releaseName(h *host.Host, lostHistory bool) bool {
	const reason = "a new agent took its name"
	switch {
	case h.Lost:
	case lostHistory && m.recovery.Resyncing() && m.recovery.Unheard(h):
		m.lose(h, &change.HostLost{Reason: reason + " before the store went back in time", Blameless: true})
	case !h.Left() || m.Tasks.ActiveCount(h) > 0 || m.mayLead(h):
		return false
	default:
		m.lose(h, &change.HostLost{Reason: reason, Blameless: true})
	}
	m.abandon(h, reason)
	return true
}

func (m *Monitor) refuseDuplicate(beat *protocol.Heartbeat) {
	m.Notify(beat.Host.ID, beat.Instance, protocol.Order{
		Refusal: fmt.Sprintf("an agent with another data directory is host %s already: choose another --id, "+
			"or wait until that one has been silent for %s", beat.Host.ID, m.Config.HostTimeout),
	})
}

// MarkUp has a lost host take work again.
func (m *Monitor) MarkUp(h *host.Host) {
	m.Decide(&change.HostUp{HostRef: h.Ref(m.replicas.HostsChanged("host "+h.ID()+" is up", ""))})
	m.OrderAll(h)
	m.replicas.ReconcileHost(h, "")
	m.quarantine.HostReturned(h)
}

// noteCondition commits a measurement only when it crosses the host's threshold.
func (m *Monitor) noteCondition(h *host.Host, beat *protocol.Heartbeat) {
	sinceDecline := m.Now().Sub(h.DeclinedAt())
	short := step.Bounded(beat.ShortOf)
	paused := beat.Leaving || short != "" || h.Paused && sinceDecline >= 0 && sinceDecline < declinePause
	crossed := beat.Memory.Overloaded(h.MemoryThreshold()) != h.Measured.Overloaded(h.MemoryThreshold())
	hadLeft := h.Left()
	if crossed || paused != h.Paused || short != h.ShortOf || beat.Leaving != hadLeft || beat.Interval != h.Interval() {
		m.Decide(&change.HostCondition{
			HostRef: h.Ref(""), Memory: beat.Memory, Paused: paused, Short: short, Left: beat.Leaving, Interval: beat.Interval,
		})
	}
	switch {
	case h.Left() && !hadLeft:
		m.replicas.ReconcileHost(h, "")
	case hadLeft && !h.Left():
		m.replicas.ReconcileHost(h, m.replicas.HostsChanged("the agent of host "+h.ID()+" is back", ""))
	}
}

// noteTerm commits a host's lease if it is new. Its leaders have then stepped down in between, and take their roles anew.
func (m *Monitor) noteTerm(h *host.Host, term string) {
	if term == h.Term() {
		return
	}
	m.Decide(&change.HostTerm{HostRef: h.Ref(""), Term: term})
	m.OrderAll(h)
	if h.CanLead() {
		m.replicas.RenewLeaders(h, "its host was out of touch, and is back")
	}
}
