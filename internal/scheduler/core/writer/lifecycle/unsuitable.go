package lifecycle

import (
	"slices"

	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
)

// maxUnsuitable is how many hosts in a row may turn out to be unable to run a task.
const maxUnsuitable = 64

// tryElsewhere has a task that its host could not start wait for another, without using a retry.
// It reports false if no other host could take the task.
func (m *Manager) tryElsewhere(t *task.Task, result change.Result) bool {
	var avoid []string
	// The hosts on which it ran and failed are open to it again, since they may be the only ones that can run it.
	if t.FollowsRefusal() {
		avoid = slices.Clone(t.FailedOn())
	}
	avoid = append(avoid, t.Host().ID())
	fits := len(avoid) < maxUnsuitable && m.Index.FitsElsewhere(m.Tasks.DemandAvoiding(t, avoid))
	if g := t.Gang(); fits && g != nil {
		fits = m.Index.ArrangeIdle(m.Tasks.DemandsAvoiding(g.Members(), avoid)).Choices != nil
	}
	if fits {
		m.retry(t, &change.Retrying{Result: result, Free: true, Avoid: avoid})
	}
	return fits
}
