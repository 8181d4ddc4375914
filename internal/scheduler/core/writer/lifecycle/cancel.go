package lifecycle

import (
	"slices"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/api"
)

// maxVisits is how many entries a step looks at for a context's cancellation.
const maxVisits = 200_000

// cursor is how far a cancellation has got. It is not stored, since a new writer can begin again.
type cursor struct {
	// done counts the request's IDs that are cancelled.
	done int
	// below is how far below the request's Serial the context's tasks have been looked at.
	below uint64
	// listed is the set of IDs, made when it is first needed.
	listed map[string]bool
}

func (m *Manager) cursorOf(c *change.Cancellation) *cursor {
	return step.GetOrCreate(m.cursors, c.Request)
}

// Cancel cancels all of some tasks and arrays, or none.
func (m *Manager) Cancel(ids []string, client string) error {
	for _, id := range ids {
		t := m.Tasks.Named(id)
		if t == nil {
			return step.Refuse(protocol.CodeNotFound, "the pool has no task %q", id)
		}
		if !m.MayTouch(client, t.Owner()) {
			return step.Refuse(protocol.CodeForbidden,
				"task %q belongs to %s, and only its owner or an administrator may cancel it", id, t.Owner())
		}
	}
	m.beginCancellation(change.Cancellation{Client: client, IDs: ids})
	return nil
}

// CancelContext cancels those of a context's tasks that the client may.
func (m *Manager) CancelContext(name, client string) error {
	c := m.Tasks.Context(name)
	if c == nil {
		return step.Refuse(protocol.CodeNotFound, "the pool has no context %q", name)
	}
	own := func(t *task.Task) bool { return t.Context() == name && !t.Forgotten() && m.MayTouch(client, t.Owner()) }
	if c.HasKept() && !slices.ContainsFunc(m.Tasks.Entries(), own) {
		return step.Refuse(protocol.CodeForbidden,
			"context %q has no task of %s, and only its owner or an administrator may cancel one", name, client)
	}
	m.beginCancellation(change.Cancellation{Client: client, Context: name})
	return nil
}

// beginCancellation stores a cancellation only if it does not fit the step.
func (m *Manager) beginCancellation(c change.Cancellation) {
	c.Request = m.Cursor().Control
	c.Serial = m.Tasks.LastSerial()
	at := new(cursor)
	if !m.advance(&c, at) {
		m.Decide(&change.CancellationBegun{Cancellation: c})
		m.cursors[c.Request] = at
	}
	m.announceRemainders()
}

func (m *Manager) continueCancellations() {
	// The latest goes first, so that a small request does not wait behind a huge one.
	for _, c := range slices.Backward(slices.Clone(m.Tasks.Cancellations())) {
		if !m.advance(&c, m.cursorOf(&c)) {
			return
		}
		m.Decide(&change.CancellationEnded{Request: c.Request})
		delete(m.cursors, c.Request)
	}
}

// advance carries out as much of a cancellation as the step has room for, and reports whether it has finished.
func (m *Manager) advance(c *change.Cancellation, at *cursor) bool {
	reason := "cancelled by " + c.Client
	for ; at.done < len(c.IDs); at.done++ {
		t := m.Tasks.Named(c.IDs[at.done])
		if t != nil && t.Serial() <= c.Serial && !m.cancelEntry(t, reason) {
			return false
		}
	}
	if c.Context == "" {
		return true
	}
	// It begins with the latest, so that no dependent is let go by another's end.
	entries := m.Tasks.EntriesUpTo(c.Serial - at.below)
	for i, t := range slices.Backward(entries) {
		if !m.Tasks.ContextOpen(c.Context) {
			break
		}
		if len(entries)-i > maxVisits || m.inContext(t, c) && !m.cancelEntry(t, reason) {
			at.below = c.Serial - t.Serial()
			return false
		}
	}
	return true
}

func (m *Manager) inContext(t *task.Task, c *change.Cancellation) bool {
	return t.Context() == c.Context && m.MayTouch(c.Client, t.Owner())
}

