package core

import (
	"cmp"
	"container/heap"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/pkg/api"
)

// line is the pending tasks that ask the same, for one owner in one context and
// queue and at one priority. If its first fits nowhere, none does. The members of
// a gang have a line to themselves.
//
// A line is ready, and the next pass tries it; or blocked, and waits in its queue's
// backlog for a host to call it; or held, in a set that something else wakes. A
// follower runs no passes, so all its lines are ready when it takes over.
type line struct {
	key   lineKey
	queue *queue
	gang  *gang
	// demand is what its tasks ask. A gang makes no use of it.
	demand *placement.Demand
	tasks  taskHeap
	// slot is a ready line's index in the heap of them, ticket a blocked line's, and
	// heldIn a held line's set.
	slot   int
	ticket *placement.Ticket[*line]
	heldIn lineSet
	// limited is the place of a line that its owner's limit holds.
	limited *rangetree.Node[*line]
	// caller is the host that made the line ready. It looks further once the line
	// has had its turn.
	caller *host
	reserving
	review
}

type lineKey struct {
	shape, context, owner, queue string
	priority                     int
	timeout                      api.Duration
	gang                         *gang
}

type lineSet map[*line]struct{}

func (l *line) first() *task { return l.tasks[0] }

// party returns the tasks that the line's next turn is for.
func (l *line) party() []*task {
	if l.gang != nil {
		return l.gang.pending()
	}
	return l.tasks[:1:1]
}

// need returns what that turn would add to the queue's use. A reservation is counted already.
func (l *line) need() (sum fleet.Amounts) {
	for _, t := range l.party() {
		if t.reservation == nil {
			sum = sum.Plus(t.need())
		}
	}
	return sum
}

// compare puts higher priority first, then earlier arrival.
func (l *line) compare(m *line) int {
	return cmp.Or(cmp.Compare(m.key.priority, l.key.priority), cmp.Compare(l.first().serial, m.first().serial))
}

// waiting is the work that has no host yet.
type waiting struct {
	lines map[lineKey]*line
	// opened lists hosts that may have room for a blocked line, and called the lines
	// that they have made ready in this pass.
	opened []*host
	called []*line
	// summoned lists the gangs whose reserved hosts have new room.
	summoned []*line
	// These hold the lines that ask for more than a limit ever allows, and the gangs that lack a member.
	oversized, gathering lineSet
	// avoiding has the tasks that wait for a host that they have not failed on.
	avoiding map[*task]struct{}
}

func newWaiting() waiting {
	return waiting{lines: map[lineKey]*line{}, oversized: lineSet{}, gathering: lineSet{}, avoiding: map[*task]struct{}{}}
}

// gangKey returns the key of a gang member's line. That of another task's also has its shape and timeout.
func (t *task) gangKey() lineKey {
	return lineKey{context: t.context, owner: t.owner, queue: t.queue.path, priority: t.spec.Priority, gang: t.gang}
}

func (s *State) enqueue(t *task) {
	demand, shape := s.shaped(t)
	key := t.gangKey()
	if t.gang == nil {
		key.shape, key.timeout = shape, t.spec.Timeout
	}
	l, known := s.lines[key]
	if !known {
		l = &line{key: key, queue: t.queue, gang: t.gang, demand: new(*demand)}
		l.demand.Task = t.id
		s.lines[key] = l
	}
	t.line, t.pendingSince = l, s.now
	if heap.Push(&l.tasks, t); len(t.failedOn) > 0 {
		s.avoiding[t] = struct{}{}
	}
	switch {
	case !known:
		heap.Push(&l.queue.ready, l)
	case t == l.first() || l.gang != nil:
		s.reorder(l)
	}
}

