package core

import (
	"fmt"
	"math"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// overrun is a limit that a request would pass. The zero value is none.
type overrun struct {
	code     activity.Code
	queue    *queue
	resource string
	// owner is set if the limit is an owner's.
	owner string
	// behind is set if the request is only over the limit together with this line's, which goes first.
	behind *line
}

// allowance is what a limit's check leaves out of the use of an owner, and of a queue and those above it.
type allowance struct{ owner, queue fleet.Amounts }

// exceeded returns the first resource in which need does not fit beside used. Reaching a limit is allowed.
func exceeded(limit api.Resources, used, need fleet.Amounts) string {
	if len(limit) == 0 {
		return ""
	}
	for name, q := range need.All() {
		if most, limited := limit[name]; limited && used.Of(name)+q > most {
			return name
		}
	}
	return ""
}

// overrun holds a request against its owner's limit, and the maximum of the leaf
// and of every ancestor. What no waiting cures comes first.
func (q *queue) overrun(owner string, need fleet.Amounts, without allowance) (found overrun) {
	if name := exceeded(q.ownerMax, fleet.Amounts{}, need); name != "" {
		return overrun{code: activity.BeyondLimit, queue: q, resource: name, owner: owner}
	}
	if t := q.owners[owner]; t != nil {
		if name := exceeded(q.ownerMax, t.used.Minus(without.owner), need); name != "" {
			found = overrun{code: activity.OwnerLimit, queue: q, resource: name, owner: owner}
		}
	}
	for ; q != nil; q = q.parent {
		if name := exceeded(q.max, fleet.Amounts{}, need); name != "" {
			return overrun{code: activity.BeyondLimit, queue: q, resource: name}
		}
		if name := exceeded(q.max, q.used.Minus(without.queue), need); name != "" && found.code == "" {
			found = overrun{code: activity.QueueMax, queue: q, resource: name}
		}
	}
	return found
}

// overrun holds a line's next turn against all limits.
func (l *line) overrun() overrun { return l.overrunWithout(allowance{}) }

func (l *line) overrunWithout(without allowance) overrun {
	q, need := l.queue, l.need()
	over := q.overrun(l.key.owner, need, without)
	if over.code == activity.BeyondLimit || over.code == activity.OwnerLimit {
		return over
	}
	if t := q.owners[l.key.owner]; t != nil && t.starvedBefore(l) {
		if name := exceeded(q.ownerMax, t.used.Minus(without.owner).Plus(t.starved.need()), need); name != "" {
			return overrun{code: activity.OwnerLimit, queue: q, resource: name, owner: l.key.owner, behind: t.starved}
		}
	}
	return over
}

// starvedBefore reports whether a line that comes before l has long waited for room under the owner's limit.
func (t *tenant) starvedBefore(l *line) bool {
	return t.starved != nil && len(t.starved.tasks) > 0 && len(l.tasks) > 0 && t.starved.compare(l) < 0
}

// beginStarving keeps room under its owner's limit for a line that has waited long, since the
// owner's smaller tasks could otherwise take it for ever. One that no host could run keeps none.
func (s *State) beginStarving(l *line) {
	l.notBefore = s.now.Add(s.cfg.ReserveAfter / 4)
	t := l.queue.tenant(l.key.owner)
	switch {
	case t.starvedBefore(l):
	case s.hostsToReserve(l.party(), anyHost) == nil:
		s.endStarving(l)
	default:
		t.starved = l
	}
}

func (s *State) endStarving(l *line) {
	if t := l.queue.owners[l.key.owner]; t != nil && t.starved == l {
		t.starved = nil
		s.readmit(l.queue, l.key.owner)
	}
}

// awaitedAbove finds a maximum under which an earlier queue waits for what l would take.
func (s *State) awaitedAbove(l *line) overrun {
	for q := l.queue.parent; q != nil; q = q.parent {
		for _, leaf := range q.stalled {
			if by := leaf.stalledBy; !leaf.hasTurn() && by.code == activity.QueueMax && by.queue == q && l.need().Of(by.resource) > 0 &&
				slices.Index(s.order, leaf) < slices.Index(s.order, l.queue) {
				return overrun{code: activity.QueueOrder, queue: q, resource: by.resource}
			}
		}
	}
	return overrun{}
}

// holdForOwner files a line by its size, negated so that a search finds those within some room.
func (s *State) holdForOwner(l *line) {
	s.withdraw(l)
	need := l.need()
	l.limited = &rangetree.Node[*line]{
		Item: l, Point: rangetree.Point{-int64(need.GPU), -int64(need.CPU), -int64(need.Memory)},
		Rank: rangetree.Rank{Major: -int64(l.key.priority), Minor: int64(l.first().serial)},
	}
	l.queue.tenant(l.key.owner).held.Insert(l.limited)
}

// readmit wakes the most urgent line that an owner's limit now allows. The next
// follows once that one has had its turn, or has gone.
func (s *State) readmit(q *queue, owner string) {
	t := q.owners[owner]
	if t == nil || t.held.Empty() {
		return
	}
	var least rangetree.Point
	for axis, name := range [...]string{api.GPU, api.CPU, api.Memory} {
		least[axis] = math.MinInt64
		if most, limited := q.ownerMax[name]; limited {
			least[axis] = min(0, int64(t.used.Of(name)-most))
		}
	}
	allowed := func(l *line) bool { return l.overrun().code != activity.OwnerLimit }
	if n := t.held.Best(&least, rangetree.AnyClass, allowed, nil); n != nil {
		s.wake(n.Item, nil)
	}
}

func (o overrun) reason(need fleet.Amounts) activity.Reason {
	who, used, most := "queue "+o.queue.path, o.queue.used, o.queue.max[o.resource]
	if o.owner != "" {
		who, used, most = o.owner+" in "+who, fleet.Amounts{}, o.queue.ownerMax[o.resource]
		if t := o.queue.owners[o.owner]; t != nil {
			used = t.used
		}
	}
	has := fmt.Sprintf("has %s of the %s that it may use", used.Of(o.resource).Text(o.resource), most.Text(o.resource))
	if o.code == activity.BeyondLimit {
		has = "may never use more than " + most.Text(o.resource)
	}
	if o.behind != nil {
		has += fmt.Sprintf(", and keeps room for %s, which has waited longer", o.behind.first().id)
	}
	return activity.Reason{
		Code: o.code, Subject: o.resource, Hosts: []string{},
		Detail: fmt.Sprintf("asks for %s %s; %s %s", o.resource, need.Of(o.resource).Text(o.resource), who, has),
	}
}
