package core

import (
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Queues returns every queue's status, parents first and siblings by name.
func (s *State) Queues() []activity.QueueStatus {
	s.resize()
	type usage struct {
		tasks int
		need  fleet.Amounts
	}
	const active, reserved, waiting = 0, 1, 2
	sums := map[*queue]*[3]usage{}
	for _, q := range s.queues {
		sums[q] = new([3]usage)
	}
	add := func(leaf *queue, kind, tasks int, need fleet.Amounts) {
		for q := leaf; q.parent != nil; q = q.parent {
			u := &sums[q][kind]
			u.tasks, u.need = u.tasks+tasks, u.need.Plus(need)
		}
	}
	// Owners are charged for both their active and their reserved tasks.
	for _, q := range s.queues {
		for _, owner := range q.owners {
			add(q, active, owner.tasks, owner.used)
		}
	}
	for _, h := range s.reservedHosts {
		for _, t := range h.reservers {
			add(t.queue, reserved, 1, t.need())
			add(t.queue, active, -1, t.need().Times(-1))
		}
	}
	for _, l := range s.lines {
		if n := len(l.tasks) - l.reserved; l.gang == nil {
			add(l.queue, waiting, n, l.demand.Need.Times(n))
		} else if n > 0 {
			add(l.queue, waiting, n, l.need())
		}
	}
	for _, a := range s.arrays {
		if t := a.rest; t.state == api.Pending && t.blockers == 0 && a.uncreated() > 0 {
			add(t.queue, waiting, a.uncreated(), t.need().Times(a.uncreated()))
		}
	}
	tallies := activity.ByQueue(s.lastPass)
	var list []activity.QueueStatus
	for path, q := range s.queues {
		status := activity.QueueStatus{
			Path: path, Leaf: q.leaf(), Stopped: q.spec.Stopped, Guarantee: q.guarantee.Resources(), Max: q.max, OwnerMax: q.ownerMax,
			LastPass: activity.NewTallies(),
		}
		if sum, any := tallies[path]; any {
			status.LastPass = sum
		}
		if q.guaranteed() {
			status.Share = new(q.share)
		}
		for kind, u := range []*activity.Usage{active: &status.Active, reserved: &status.Reserved, waiting: &status.Waiting} {
			*u = activity.Usage{Tasks: sums[q][kind].tasks, Resources: sums[q][kind].need.Resources()}
		}
		list = append(list, status)
	}
	slices.SortFunc(list, func(a, b activity.QueueStatus) int {
		return slices.Compare(strings.Split(a.Path, "/"), strings.Split(b.Path, "/"))
	})
	return list
}
