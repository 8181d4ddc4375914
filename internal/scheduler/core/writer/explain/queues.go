package explain

import (
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/scheduler/core/state/queue"
	"github.com/billet-sched/billet/pkg/activity"
)

// usage is what some tasks ask.
type usage struct {
	tasks int
	need  fleet.Amounts
}

// usages sums up tasks for each queue.
type usages map[*queue.Queue]usage

// add counts tasks in a leaf and in the queues above it.
func (u usages) add(leaf *queue.Queue, tasks int, need fleet.Amounts) {
	for q := leaf; q != nil; q = q.Parent() {
		u[q] = usage{u[q].tasks + tasks, u[q].need.Plus(need)}
	}
}

func (u usages) of(q *queue.Queue) activity.Usage {
	return activity.Usage{Tasks: u[q].tasks, Resources: u[q].need.Resources()}
}

// QueueStatuses returns every queue's status, parents first and siblings by name.
func (x *Explainer) QueueStatuses() (statuses []activity.QueueStatus) {
	x.Queues.Refresh()
	active, reserved, waiting := usages{}, usages{}, usages{}
	// Owners are charged for both their active and their reserved tasks.
	for _, q := range x.Queues.All() {
		charged := q.Charged()
		active.add(q, charged.Tasks, charged.Used)
	}
	for _, r := range x.Tasks.Reservations() {
		for _, t := range r.Tasks() {
			reserved.add(t.Queue(), 1, t.Need())
			active.add(t.Queue(), -1, t.Need().Times(-1))
		}
	}
	for c := range x.Tasks.Classes() {
		if n := c.Len() - c.Reserved(); c.Gang() == nil {
			waiting.add(c.Queue(), n, c.Demand().Need.Times(n))
		} else if n > 0 {
			waiting.add(c.Queue(), n, c.Need())
		}
	}
	for a := range x.Tasks.Arrays() {
		if t := a.Remainder(); t.Pending() && !t.AwaitsOthers() && a.Uncreated() > 0 {
			waiting.add(t.Queue(), a.Uncreated(), t.Need().Times(a.Uncreated()))
		}
	}
	lastPass := activity.ByQueue(x.LastPass())
	for _, q := range x.Queues.All()[1:] {
		status := q.Status()
		status.Active = active.of(q)
		status.Reserved = reserved.of(q)
		status.Waiting = waiting.of(q)
		status.LastPass = activity.NewTallies()
		if tallies, decided := lastPass[q.Path()]; decided {
			status.LastPass = tallies
		}
		statuses = append(statuses, status)
	}
	slices.SortFunc(statuses, func(a, b activity.QueueStatus) int {
		return slices.Compare(strings.Split(a.Path, "/"), strings.Split(b.Path, "/"))
	})
	return statuses
}