// CancelIfCovered cancels a waiting task that a cancellation in progress has yet to reach, and reports whether it has.
func (m *Manager) CancelIfCovered(t *task.Task) bool {
	for _, c := range m.Tasks.Cancellations() {
		at := m.cursorOf(&c)
		if at.listed == nil {
			at.listed = map[string]bool{}
			for _, id := range c.IDs {
				at.listed[id] = true
			}
		}
		wholeRequest := at.listed[t.RequestID()] || m.inContext(t, &c)
		if t.Serial() > c.Serial || !wholeRequest && !at.listed[t.ID()] {
			continue
		}
		reason := "cancelled by " + c.Client
		if wholeRequest && t.Array() != nil {
			m.cancelRemainder(t.Array(), reason)
		}
		m.cancel(t, reason)
		return true
	}
	return false
}

// cancelEntry cancels a task, or an array given by its remainder. It reports false if the step has no room for all of that.
func (m *Manager) cancelEntry(t *task.Task, reason string) bool {
	if !t.Open() {
		return true
	}
	if m.Full() {
		return false
	}
	if !t.IsRemainder() {
		m.cancel(m.Created(t.ID()), reason)
		return true
	}
	m.cancelRemainder(t.Array(), reason)
	for _, member := range t.Array().Members() {
		if !member.Open() || member.Cancelling() {
			continue
		}
		if m.Full() {
			return false
		}
		m.cancel(member, reason)
	}
	return true
}

// cancelRemainder leaves an array with only created members open. However many the others are, they end in one change.
func (m *Manager) cancelRemainder(a *task.Array, reason string) {
	arrays := []*task.Array{a}
	switch g := a.Remainder().Gang(); {
	case g == nil:
	case len(g.Members()) > 0:
		m.createGang(g)
	default:
		arrays = slices.Clone(g.Uncreated())
	}
	for _, a := range arrays {
		if t := a.Remainder(); t.Pending() && a.Uncreated() > 0 {
			dependents := m.Tasks.Dependents(a.ID())
			m.Decide(&change.RemainderCancelled{TaskRef: t.Ref(), Reason: reason})
			m.followUp(ended{t, dependents})
		}
	}
}

// announceRemainders gives the members of cancelled remainders their events, as far as the step has room.
func (m *Manager) announceRemainders() {
	// The latest goes first, so that a small array does not wait behind a huge one.
	for arrays := m.Tasks.Unannounced(); len(arrays) > 0 && !m.Full(); arrays = m.Tasks.Unannounced() {
		a := arrays[len(arrays)-1]
		index, count := a.NextUnannounced(step.MaxChanges)
		m.Decide(&change.RemainderAnnounced{TaskRef: a.Remainder().Ref(), Reason: a.Remainder().Reason(), Index: index, Count: count})
	}
}

func (m *Manager) cancel(t *task.Task, reason string) {
	g := t.Gang()
	switch {
	case t.Pending():
		m.end(t, api.Cancelled, change.Result{Reason: reason})
	case t.Done():
		// Its result stands once the rest of its gang is cancelled.
		for _, other := range g.Members() {
			if !other.Done() {
				m.cancel(other, reason)
			}
		}
	case t.Active() && !t.Cancelling():
		m.StopForGood(t, reason)
		if g != nil && !mayRestart(g, nil) {
			m.endDone(g)
		}
	}
}

// StopForGood stops an attempt, and ends the task with it.
func (m *Manager) StopForGood(t *task.Task, reason string) {
	m.stop(t, &change.Stopping{Reason: reason})
}

// Evict stops an attempt, at the cost of one of the task's retries.
func (m *Manager) Evict(t *task.Task, reason string) {
	m.stop(t, &change.Stopping{Reason: reason, Evicted: true})
}

// Displace stops an attempt, at no cost to the task.
func (m *Manager) Displace(t *task.Task, reason string) {
	m.stop(t, &change.Stopping{Reason: reason, Evicted: true, Free: true})
}

func (m *Manager) stop(t *task.Task, c *change.Stopping) {
	c.TaskRef = t.Ref()
	m.Decide(c)
	delete(m.nextWaitCheck, t.Host()) // Nobody waits for an unreachable attempt to stop.
	order := m.Order(t.Host())
	order.Stop = append(order.Stop, t.Key())
}
