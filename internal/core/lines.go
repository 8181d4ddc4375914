package core

import (
	"cmp"
	"container/heap"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/selection"
)

// line is the pending tasks that ask the same, in one context and at one
// priority. If its first fits nowhere, none does.
//
// A line is either ready, and the next pass tries it, or blocked, and waits in
// the backlog for a host to call it. A follower runs no passes, so all its lines
// are ready when it takes over.
type line struct {
	key    lineKey
	demand *selection.Demand
	tasks  taskHeap
	// slot is a ready line's index in the heap of them, and ticket a blocked line's.
	slot   int
	ticket *selection.Ticket[*line]
	// caller is the host that made the line ready. It looks further once the line
	// has had its turn.
	caller *host
	reserving
	review
}

type lineKey struct {
	shape, context string
	priority       int
}

func (l *line) first() *task { return l.tasks[0] }

// compare puts higher priority first, then earlier arrival.
func (l *line) compare(m *line) int {
	return cmp.Or(cmp.Compare(m.key.priority, l.key.priority), cmp.Compare(l.first().serial, m.first().serial))
}

// waiting is the work that has no host yet.
type waiting struct {
	lines   map[lineKey]*line
	ready   lineHeap
	backlog *selection.Backlog[*line]
	// opened lists hosts that may have room for a blocked line.
	opened []*host
	// holding has the lines whose tasks need an empty host.
	holding      map[*line]struct{}
	reservations int
	// avoiding has the tasks that wait for a host that they have not failed on.
	avoiding map[*task]struct{}
}

func newWaiting(index *selection.Index) waiting {
	return waiting{lines: map[lineKey]*line{}, backlog: selection.NewBacklog[*line](index), holding: map[*line]struct{}{}, avoiding: map[*task]struct{}{}}
}

func (s *State) enqueue(t *task) {
	demand := s.demand(t)
	key := lineKey{demand.Shape(), t.context, t.spec.Priority}
	l, known := s.lines[key]
	if !known {
		l = &line{key: key, demand: demand}
		s.lines[key] = l
	}
	t.line, t.pendingSince = l, s.now
	if heap.Push(&l.tasks, t); len(t.failedOn) > 0 {
		s.avoiding[t] = struct{}{}
	}
	switch {
	case !known:
		heap.Push(&s.ready, l)
		if demand.Exclusivity != api.Shared {
			s.holding[l] = struct{}{}
		}
	case t == l.first():
		s.reorder(l)
	}
}

func (s *State) dequeue(t *task) {
	l := t.line
	if t.reservation != nil {
		s.unreserve(t.reservation)
	}
	if l.diagnosis != nil && !t.pendingSince.Equal(s.now) {
		t.waited = l.diagnosis.Reasons
	}
	t.line = nil
	delete(s.avoiding, t)
	if len(l.tasks) > 1 {
		wasFirst := t == l.first()
		if heap.Remove(&l.tasks, t.slot); wasFirst {
			s.reorder(l)
		}
		return
	}
	if l.ticket != nil {
		s.backlog.Remove(l.ticket)
	} else {
		heap.Remove(&s.ready, l.slot)
	}
	l.tasks = nil
	s.recall(l)
	delete(s.lines, l.key)
	delete(s.holding, l)
}

// reorder takes note of a line's new first task.
func (s *State) reorder(l *line) {
	if l.ticket == nil {
		heap.Fix(&s.ready, l.slot)
		return
	}
	s.backlog.Remove(l.ticket)
	s.file(l)
}

func (s *State) file(l *line) {
	l.ticket = s.backlog.Add(l, l.demand, l.key.priority, l.first().serial)
}

func (s *State) block(l *line) {
	heap.Remove(&s.ready, l.slot)
	s.file(l)
}

func (s *State) wake(l *line, caller *host) {
	s.backlog.Remove(l.ticket)
	l.ticket, l.caller = nil, caller
	heap.Push(&s.ready, l)
}

// wakeAll has the next pass try every line.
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

func (s *State) open(h *host) {
	if !h.opened {
		h.opened, s.opened = true, append(s.opened, h)
	}
}

type taskHeap []*task

func (q taskHeap) Len() int           { return len(q) }
func (q taskHeap) Less(i, j int) bool { return q[i].serial < q[j].serial }
func (q taskHeap) Swap(i, j int)      { q[i], q[j] = q[j], q[i]; q[i].slot, q[j].slot = i, j }
func (q *taskHeap) Push(x any)        { x.(*task).slot = len(*q); *q = append(*q, x.(*task)) }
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
