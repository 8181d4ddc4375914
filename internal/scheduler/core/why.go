package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Why explains a task or else a service, and reports false if the pool has neither by that name.
func (s *State) Why(id string) (activity.Explanation, bool) {
	t := s.find(id)
	if a := s.arrays[id]; a != nil {
		return s.whyArray(a), true
	}
	if v := s.services[id]; t == nil && v != nil {
		return s.whyService(v), true
	}
	if t == nil {
		return activity.Explanation{}, false
	}
	return s.whyTask(t), true
}

func (s *State) whyTask(t *task) activity.Explanation {
	id := t.id
	e := activity.Explanation{Task: id, State: t.state, Reasons: []activity.Reason{}}
	var waited []activity.Reason
	if t.waited != nil {
		waited = *t.waited
	}
	switch {
	case t.line != nil && s.mustering:
		e.Summary, e.WaitingHelps = id+" waits: "+musteringReason+".", new(true)
		e.Reasons = append(e.Reasons, activity.Reason{Code: activity.Mustering, Hosts: []string{}, Detail: musteringReason})
	case t.line != nil:
		s.whyBlocked(t, &e)
	case t.delayed():
		reason := s.delayReason(t)
		e.Summary = fmt.Sprintf("%s %s. Attempt %d ended: %s.", id, reason.Detail, len(t.attempts), t.reason)
		e.Reasons, e.WaitingHelps, e.ExpectedStart = append(e.Reasons, reason), new(true), optional(t.retryAt)
	case t.state == api.Pending && t.array != nil && t.array.rest.blockers == 0:
		s.whyUncreated(t, &e)
	case t.state == api.Pending:
		s.whyDependent(t, &e)
	case len(t.attempts) == 0:
		e.Summary, e.Waited = fmt.Sprintf("%s never ran: %s.", id, t.reason), waited
	default:
		a := t.last()
		e.Summary = fmt.Sprintf("%s went to %s: %s.", id, a.host.ID(), a.why)
		if t.done() {
			e.Summary += " " + sentence(t.reason)
		} else if t.reason != "" {
			e.Summary += fmt.Sprintf(" It ended as %s: %s.", t.state, t.reason)
		}
		e.Reasons = append(e.Reasons, activity.Reason{Code: a.why.Code, Count: 1, Hosts: []string{a.host.ID()}, Detail: a.why.String()})
		if t.unreachable() {
			detail := s.unreachableDetail(t)
			e.Summary += " Now it is unreachable: " + detail + "."
			e.Reasons = append(e.Reasons, activity.Reason{Code: activity.Unreachable, Count: 1, Hosts: []string{a.host.ID()}, Detail: detail})
		}
		if w := t.warning; w.by != nil {
			detail := fmt.Sprintf("it is being preempted for %s, as queue %s is under its guarantee", w.by.id, w.by.queue.path)
			e.Summary += " Now " + detail + "."
			e.Reasons = append(e.Reasons, activity.Reason{Code: activity.Preemption, Count: 1, Hosts: []string{a.host.ID()}, Detail: detail})
		}
		e.Waited, e.Excluded = waited, a.why.Excluded()
	}
	return e
}

// whyArray explains an array by the task of it that matters most.
func (s *State) whyArray(a *array) activity.Explanation {
	t := cmp.Or(a.firstPending(), a.failure, a.seek(a.size()-1, -1, true))
	e := s.whyTask(t)
	ended := int(a.size()) - a.open()
	e.Task, e.State, e.Summary = a.id, a.state(), fmt.Sprintf("%d of the %d tasks of %s have ended. %s", ended, a.size(), a.id, e.Summary)
	return e
}

func (a *array) firstPending() *task {
	if i := slices.IndexFunc(a.members, func(t *task) bool { return t.state == api.Pending }); i >= 0 {
		return a.members[i]
	}
	if a.rest.state == api.Pending && a.uncreated() > 0 {
		return a.member(a.next)
	}
	return nil
}

// whyUncreated explains a member of an array by one that asks the same and is in line.
func (s *State) whyUncreated(t *task, e *activity.Explanation) {
	i := slices.IndexFunc(t.array.members, func(m *task) bool { return m.line != nil && len(m.attempts) == 0 })
	if i < 0 {
		const detail = "the worker is still taking in the large submission that it came with"
		e.Summary, e.WaitingHelps = t.id+" waits: "+detail+".", new(true)
		e.Reasons = append(e.Reasons, activity.Reason{Code: activity.Gang, Hosts: []string{}, Detail: detail})
		return
	}
	ahead := t.array.members[i]
	*e = s.whyTask(ahead)
	e.Task, e.Summary = t.id, fmt.Sprintf("%s is behind %s, which asks the same. %s", t.id, ahead.id, e.Summary)
}

func (s *State) whyBlocked(t *task, e *activity.Explanation) {
	d := s.explain(t, nil)
	e.Summary, e.Reasons, e.Nearest, e.Excluded, e.WaitingHelps = t.id+" waits: "+d.Summary, d.Reasons, d.Nearest, d.Excluded, &d.WaitingHelps
	if first := t.line.first(); first != t && t.gang == nil && t.reservation == nil {
		e.Summary += fmt.Sprintf(" Task %s asks the same and is ahead of it.", first.id)
	}
	if e.ExpectedStart = optional(s.estimateStart(t)); e.ExpectedStart != nil {
		outlook := " Timeouts make room for it within %s, unless other tasks go first."
		if t.reservation != nil {
			outlook = " It should start within %s."
		}
		e.Summary += fmt.Sprintf(outlook, api.Duration(max(time.Second, e.ExpectedStart.Sub(s.now).Round(time.Second))))
	}
	if t.reason != "" {
		e.Summary += fmt.Sprintf(" Attempt %d ended: %s.", len(t.attempts), t.reason)
	}
}

// whyDependent also warns of what will block the task once its turn comes.
func (s *State) whyDependent(t *task, e *activity.Explanation) {
	reason, d := s.dependency(t), s.diagnoseLater(t)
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
			before := s.find(id)
			if a := s.arrays[id]; a != nil {
				before = a.firstPending()
			}
			if before == nil || before.state != api.Pending || slices.Contains(found, before) {
				continue
			}
			if len(found) > maxPredecessors {
				return nil
			}
			if found = append(found, before); !s.diagnoseLater(before).WaitingHelps {
				return before
			}
		}
	}
	return nil
}

func (s *State) dependency(t *task) activity.Reason {
	return activity.Reason{Code: activity.Dependency, Hosts: []string{}, Detail: "waits for " + s.unfinished(t)}
}
