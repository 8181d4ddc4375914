package core

import (
	"strings"

	"github.com/billet-sched/billet/pkg/api"
)

// noteFresh marks a task that has begun to wait, and may need a `queued` event.
func (s *State) noteFresh(t *task) {
	if s.step.begun {
		s.step.fresh = append(s.step.fresh, t)
	}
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
		if t.delayed() {
			c.Reason = s.delayReason(t).Detail
		} else if t.line != nil {
			if c.Reason = "no host can take it now"; s.mustering {
				c.Reason = musteringReason
			}
			s.reviewOnce(t)
		} else {
			c.Reason = s.dependency(t).Detail
			s.step.records.dependent(t, c.Reason)
		}
		s.decide(c)
	}
}

// reviewOnce asks for a record of why a task waits. One serves for all the first attempts of an array.
func (s *State) reviewOnce(t *task) {
	if a := t.array; a != nil && len(t.attempts) == 0 {
		if a.reviewed && (t.line.diagnosis != nil || len(t.line.unrecorded) > 0) {
			return
		}
		a.reviewed = true
	}
	s.askForReview(t)
}

// maxNamedTasks is how many predecessors a reason names.
const maxNamedTasks = 5

// unfinished names the tasks that t still waits for.
func (s *State) unfinished(t *task) string {
	var names []string
	for _, id := range t.spec.After {
		if state := s.TaskState(id); state != "" && !state.Final() {
			if len(names) == maxNamedTasks {
				return strings.Join(names, ", ") + " and more"
			}
			names = append(names, id+" ("+string(state)+")")
		}
	}
	return strings.Join(names, ", ")
}
