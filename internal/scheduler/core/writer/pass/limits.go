package pass

import (
	"fmt"
	"math"
	"slices"

	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/internal/scheduler/core/state/queue"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// overrun is a limit that a class's next unit would pass. The zero value is none.
type overrun struct {
	queue.Overrun
	// behind is set if the unit is only over the limit together with this class's, which goes first.
	behind *class
}

// ownerState is one owner's waiting classes in a leaf.
type ownerState struct {
	// held has the classes that the owner's limit keeps waiting.
	held rangetree.Tree[*class]
	// starved, unless nil, has long waited for room under the limit. The classes behind it leave that room alone.
	starved *class
}

func (q *queueState) owner(name string) *ownerState {
	if q.owners[name] == nil {
		q.owners[name] = new(ownerState)
	}
	return q.owners[name]
}

// starvedBefore reports whether a class that comes before c is starved.
func (o *ownerState) starvedBefore(c *class) bool {
	return o != nil && o.starved != nil && o.starved.Len() > 0 && c.Len() > 0 && o.starved.compare(c) < 0
}

func (c *class) overrun() overrun { return c.overrunWithout(queue.Discount{}) }

func (c *class) overrunWithout(without queue.Discount) overrun {
	q, need := c.queue, c.Need()
	over := overrun{Overrun: q.Overrun(c.Owner(), need, without)}
	if over.Code == activity.BeyondLimit || over.Code == activity.OwnerLimit {
		return over
	}
	if o := q.owners[c.Owner()]; o.starvedBefore(c) {
		if together := q.OwnerOverrun(c.Owner(), o.starved.Need().Minus(without.Owner), need); together.Code != "" {
			return overrun{Overrun: together, behind: o.starved}
		}
	}
	return over
}

// beginStarving keeps room under its owner's limit for a class that has waited long, since the
// owner's smaller tasks could otherwise take it for ever. One that no host could run keeps none.
func (p *Scheduler) beginStarving(c *class) {
	c.notBefore = p.Now().Add(p.Config.ReserveAfter / 4)
	o := c.queue.owner(c.Owner())
	switch {
	case o.starvedBefore(c):
	case p.hostsToReserve(c.Unit(), anyHost) == nil:
		p.endStarving(c)
	default:
		o.starved = c
	}
}

func (p *Scheduler) endStarving(c *class) {
	if o := c.queue.owners[c.Owner()]; o != nil && o.starved == c {
		o.starved = nil
		p.wakeForOwner(c.queue, c.Owner())
	}
}

// holdForOwner files a class by its size, negated so that a search finds those within some room.
func (p *Scheduler) holdForOwner(c *class) {
	c.withdraw()
	need := c.Need()
	c.heldForOwner = &rangetree.Node[*class]{
		Item:  c,
		Point: rangetree.Point{-int64(need.GPU), -int64(need.CPU), -int64(need.Memory)},
		Rank:  rangetree.Rank{Major: -int64(c.Priority()), Minor: int64(c.First().Serial())},
	}
	c.queue.owner(c.Owner()).held.Insert(c.heldForOwner)
}

// wakeForOwner wakes the most urgent class that an owner's limit now allows. The next
// follows once that one has been tried, or has gone.
func (p *Scheduler) wakeForOwner(q *queueState, owner string) {
	o := q.owners[owner]
	if o == nil || o.held.Empty() {
		return
	}
	used := q.Owner(owner).Used
	var least rangetree.Point
	for axis, name := range [...]string{api.GPU, api.CPU, api.Memory} {
		least[axis] = math.MinInt64
		if most, limited := q.OwnerMax()[name]; limited {
			least[axis] = min(0, int64(used.Of(name)-most))
		}
	}
	allowed := func(c *class) bool { return c.overrun().Code != activity.OwnerLimit }
	if n := o.held.Best(&least, rangetree.AnyClass, allowed, nil); n != nil {
		p.wake(n.Item)
	}
}

// Refunded wakes what waited for room under the limits that an owner's task counted against.
func (p *Scheduler) Refunded(leaf *queue.Queue, owner string) {
	q := p.queueOf(leaf)
	p.wakeForOwner(q, owner)
	if o := q.owners[owner]; o != nil && o.held.Empty() && leaf.Owner(owner).Tasks == 0 {
		delete(q.owners, owner)
	}
	for above := leaf; above != nil; above = above.Parent() {
		p.queueOf(above).unstall()
	}
}

// QueuesResized gives the classes that limits held another try.
func (p *Scheduler) QueuesResized() {
	for _, q := range p.queues {
		q.stalledLeaves = nil
		q.stalledOn = nil
		for owner := range q.owners {
			p.wakeForOwner(q, owner)
		}
	}
	p.wakeAll(p.oversized)
}

// stall has a leaf place nothing until there is room for its most urgent class under some queue's maximum.
func (p *Scheduler) stall(c *class, over overrun) {
	c.queue.stalledOn = c
	c.queue.stalledBy = over
	limiting := p.queueOf(over.Queue)
	limiting.stalledLeaves = append(limiting.stalledLeaves, c.queue)
	p.reopenWakers()
}

func (q *queueState) stalled() bool { return len(q.ready) > 0 && q.ready[0] == q.stalledOn }

// unstall ends the stalls that this queue's maximum has caused.
func (q *queueState) unstall() {
	for _, leaf := range q.stalledLeaves {
		leaf.stalledOn = nil
	}
	q.stalledLeaves = nil
}

// awaitedByEarlierQueue finds a maximum under which a leaf that is served earlier waits for what c would take.
func (p *Scheduler) awaitedByEarlierQueue(c *class) overrun {
	for q := c.queue.Parent(); q != nil; q = q.Parent() {
		for _, leaf := range p.queueOf(q).stalledLeaves {
			by := leaf.stalledBy
			if !leaf.stalled() || by.Code != activity.QueueMax || by.Queue != q || c.Need().Of(by.Resource) <= 0 {
				continue
			}
			if served := p.Queues.Leaves(); slices.Index(served, leaf.Queue) < slices.Index(served, c.queue.Queue) {
				return overrun{Overrun: queue.Overrun{Code: activity.QueueOrder, Queue: q, Resource: by.Resource}}
			}
		}
	}
	return overrun{}
}

// Stalled reports whether a leaf places nothing, because its most urgent class waits for room under a maximum.
func (p *Scheduler) Stalled(leaf *queue.Queue) bool { return p.queueOf(leaf).stalled() }

// Limit returns what in its queue holds a class back. The code is empty if nothing does.
func (p *Scheduler) Limit(of *task.Class) activity.Reason {
	c := p.classes[of]
	if over := c.overrun(); over.Code != "" {
		reason := over.Reason(c.Need())
		if over.behind != nil {
			reason.Detail += fmt.Sprintf(", and keeps room for %s, which has waited longer", over.behind.First().ID())
		}
		return reason
	}
	q := c.queue
	reason := activity.Reason{Code: activity.QueueOrder, Hosts: []string{}}
	switch by := q.stalledBy; {
	case !p.Stalled(q.Queue):
		return activity.Reason{}
	case by.Code == activity.QueueOrder:
		reason.Subject = by.Resource
		reason.Detail = fmt.Sprintf("a queue that comes before %s waits for %s under the maximum of queue %s",
			q.Path(), by.Resource, by.Queue.Path())
	case q.stalledOn.compare(c) < 0:
		reason.Detail = fmt.Sprintf("it is behind %s, which waits for room under the maximum of queue %s or one above it",
			q.stalledOn.First().ID(), q.Path())
	default:
		return activity.Reason{}
	}
	return reason
}
