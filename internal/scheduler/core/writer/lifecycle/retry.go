package lifecycle

import (
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/platform/mutation"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	// The pause before a retry doubles from the task's retry_delay up to maxRetryDelay.
	defaultRetryDelay = time.Second
	maxRetryDelay     = time.Minute
	// maxAvoided is how many of its latest failures a task remembers.
	maxAvoided = 8
)

// retry completes and decides a change that has a task wait for another attempt.
func (m *Manager) retry(t *task.Task, c *change.Retrying) {
	c.TaskRef = t.Ref()
	if t.Gang() != nil {
		c.Avoid = m.gangAvoids(t, c)
	}
	m.Decide(c)
	m.NoteWaiting(t)
	if t.Gang() != nil {
		m.RestartGang(t)
	}
}

// retryDelay returns the pause after the attempt that is about to use a retry.
func retryDelay(t *task.Task) time.Duration {
	delay := defaultRetryDelay
	if given := t.Spec().RetryDelay; given != nil {
		delay = time.Duration(*given)
	}
	limit := max(delay, maxRetryDelay)
	for n := 0; n < t.RetriesUsed() && 0 < delay && delay < limit; n++ {
		delay *= 2
	}
	return min(delay, limit)
}

// EndDelays lets the tasks whose pauses are over wait for a host.
func (m *Manager) EndDelays() {
	for t := m.Tasks.NextDelayed(); t != nil && !m.Full(); t = m.Tasks.NextDelayed() {
		if m.Now().Before(t.RetryAt()) && !mutation.On(mutation.SkipRetryPause) {
			return
		}
		m.Decide(&change.RetryDue{TaskRef: t.Ref()})
		m.NoteWaiting(t)
	}
}

// hostsToAvoid adds the host of a failed attempt to those that a task stays off. Once
// that leaves no other host, the earliest failures are forgiven. A host that was lost
// or drained is not to blame.
func (m *Manager) hostsToAvoid(t *task.Task, outcome api.TaskState) []string {
	hosts := t.FailedOn()
	if outcome == api.Failed {
		latest := hosts[max(0, len(hosts)+1-maxAvoided):]
		hosts = append(slices.Clone(latest), t.Host().ID())
	}
	for len(hosts) > 0 && !m.Index.FitsElsewhere(m.Tasks.DemandAvoiding(t, hosts)) {
		hosts = hosts[1:]
	}
	return hosts
}

// Forgive opens those hosts again to the tasks that have waited long for another, and returns those tasks.
func (m *Manager) Forgive() []*task.Task {
	var due []*task.Task
	for t := range m.Tasks.Avoiding() {
		if m.Now().Sub(t.PendingSince()) >= m.Config.ReserveAfter {
			due = append(due, t)
		}
	}
	slices.SortFunc(due, task.BySerial)
	for _, t := range due {
		m.Decide(&change.Forgiven{TaskRef: t.Ref()})
	}
	return due
}
