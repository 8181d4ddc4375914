package core

import (
	"fmt"
	"slices"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Why explains a task or else a service, and reports false if the pool has neither by that name.
func (s *State) Why(id string) (activity.Explanation, bool) {
	t := s.tasks[id]
	if v := s.services[id]; t == nil && v != nil {
		return s.whyService(v), true
	}
	if t == nil {
		return activity.Explanation{}, false
	}
	e := activity.Explanation{Task: id, State: t.state, Reasons: []activity.Reason{}}
	switch {
	case t.line != nil:
		s.whyBlocked(t, &e)
	case t.state == api.Pending:
		s.whyDependent(t, &e)
	case len(t.attempts) == 0:
		e.Summary, e.Waited = fmt.Sprintf("%s never ran: %s.", id, t.reason), t.waited
	default:
		a := t.last()
		e.Summary = fmt.Sprintf("%s went to %s: %s.", id, a.host.ID(), a.why)
		if t.reason != "" {
			e.Summary += fmt.Sprintf(" It ended as %s: %s.", t.state, t.reason)
		}
		e.Reasons = append(e.Reasons, activity.Reason{Code: a.why.Code, Count: 1, Hosts: []string{a.host.ID()}, Detail: a.why.String()})
		e.Waited, e.Excluded = t.waited, a.why.Excluded()
	}
	return e, true
}

func (s *State) whyBlocked(t *task, e *activity.Explanation) {
	d := s.index.Diagnose(s.demand(t))
	e.Summary, e.Reasons, e.Nearest, e.WaitingHelps = t.id+" waits: "+d.Summary, d.Reasons, d.Nearest, &d.WaitingHelps
	e.Excluded = d.Excluded
	if t.reservation != nil {
		e.Summary += fmt.Sprintf(" Host %s is being emptied for it.", t.reservation.ID())
	}
	if first := t.line.first(); first != t {
		e.Summary += fmt.Sprintf(" Task %s asks the same and is ahead of it.", first.id)
	}
	if t.reason != "" {
		e.Summary += fmt.Sprintf(" Attempt %d ended: %s.", len(t.attempts), t.reason)
	}
}

// whyDependent also warns of what will block the task once its turn comes.
func (s *State) whyDependent(t *task, e *activity.Explanation) {
	reason, d := s.dependency(t), s.index.Diagnose(s.demand(t))
	e.Summary, e.Reasons, e.WaitingHelps = t.id+" "+reason.Detail+".", []activity.Reason{reason}, &d.WaitingHelps
	if !d.WaitingHelps {
		e.Summary += " Besides, " + d.Summary
		e.Reasons, e.Nearest, e.Excluded = slices.Concat(e.Reasons, d.Reasons), d.Nearest, d.Excluded
	} else if before := s.stuckPredecessor(t); before != nil {
		e.Summary += fmt.Sprintf(" Waiting will not help while no host suits %s: ask why of that task.", before.id)
		e.WaitingHelps = new(false)
	}
}

// maxPredecessors bounds how many of the tasks that one waits for are diagnosed.
const maxPredecessors = 32

// stuckPredecessor returns a task that t waits for, directly or not, and that
// waiting does not help.
func (s *State) stuckPredecessor(t *task) *task {
	found := []*task{t}
	for i := 0; i < len(found); i++ {
		for _, id := range found[i].spec.After {
			before := s.tasks[id]
			if before == nil || before.state != api.Pending || slices.Contains(found, before) {
				continue
			}
			if len(found) > maxPredecessors {
				return nil
			}
			if found = append(found, before); !s.index.Diagnose(s.demand(before)).WaitingHelps {
				return before
			}
		}
	}
	return nil
}

func (s *State) dependency(t *task) activity.Reason {
	return activity.Reason{Code: activity.Dependency, Hosts: []string{}, Detail: "waits for " + s.unfinished(t)}
}
