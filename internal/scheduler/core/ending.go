package core

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

func (s *State) report(t *task, r protocol.Report) {
	if r.Started && t.state == api.Assigned {
		s.decide(t.change(started))
	}
	if r.Outcome == "" {
		return
	}
	order := s.orderFor(t.last().host)
	order.Forget = append(order.Forget, r.Key)
	reason, success := bounded(r.Reason), r.Outcome == protocol.Exited && r.ExitCode != nil && *r.ExitCode == 0
	// A gang's members fail each other, and an adopted attempt ended at an unknown time.
	if t.stopping == "" && t.gang == nil && t.last().why.Code != activity.Adopted && (r.Outcome == protocol.Exited || r.Outcome == protocol.Lost) {
		s.noteOutcome(t, success)
	}
	// The changes below take the time from here.
	t.runTime = max(0, r.RunTime)
	switch {
	case success && t.gang != nil:
		s.memberSucceeded(t, reason)
	case success:
		s.end(t, succeeded, r.ExitCode, reason)
	case t.free && (r.Outcome == protocol.Stopped || r.Outcome == protocol.Exited):
		// A member of a gang may well fail for want of the one that went first.
		c := t.change(retrying)
		c.Free, c.Reason, c.Avoid = true, t.stopping, t.failedOn
		s.requeue(t, c)
	case r.Outcome == protocol.Exited && r.ExitCode != nil:
		s.fail(t, failed, r.ExitCode, cmp.Or(reason, fmt.Sprintf("exited with code %d", *r.ExitCode)))
	case r.Outcome == protocol.TimedOut:
		s.fail(t, failed, r.ExitCode, cmp.Or(reason, "timed out after "+t.spec.Timeout.String()))
	case r.Outcome == protocol.Stopped && t.cancelling():
		s.end(t, cancelled, r.ExitCode, t.stopping)
	case r.Outcome == protocol.Stopped && t.evicted:
		s.fail(t, lost, r.ExitCode, t.stopping)
	case r.Outcome == protocol.Stopped:
		s.fail(t, lost, r.ExitCode, "its agent stopped it while shutting down")
	case r.Outcome == protocol.Declined && t.cancelling():
		s.end(t, cancelled, nil, t.stopping)
	case r.Outcome == protocol.Declined && t.state == api.Assigned:
		c := t.change(retrying)
		c.Declined, c.Reason = true, "the host declined it: "+reason
		s.requeue(t, c)
	default:
		s.fail(t, lost, nil, cmp.Or(reason, "its result is unknown"))
	}
}

// fail ends an attempt that did not succeed, and the task too unless it has retries left.
func (s *State) fail(t *task, kind Kind, exitCode *int, reason string) {
	s.spend(t, kind, exitCode, reason, false)
}

// spend is fail for an attempt that, if it is reclaimable, may still be running.
func (s *State) spend(t *task, kind Kind, exitCode *int, reason string, reclaimable bool) {
	switch {
	case t.cancelling() && kind == lost:
		// Nobody saw it stop, so it would be wrong to call it cancelled.
		s.end(t, lost, exitCode, reason+"; it was being "+t.stopping)
	case !t.cancelling() && t.gang != nil && t.gang.restarting():
		s.restartMember(t, reason)
	case !t.cancelling() && t.spent < t.spec.Retries:
		c := t.change(retrying)
		c.ExitCode, c.Reason, c.Avoid = exitCode, reason, s.hostsToAvoid(t, kind)
		c.GivenUp = reclaimable
		// A pause helps only where the attempt itself went wrong.
		if delay := t.retryDelay(); delay > 0 && (kind == failed || !t.unreachable() && !t.evicted) {
			c.Deadline = new(s.now.Add(delay))
		}
		s.requeue(t, c)
	default:
		s.end(t, kind, exitCode, reason)
	}
}

func (s *State) requeue(t *task, c Change) {
	c.RunTime = t.runTime
	if t.gang != nil {
		c.Avoid = s.gangAvoids(t, &c)
	}
	s.decide(c)
	if s.step.fresh = append(s.step.fresh, t); t.gang != nil {
		s.regroup(t)
	}
}

func (s *State) end(t *task, kind Kind, exitCode *int, reason string) {
	if t.gang != nil && !t.isRest() {
		s.completeGang(t.gang)
	}
	dependents := s.dependents[t.id]
	// Those that wait for an array hear of its first failure.
	if a := t.array; a != nil && !t.isRest() && a.failure == nil && kind != succeeded {
		dependents = slices.Concat(dependents, s.dependents[a.id])
	}
	c := t.change(kind)
	c.ExitCode, c.Reason, c.RunTime = exitCode, reason, t.runTime
	s.decide(c)
	// What follows from an end is worked off in a loop, since a chain of dependents has no bound.
	if s.step.ends = append(s.step.ends, finished{t, dependents}); len(s.step.ends) > 1 {
		return
	}
	for i := 0; i < len(s.step.ends); i++ {
		s.followUp(s.step.ends[i])
	}
	s.step.ends = s.step.ends[:0]
}

// finished is a task that has ended, and those that waited for it.
type finished struct {
	*task
	dependents []*task
}

func (s *State) followUp(f finished) {
	if f.gang != nil && f.state != api.Succeeded {
		s.disband(f.task)
	}
	for _, next := range f.dependents {
		if f.state != api.Succeeded {
			s.cancelIfDoomed(next, f.task)
		}
	}
}

// cancelIfDoomed cancels t, or the array whose rest it is, if it needed a task to succeed that has failed to.
func (s *State) cancelIfDoomed(t, failure *task) {
	if failure == nil || t.spec.AfterFailure {
		return
	}
	reason := fmt.Sprintf("it was to run after %s, which ended as %s", failure.id, failure.state)
	doomed := []*task{t}
	if t.isRest() {
		s.cancelRest(t.array, reason)
		doomed = t.array.members
	}
	for _, t := range doomed {
		if t.state == api.Pending {
			s.end(t, cancelled, nil, reason)
		}
	}
}
