package core

import (
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// Cancellation is a request to cancel tasks or a context. One that does not fit a step is
// stored, and worked off a slice at a time. Its field names are a stored format.
type Cancellation struct {
	// Request is its sequence in the control stream.
	Request uint64   `json:"request"`
	Client  string   `json:"client"`
	IDs     []string `json:"ids,omitempty"`
	Context string   `json:"context,omitempty"`
	// Serial is that of the last task that had arrived. Later ones are left alone.
	Serial uint64 `json:"serial"`
}

// cancelling is a Cancellation in progress.
type cancelling struct {
	Cancellation
	// The cursors are the writer's own, since a successor can begin again: how many of IDs
	// are done, and how far below Serial a context's tasks are.
	done  int
	below uint64
	// listed is the writer's set of IDs, made when it is first needed.
	listed map[string]bool
}

// maxVisits is how many entries a step looks at for a context's cancellation.
const maxVisits = 200_000

func (s *State) cancelAll(ids []string, client string) error {
	for _, id := range ids {
		t := s.named(id)
		if t == nil {
			return refuse(protocol.CodeNotFound, "the pool has no task %q", id)
		}
		if !s.MayTouch(client, t.owner) {
			return refuse(protocol.CodeForbidden, "task %q belongs to %s, and only its owner or an administrator may cancel it", id, t.owner)
		}
	}
	s.beginCancellation(Cancellation{Client: client, IDs: ids})
	return nil
}

// cancelContext cancels the tasks that the client may.
func (s *State) cancelContext(name, client string) error {
	c := s.contexts[name]
	if c == nil {
		return refuse(protocol.CodeNotFound, "the pool has no context %q", name)
	}
	own := func(t *task) bool { return t.context == name && !t.forgotten && s.MayTouch(client, t.owner) }
	if c.kept.total() > 0 && !slices.ContainsFunc(s.arrivals, own) {
		return refuse(protocol.CodeForbidden, "context %q has no task of %s, and only its owner or an administrator may cancel one", name, client)
	}
	s.beginCancellation(Cancellation{Client: client, Context: name})
	return nil
}

func (s *State) beginCancellation(request Cancellation) {
	request.Request, request.Serial = s.cursor.Control, s.serial
	c := cancelling{Cancellation: request}
	if !s.continueCancellation(&c) {
		s.decide(Change{Kind: cancellationBegun, Cancellation: &request})
		*s.cancellations[len(s.cancellations)-1] = c
	}
	s.announceRests()
}

// continueCancellation reports whether it has finished.
func (s *State) continueCancellation(c *cancelling) bool {
	reason := "cancelled by " + c.Client
	for ; c.done < len(c.IDs); c.done++ {
		t := s.named(c.IDs[c.done])
		if t != nil && t.serial <= c.Serial && !s.cancelEntry(t, reason) {
			return false
		}
	}
	if c.Context == "" {
		return true
	}
	// It begins with the latest, so that no dependent is let go by another's end.
	end := s.arrivalsFrom(c.Serial - c.below + 1)
	for i := end - 1; i >= 0 && s.ContextOpen(c.Context); i-- {
		t := s.arrivals[i]
		if end-i > maxVisits || t.context == c.Context && s.MayTouch(c.Client, t.owner) && !s.cancelEntry(t, reason) {
			c.below = c.Serial - t.serial
			return false
		}
	}
	return true
}

// cancelIfCovered cancels a waiting task that a cancellation in progress has yet to reach, and reports whether it has.
func (s *State) cancelIfCovered(t *task) bool {
	for _, c := range s.cancellations {
		if c.listed == nil {
			c.listed = map[string]bool{}
			for _, id := range c.IDs {
				c.listed[id] = true
			}
		}
		whole := c.listed[t.request()] || t.context == c.Context && s.MayTouch(c.Client, t.owner)
		if t.serial > c.Serial || !whole && !c.listed[t.id] {
			continue
		}
		reason := "cancelled by " + c.Client
		if whole && t.array != nil {
			s.cancelRest(t.array, reason)
		}
		s.cancel(t, reason)
		return true
	}
	return false
}

// cancelEntry cancels a task, or an array given by its rest. It reports false if the step has no room for all of that.
func (s *State) cancelEntry(t *task, reason string) bool {
	if !t.open() {
		return true
	}
	if s.stepIsFull() {
		return false
	}
	if !t.isRest() {
		s.cancel(s.realize(t.id), reason)
		return true
	}
	s.cancelRest(t.array, reason)
	for _, member := range t.array.members {
		if member.state.Final() || member.cancelling() {
			continue
		}
		if s.stepIsFull() {
			return false
		}
		s.cancel(member, reason)
	}
	return true
}

// cancelRest leaves an array with only created members open. However many the others are, they end in one change.
func (s *State) cancelRest(a *array, reason string) {
	arrays := []*array{a}
	if g := a.rest.gang; g != nil && len(g.members) > 0 {
		s.completeGang(g)
	} else if g != nil {
		arrays = slices.Clone(s.partial[g])
	}
	for _, a := range arrays {
		if a.rest.state == api.Pending && a.uncreated() > 0 {
			s.end(a.rest, restCancelled, nil, reason)
		}
	}
}

// announceRests gives the members of cancelled rests their events, as far as the step has room.
func (s *State) announceRests() {
	// The latest goes first, so that a small array does not wait behind a huge one.
	for len(s.unannounced) > 0 && !s.stepIsFull() {
		a := s.unannounced[len(s.unannounced)-1]
		c := a.rest.change(restAnnounced)
		c.Reason, c.Index = a.rest.reason, int(a.announced)
		for index := a.announced; index < a.size() && !a.created(index) && c.Count < stepChanges; index++ {
			c.Count++
		}
		s.decide(c)
	}
}

// applyAnnounced moves the cursor of a cancelled rest to the first uncreated member from an index on.
func (s *State) applyAnnounced(a *array, index int32) {
	a.announced = max(index, a.next)
	for a.announced < a.size() && a.created(a.announced) {
		a.announced++
	}
	if a.announced == a.size() {
		s.unannounced = slices.DeleteFunc(s.unannounced, func(other *array) bool { return other == a })
	}
}

// Deciding reports whether a request has been read, and is still being carried out.
func (s *State) Deciding(message protocol.Cursor) bool {
	return s.cancellationAt(message.Control) >= 0
}

func (s *State) cancellationAt(request uint64) int {
	return slices.IndexFunc(s.cancellations, func(c *cancelling) bool { return c.Request == request })
}

func (s *State) cancel(t *task, reason string) {
	switch {
	case t.state == api.Pending:
		s.end(t, cancelled, nil, reason)
	case t.done():
		// Its result stands once the rest of its gang is cancelled.
		for _, other := range t.gang.members {
			if !other.done() {
				s.cancel(other, reason)
			}
		}
	case t.active() && !t.cancelling():
		s.halt(t, reason, ending)
		if t.gang != nil && !t.gang.mayRestart(nil) {
			s.endDone(t.gang)
		}
	}
}

// sequel is what becomes of a task whose attempt is stopped.
type sequel int

const (
	ending sequel = iota
	// evicting uses one of its retries, and displacing none.
	evicting
	displacing
)

// halt stops an attempt. Its capacity stays taken until the agent says that the processes are gone.
func (s *State) halt(t *task, reason string, then sequel) {
	c := t.change(stopping)
	c.Reason, c.Evicted, c.Free = reason, then != ending, then == displacing
	s.decide(c)
	t.last().host.nextCheck = time.Time{} // Nobody waits for an unreachable attempt to stop.
	order := s.orderFor(t.last().host)
	order.Stop = append(order.Stop, t.last().key)
}
