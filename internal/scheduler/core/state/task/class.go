package task

import (
	"cmp"
	"container/heap"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/scheduler/core/state/queue"
	"github.com/billet-sched/billet/pkg/api"
)

// Class is an equivalence class: the tasks that wait for a host and ask the same, for one owner in
// one context and queue and at one priority. If its first fits nowhere, none does. The members of
// a gang have a class to themselves.
type Class struct {
	key      ClassKey
	queue    *queue.Queue
	demand   *placement.Demand
	tasks    taskHeap
	reserved int
}

// ClassKey is what the tasks of a class have in common. That of a gang has no Shape and no Timeout.
type ClassKey struct {
	Shape, Context, Owner, Queue string
	Priority                     int
	Timeout                      api.Duration
	Gang                         *Gang
}

// Key returns what the class's tasks have in common.
func (c *Class) Key() ClassKey { return c.key }

// Owner is that of the class's tasks.
func (c *Class) Owner() string { return c.key.Owner }

// Priority is that of the class's tasks.
func (c *Class) Priority() int { return c.key.Priority }

// Gang is nil unless the class is a gang's.
func (c *Class) Gang() *Gang { return c.key.Gang }

// Queue is the leaf that the class waits in.
func (c *Class) Queue() *queue.Queue { return c.queue }

// Demand is what each task asks. A gang makes no use of it.
func (c *Class) Demand() *placement.Demand { return c.demand }

// Len counts the tasks. It is zero once the class has been removed.
func (c *Class) Len() int { return len(c.tasks) }

// Tasks returns the tasks, the earliest first and the others in no order.
func (c *Class) Tasks() []*Task { return c.tasks }

// First returns the task that arrived first.
func (c *Class) First() *Task { return c.tasks[0] }

// Reserved counts the tasks that have a reservation.
func (c *Class) Reserved() int { return c.reserved }

// Unit returns the class's next scheduling unit: the tasks that are placed together or not at all.
func (c *Class) Unit() []*Task {
	if g := c.Gang(); g != nil {
		return g.waiting()
	}
	return c.tasks[:1:1]
}

// Unit returns the scheduling unit that a waiting task is part of.
func (t *Task) Unit() []*Task {
	if t.gang != nil {
		return t.gang.waiting()
	}
	return []*Task{t}
}

// Need returns what placing the next unit would add to the queue's use. A reservation is counted already.
func (c *Class) Need() (sum fleet.Amounts) {
	for _, t := range c.Unit() {
		if t.Reservation() == nil {
			sum = sum.Plus(t.need)
		}
	}
	return sum
}

// Compare puts higher priority first, then earlier arrival.
func (c *Class) Compare(other *Class) int {
	return cmp.Or(cmp.Compare(other.key.Priority, c.key.Priority), BySerial(c.First(), other.First()))
}

// Classes yields the classes in no order.
func (x *Table) Classes() iter.Seq[*Class] { return maps.Values(x.classes) }

// ClassCount counts the classes.
func (x *Table) ClassCount() int { return len(x.classes) }

// Avoiding yields, in no order, the waiting tasks that stay off hosts which they have failed on.
func (x *Table) Avoiding() iter.Seq[*Task] { return maps.Keys(x.avoiding) }

// classKey returns the key of a task's class, without its shape and timeout.
func (t *Task) classKey() ClassKey {
	return ClassKey{Context: t.context, Owner: t.owner, Queue: t.queue.Path(), Priority: t.spec.Priority, Gang: t.gang}
}

