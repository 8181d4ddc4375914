package core

import (
	"strings"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/selection"
)

// place is one pass. Afterwards no task in a line fits any host.
//
// Each opened host calls the most urgent blocked line that it can take, and calls
// again once that line has had a turn. So lines go strictly by priority and
// arrival, and a freed slot touches only the lines that could use it.
func (s *State) place() {
	for {
		for len(s.opened) > 0 {
			h := pop(&s.opened)
			h.opened = false
			if h.ReservedFor != "" {
				s.tryReservation(h)
			}
			if l, ok := s.backlog.Best(h.Host); ok {
				s.wake(l, h)
			}
		}
		if len(s.ready) == 0 {
			return
		}
		l := s.ready[0]
		s.recall(l)
		if choice, ok := s.index.Select(l.demand); ok {
			s.assign(l.first(), choice)
		} else {
			s.block(l)
		}
	}
}

func (s *State) assign(t *task, choice selection.Choice) {
	fulfilled := t.reservation != nil
	c := t.change(assigned)
	c.Host, c.Attempt, c.GPUs, c.Why = choice.Host.ID(), len(t.attempts)+1, choice.GPUs, &choice.Why
	s.decide(c)
	order := s.orderFor(t.last().host)
	order.Start = append(order.Start, t.toStart())
	s.step.records.allocated(t, order.Start[len(order.Start)-1].Resources, fulfilled)
}

// announceWaits gives each task that this step left waiting its `queued` event.
func (s *State) announceWaits() {
	announced := map[*task]bool{}
	for _, t := range s.step.fresh {
		if t.state != api.Pending || announced[t] {
			continue
		}
		announced[t] = true
		c := t.change(queued)
		if t.line != nil {
			c.Reason = "no host can take it now"
			s.askForReview(t)
		} else {
			c.Reason = s.dependency(t).Detail
			s.step.records.dependent(t, c.Reason)
		}
		s.decide(c)
	}
}

// maxNamedTasks is how many predecessors a reason names.
const maxNamedTasks = 5

// unfinished names the tasks that t still waits for.
func (s *State) unfinished(t *task) string {
	var names []string
	for _, id := range t.spec.After {
		if before := s.tasks[id]; before != nil && !before.state.Final() {
			if len(names) == maxNamedTasks {
				return strings.Join(names, ", ") + " and more"
			}
			names = append(names, id+" ("+string(before.state)+")")
		}
	}
	return strings.Join(names, ", ")
}
