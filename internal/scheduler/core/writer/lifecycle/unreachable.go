package lifecycle

import (
	"fmt"
	"time"

	"github.com/billet-sched/billet/internal/platform/mutation"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/api"
)

// An attempt on a lost host may well be running, so it stays active, as unreachable, until its
// wait ends. Then the task is lost or, with retries left, goes back to wait for a host. Until it
// gets one, the attempt can still be reclaimed: its host only has to come back or report on it.

// waitCheckInterval is how often a lost host's waits are worked out again, since they depend on the other hosts.
const waitCheckInterval = time.Second

// HostLost gives up the attempts on a host that has just been lost, if they are not waited for.
func (m *Manager) HostLost(h *host.Host) {
	delete(m.nextWaitCheck, h)
	m.EndWaits(h)
}

// EndWaits gives up the attempts on a lost host whose waits have ended.
func (m *Manager) EndWaits(h *host.Host) {
	now := m.Now()
	if now.Before(m.nextWaitCheck[h]) || m.Full() {
		return
	}
	m.nextWaitCheck[h] = now.Add(waitCheckInterval)
	silence := now.Sub(h.LostAt()) + m.Config.TimeoutOf(h)
	for _, t := range m.Tasks.ActiveInOrder(h) {
		if !t.Active() {
			continue
		}
		if !now.Before(m.Tasks.WaitEnds(t, m.Config.HostTimeout)) || mutation.On(mutation.SkipWaitForLostHost) {
			m.giveUp(t, "no heartbeat for "+api.Duration(silence.Round(time.Second)).String())
		}
	}
}

// GiveUpAll ends every wait for one lost host.
func (m *Manager) GiveUpAll(h *host.Host, reason string) {
	for _, t := range m.Tasks.ActiveInOrder(h) {
		if t.Active() {
			m.giveUp(t, reason)
		}
	}
}

// giveUp ends an attempt on a lost host. It uses a retry, since it may have started.
func (m *Manager) giveUp(t *task.Task, reason string) {
	h := t.Host()
	m.OrderAll(h)
	// A gang's attempt cannot be reclaimed, since the other members are stopped.
	reclaimable := h.Lost && !h.Draining && !t.Stopping() && t.Gang() == nil
	m.failOrGiveUp(t, api.Lost, change.Result{Reason: fmt.Sprintf("host %s was lost: %s", h.ID(), reason)}, reclaimable)
}

// ReclaimAll makes the attempts that were given up active again, now that their host is back.
func (m *Manager) ReclaimAll(h *host.Host) {
	for _, t := range m.Tasks.GivenUp(h) {
		m.reclaim(t)
	}
}

func (m *Manager) reclaim(t *task.Task) {
	m.Decide(&change.Reclaimed{
		TaskRef: t.RefOn(t.Host(), t.Attempts()),
		Reason:  "its host is back in touch, and no other attempt has begun",
	})
	m.OrderAll(t.Host())
}