// enqueue puts a task in its class, as one that has waited since the given time.
func (s *Store) enqueue(t *Task, since time.Time) {
	demand, shape := s.SharedDemand(t)
	key := t.classKey()
	if t.gang == nil {
		key.Shape = shape
		key.Timeout = t.spec.Timeout
	}
	c, known := s.classes[key]
	if !known {
		c = &Class{key: key, queue: t.queue, demand: new(*demand)}
		c.demand.Task = t.id
		s.classes[key] = c
	}
	t.class = c
	t.pendingSince = since
	heap.Push(&c.tasks, t)
	if len(t.FailedOn()) > 0 {
		s.avoiding[t] = struct{}{}
	}
	switch {
	case !known:
		s.observer.ClassAdded(c)
	case t == c.First() || t.gang != nil:
		s.observer.ClassChanged(c)
	}
}

func (s *Store) dequeue(t *Task) {
	c := t.class
	s.unreserveTask(t)
	s.observer.TaskLeavingClass(t)
	t.class = nil
	delete(s.avoiding, t)
	wasFirst := t == c.First()
	heap.Remove(&c.tasks, int(t.slot))
	switch {
	case len(c.tasks) == 0:
		delete(s.classes, c.key)
		s.observer.ClassRemoved(c)
	case wasFirst || t.gang != nil:
		s.observer.ClassChanged(c)
	}
}

// forgive moves a waiting task to the class that may use the hosts which it has failed on.
func (s *Store) forgive(t *Task) bool {
	if t.class == nil {
		return false
	}
	t.editRetry().failedOn = nil
	s.dequeue(t)
	s.enqueue(t, t.pendingSince)
	return true
}

// Reconfigure files every open task afresh around a change of the pool's settings, which replaces the
// queues and may change what tasks ask. Reservations end, and are made again if they are still due.
func (s *Store) Reconfigure(applySettings func()) {
	var waiting []*Task
	for t := range s.All() {
		if t.class != nil {
			s.dequeue(t)
			waiting = append(waiting, t)
		}
	}
	clear(s.interned.demands[:])
	applySettings()
	for t := range s.All() {
		q := s.queues.Get(t.queue.Path())
		if q == nil || t.state.Final() {
			continue
		}
		t.queue = q
		if t.Active() {
			s.queues.Charge(q, t.owner, t.need)
		}
	}
	for _, a := range s.arrays {
		a.remainder.queue = cmp.Or(s.queues.Get(a.remainder.queue.Path()), a.remainder.queue)
	}
	for _, t := range waiting {
		s.enqueue(t, t.pendingSince)
	}
}

// NextDelayed returns the task whose pause before a retry ends first, or nil.
func (x *Table) NextDelayed() *Task {
	if x.delayed.Len() == 0 {
		return nil
	}
	return x.delayed.taskHeap[0]
}

func (s *Store) delay(t *Task, until time.Time) {
	t.editRetry().retryAt = until
	heap.Push(&s.delayed, t)
}

func (s *Store) undelay(t *Task) {
	heap.Remove(&s.delayed, int(t.slot))
	t.retry.retryAt = time.Time{}
}

func (s *Store) endDelay(t *Task) bool {
	if !t.Pending() || !t.Delayed() {
		return false
	}
	s.undelay(t)
	s.enqueue(t, s.at.Now)
	return true
}

// taskHeap has the earliest task on top.
type taskHeap []*Task

func (q taskHeap) Len() int           { return len(q) }
func (q taskHeap) Less(i, j int) bool { return q[i].serial < q[j].serial }

func (q taskHeap) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].slot, q[j].slot = int32(i), int32(j)
}

func (q *taskHeap) Push(x any) {
	t := x.(*Task)
	t.slot = int32(len(*q))
	*q = append(*q, t)
}

func (q *taskHeap) Pop() any {
	n := len(*q) - 1
	t := (*q)[n]
	*q = slices.Delete(*q, n, n+1)
	return t
}

// delayHeap has the task that is due first on top.
type delayHeap struct{ taskHeap }

func (q delayHeap) Less(i, j int) bool {
	a, b := q.taskHeap[i], q.taskHeap[j]
	return cmp.Or(a.RetryAt().Compare(b.RetryAt()), BySerial(a, b)) < 0
}
