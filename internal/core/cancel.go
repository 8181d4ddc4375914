package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

func (s *State) cancelAll(ids []string, client string) error {
	var tasks []*task
	seen := map[string]bool{}
	for _, id := range ids {
		if s.named(id) == nil {
			return fmt.Errorf("the pool has no task %q", id)
		}
		if owner := s.named(id)[0].owner; !s.MayTouch(client, owner) {
			return fmt.Errorf("task %q belongs to %s, and only its owner or an administrator may cancel it", id, owner)
		}
		if !seen[id] {
			seen[id], tasks = true, append(tasks, s.named(id)...)
		}
	}
	for _, t := range tasks {
		s.cancel(t, "cancelled by "+client)
	}
	return nil
}

// cancelContext cancels the tasks that the client may. It begins with the latest, so that no dependent is let go by another's end.
func (s *State) cancelContext(name, client string) error {
	if s.contexts[name] == nil {
		return fmt.Errorf("the pool has no context %q", name)
	}
	own := 0
	for _, t := range slices.Backward(s.arrivals) {
		if t.context == name && !t.forgotten && s.MayTouch(client, t.owner) {
			own++
			s.cancel(t, "cancelled by "+client)
		}
	}
	if own == 0 {
		return fmt.Errorf("context %q has no task of %s, and only its owner or an administrator may cancel one", name, client)
	}
	return nil
}

func (s *State) cancel(t *task, reason string) {
	switch {
	case t.state == api.Pending:
		s.end(t, cancelled, nil, reason)
	case t.active() && !t.cancelling():
		s.halt(t, reason, ending)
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
