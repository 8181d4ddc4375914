package pass

import (
	"container/heap"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/queue"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
)

// class is a class of waiting tasks, with its place in the scheduling queue.
//
// It is ready, and the next pass tries it; or blocked, and indexed by its request, as hosts are
// by their free room, until a host that fits it gains room; or held, until something else wakes it.
type class struct {
	*task.Class
	queue *queueState

	// slot is a ready class's index in its leaf's heap, and ticket a blocked class's entry in the leaf's index.
	slot   int
	ticket *placement.BacklogEntry[*class]
	// A held class is in the set heldIn, or has the entry heldForOwner among those that its owner's limit holds.
	heldIn       classSet
	heldForOwner *rangetree.Node[*class]
	// waker is the host that made the class ready. It is offered again once the class has been tried.
	waker *host.Host

	// served is when the class last placed a task.
	served time.Time
	// wantsReservation means that it is due one, and waits for room under its queue's maximum.
	wantsReservation bool
	// notBefore follows a search for hosts to reserve that failed, as failures in a row have.
	notBefore time.Time
	failures  int
	// switches counts the reservations that it gave up.
	switches int
}

type classSet map[*class]struct{}

func (c *class) compare(other *class) int { return c.Compare(other.Class) }

func (c *class) ready() bool { return c.ticket == nil && c.heldIn == nil && c.heldForOwner == nil }

// queueState is the scheduling queue's part in one queue of the tree.
type queueState struct {
	*queue.Queue
	// stalledLeaves lists those that wait for room under this queue's maximum.
	stalledLeaves []*queueState

	// The rest is a leaf's.
	ready        classHeap
	blocked      *placement.Backlog[*class]
	blockedGangs *placement.Backlog[*gangGroup]
	// While its most urgent ready class is stalledOn, the leaf places nothing.
	stalledOn *class
	stalledBy overrun
	owners    map[string]*ownerState
}

func (p *Scheduler) queueOf(q *queue.Queue) *queueState { return p.queues[q.ID()] }

// QueuesReplaced follows a change of the settings, during which no task is in a class.
func (p *Scheduler) QueuesReplaced() {
	p.queues = nil
	for _, q := range p.Queues.All() {
		added := &queueState{Queue: q}
		if q.IsLeaf() {
			added.blocked = placement.NewBacklog[*class](p.Index)
			added.blockedGangs = placement.NewBacklog[*gangGroup](p.Index)
			added.owners = map[string]*ownerState{}
		}
		p.queues = append(p.queues, added)
	}
	p.gangs = newParkedGangs()
}

// ClassAdded makes a new class ready.
func (p *Scheduler) ClassAdded(added *task.Class) {
	c := &class{Class: added, queue: p.queueOf(added.Queue())}
	p.classes[added] = c
	heap.Push(&c.queue.ready, c)
}

// ClassChanged files a class under its new first task. A gang that has changed is worth another try.
func (p *Scheduler) ClassChanged(changed *task.Class) {
	switch c := p.classes[changed]; {
	case c.ready():
		heap.Fix(&c.queue.ready, c.slot)
		c.queue.stalledOn = nil
	case c.ticket != nil:
		p.block(c)
	default:
		p.wake(c)
	}
}

// TaskLeavingClass ends a stall that was for the task's class.
func (p *Scheduler) TaskLeavingClass(t *task.Task) {
	if q := p.queueOf(t.Queue()); q.stalledOn != nil && q.stalledOn.Class == t.Class() {
		p.queueOf(q.stalledBy.Queue).unstall()
	}
}

// ClassRemoved takes an empty class out of the scheduling queue.
func (p *Scheduler) ClassRemoved(removed *task.Class) {
	c := p.classes[removed]
	delete(p.classes, removed)
	c.withdraw()
	p.reopenWaker(c)
	p.wakeForOwner(c.queue, c.Owner())
}

// HostOpened has the next pass offer a host.
func (p *Scheduler) HostOpened(h *host.Host) {
	if !p.isOpened[h] {
		p.isOpened[h] = true
		p.opened = append(p.opened, h)
	}
}

// HostMoved has the next pass try every blocked class, since the cluster that a host leaves may fall below its threshold.
func (p *Scheduler) HostMoved() {
	for _, c := range p.classes {
		if c.ticket != nil {
			p.wake(c)
		}
	}
}

// ForgetHost drops what is kept about a host.
func (p *Scheduler) ForgetHost(h *host.Host) {
	p.opened = slices.DeleteFunc(p.opened, func(other *host.Host) bool { return other == h })
	delete(p.isOpened, h)
	delete(p.watches, h)
}

// withdraw takes a class out of wherever it waits.
func (c *class) withdraw() {
	switch {
	case c.ticket != nil:
		c.queue.blocked.Remove(c.ticket)
		c.ticket = nil
	case c.heldIn != nil:
		delete(c.heldIn, c)
		c.heldIn = nil
	case c.heldForOwner != nil:
		c.queue.owners[c.Owner()].held.Remove(c.heldForOwner)
		c.heldForOwner = nil
	default:
		heap.Remove(&c.queue.ready, c.slot)
	}
}

// block is for a class that is no gang's. A gang is parked instead.
func (p *Scheduler) block(c *class) {
	c.withdraw()
	c.ticket = c.queue.blocked.Add(c, c.Demand(), c.Priority(), c.First().Serial())
}

func (p *Scheduler) hold(c *class, in classSet) {
	c.withdraw()
	c.heldIn = in
	in[c] = struct{}{}
}

func (p *Scheduler) wake(c *class) {
	c.withdraw()
	heap.Push(&c.queue.ready, c)
}

func (p *Scheduler) wakeBy(c *class, h *host.Host) {
	p.wake(c)
	c.waker = h
	p.woken = append(p.woken, c)
}

func (p *Scheduler) wakeAll(set classSet) {
	for c := range set {
		p.wake(c)
	}
}

// reopenWaker has the host that woke a class look for another.
func (p *Scheduler) reopenWaker(c *class) {
	if c.waker != nil {
		p.HostOpened(c.waker)
		c.waker = nil
	}
}

func (p *Scheduler) reopenWakers() {
	for len(p.woken) > 0 {
		p.reopenWaker(pop(&p.woken))
	}
}

// classHeap has the most urgent class on top.
type classHeap []*class

func (q classHeap) Len() int           { return len(q) }
func (q classHeap) Less(i, j int) bool { return q[i].compare(q[j]) < 0 }
func (q *classHeap) Pop() any          { return pop((*[]*class)(q)) }

func (q classHeap) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].slot, q[j].slot = i, j
}

func (q *classHeap) Push(x any) {
	c := x.(*class)
	c.slot = len(*q)
	*q = append(*q, c)
}

func pop[T any](stack *[]*T) *T {
	n := len(*stack) - 1
	last := (*stack)[n]
	(*stack)[n] = nil
	*stack = (*stack)[:n]
	return last
}