func (s *State) dequeue(t *task) {
	l := t.line
	if s.unreserveTask(t); l.queue.stalledOn == l {
		l.queue.stalledBy.queue.unstall()
	}
	if l.diagnosis != nil && !t.pendingSince.Equal(s.now) {
		t.waited = new(l.diagnosis.Reasons)
	}
	t.line = nil
	delete(s.avoiding, t)
	if len(l.tasks) > 1 {
		wasFirst := t == l.first()
		if heap.Remove(&l.tasks, int(t.slot)); wasFirst || l.gang != nil {
			s.reorder(l)
		}
		return
	}
	s.withdraw(l)
	l.tasks = nil
	s.recall(l)
	delete(s.lines, l.key)
	s.readmit(l.queue, l.key.owner)
}

// reorder takes note of a line's new first task, or of a change to a gang.
func (s *State) reorder(l *line) {
	switch {
	case l.ticket != nil && l.gang == nil:
		s.block(l)
	case l.ticket != nil || l.heldIn != nil || l.limited != nil:
		s.wake(l, nil)
	default:
		heap.Fix(&l.queue.ready, l.slot)
		l.queue.stalledOn = nil
	}
}

// withdraw takes a line out of wherever it waits.
func (s *State) withdraw(l *line) {
	switch {
	case l.ticket != nil:
		l.queue.backlog.Remove(l.ticket)
	case l.heldIn != nil:
		delete(l.heldIn, l)
	case l.limited != nil:
		l.queue.owners[l.key.owner].held.Remove(l.limited)
	default:
		heap.Remove(&l.queue.ready, l.slot)
	}
	l.ticket, l.heldIn, l.limited = nil, nil, nil
}

func (s *State) block(l *line) {
	s.withdraw(l)
	l.ticket = l.queue.backlog.Add(l, l.demand, l.key.priority, l.first().serial)
}

func (s *State) hold(l *line, in lineSet) {
	s.withdraw(l)
	l.heldIn, in[l] = in, struct{}{}
}

func (s *State) wake(l *line, caller *host) {
	s.withdraw(l)
	heap.Push(&l.queue.ready, l)
	if caller != nil {
		l.caller, s.called = caller, append(s.called, l)
	}
}

func (s *State) wakeSet(set lineSet) {
	for l := range set {
		s.wake(l, nil)
	}
}

// wakeAll has the next pass try every blocked line.
func (s *State) wakeAll() {
	for _, l := range s.lines {
		if l.ticket != nil {
			s.wake(l, nil)
		}
	}
}

// refile moves a waiting task to the line for what it asks now.
func (s *State) refile(t *task) {
	since := t.pendingSince
	s.dequeue(t)
	s.enqueue(t)
	t.pendingSince = since
}

// recall sends the host that called a line back to look for another.
func (s *State) recall(l *line) {
	if l.caller != nil {
		s.open(l.caller)
		l.caller = nil
	}
}

func (s *State) recallAll() {
	for len(s.called) > 0 {
		s.recall(pop(&s.called))
	}
}

func (s *State) open(h *host) {
	if !h.opened {
		h.opened, s.opened = true, append(s.opened, h)
	}
}

type taskHeap []*task

func (q taskHeap) Len() int           { return len(q) }
func (q taskHeap) Less(i, j int) bool { return q[i].serial < q[j].serial }
func (q taskHeap) Swap(i, j int)      { q[i], q[j] = q[j], q[i]; q[i].slot, q[j].slot = int32(i), int32(j) }
func (q *taskHeap) Push(x any)        { x.(*task).slot = int32(len(*q)); *q = append(*q, x.(*task)) }
func (q *taskHeap) Pop() any          { return pop((*[]*task)(q)) }

type lineHeap []*line

func (q lineHeap) Len() int           { return len(q) }
func (q lineHeap) Less(i, j int) bool { return q[i].compare(q[j]) < 0 }
func (q lineHeap) Swap(i, j int)      { q[i], q[j] = q[j], q[i]; q[i].slot, q[j].slot = i, j }
func (q *lineHeap) Push(x any)        { x.(*line).slot = len(*q); *q = append(*q, x.(*line)) }
func (q *lineHeap) Pop() any          { return pop((*[]*line)(q)) }

func pop[T any](list *[]*T) *T {
	n := len(*list) - 1
	last := (*list)[n]
	(*list)[n], *list = nil, (*list)[:n]
	return last
}
