package liveness

import (
	"slices"

	"github.com/billet-sched/billet/internal/platform/boolcmp"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/api"
)

// maxLeftovers is how many of a draining host's tasks and replicas a status names.
const maxLeftovers = 50

// Drain begins, changes or undoes a host's drain.
func (m *Monitor) Drain(d *protocol.Drain, client, trace string) error {
	if err := m.CheckOperator(client, "drain hosts"); err != nil {
		return err
	}
	h := m.Hosts.Get(d.Host)
	switch {
	case h == nil:
		return step.Refuse(protocol.CodeNotFound, "the pool has no host %q", d.Host)
	case d.Within != nil && *d.Within < 0:
		return step.Refuse(protocol.CodeInvalid, "the deadline %s is in the past: use a time from now, such as 10m", *d.Within)
	case d.Undo:
		m.quarantine.Release(h, client, trace)
		if h.Draining {
			trace = m.replicas.HostsChanged("host "+h.ID()+" is back in service", trace)
			m.Decide(&change.HostUndrained{HostRef: h.Ref(trace), Client: client})
		}
		return nil
	case !h.Draining || d.Within != nil:
		c := &change.HostDraining{HostRef: h.Ref(m.replicas.HostsChanged("host "+h.ID()+" is draining", trace)), Client: client}
		if d.Within != nil {
			c.Deadline = m.Now().Add(*d.Within)
			c.Reason = "the deadline is in " + api.Duration(*d.Within).String()
		}
		m.Decide(c)
		m.replicas.HostDraining(h)
	}
	// Only a request to empty a lost host now says that its attempts are not worth waiting for.
	if h.Lost && (d.Within == nil || *d.Within == 0) {
		m.abandon(h, "it is being drained")
	}
	return nil
}

func (m *Monitor) enforceDrain(h *host.Host) {
	if h.Tasks() == 0 && !h.Drained() {
		m.Decide(&change.HostDrained{HostRef: h.Ref("")})
	}
	if h.Tasks() == 0 || !h.DrainOverdue(m.Now()) {
		return
	}
	reason := "the drain of " + h.ID() + " reached its deadline"
	for _, t := range m.Tasks.ActiveInOrder(h) {
		if !t.Stopping() {
			m.lifecycle.Evict(t, reason)
		}
	}
	m.replicas.Evict(h, reason)
}

// DrainStatus says how far a host has emptied.
func (m *Monitor) DrainStatus(h *host.Host) api.DrainStatus {
	status := api.DrainStatus{
		Host: h.ID(), Draining: h.Draining, Deadline: task.OptionalTime(h.DrainDeadline()),
		Tasks: m.Tasks.ActiveCount(h), Replicas: h.Replicas(), Left: []api.Leftover{},
	}
	if !h.Draining {
		return status
	}
	status.Left = append(status.Left, m.replicas.Leftovers(h)...)
	for _, t := range m.Tasks.ActiveInOrder(h) {
		left := api.Leftover{Name: t.ID(), Detail: "runs to its end"}
		switch {
		case t.Stopping():
			left.Detail = "is stopping"
		case t.Unreachable():
			left.Detail = "is unreachable; if the host is dead, drain it again without a deadline to give the task up"
		}
		status.Left = append(status.Left, left)
	}
	slices.SortStableFunc(status.Left, func(a, b api.Leftover) int { return boolcmp.TrueFirst(a.Blocked, b.Blocked) })
	status.Left = status.Left[:min(len(status.Left), maxLeftovers)]
	return status
}
