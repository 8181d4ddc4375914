package lifecycle

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/billet-sched/billet/internal/platform/mutation"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/api"
)

// HostReport takes a host's word on one attempt. A key that the host does not have active is a
// repeat, the result of an attempt that has been replaced, or another host's.
func (m *Manager) HostReport(h *host.Host, r protocol.Report) {
	late := m.Tasks.GivenUpAttempt(h, r.Key)
	if late != nil && r.Outcome == protocol.Exited && !mutation.On(mutation.DiscardLateResults) {
		m.reclaim(late)
	}
	if t := m.Tasks.ActiveAttempt(h, r.Key); t != nil {
		m.AttemptReport(t, r)
	}
}

// AttemptReport takes a report on an active task's attempt.
func (m *Manager) AttemptReport(t *task.Task, r protocol.Report) {
	if r.Started && t.State() == api.Assigned {
		m.Decide(&change.Started{TaskRef: t.Ref()})
	}
	m.noteTransfer(t, r)
	if r.Outcome == "" {
		m.pinImage(t, r.ImageDigest)
		return
	}
	r = requireOutputs(t, r)
	order := m.Order(t.Host())
	order.Forget = append(order.Forget, r.Key)

	exited := r.Outcome == protocol.Exited
	stopped := r.Outcome == protocol.Stopped
	declined := r.Outcome == protocol.Declined
	success := exited && r.ExitCode != nil && *r.ExitCode == 0
	// A gang's members fail each other, and an adopted attempt ended at an unknown time. Neither says anything of the host.
	if (exited || r.Outcome == protocol.Lost) && !t.Stopping() && t.Gang() == nil && !t.Adopted() {
		m.outcomes.NoteOutcome(t, success, r.Unsuitable || unprepared(t, r))
	}
	reason := step.Bounded(r.Reason)
	result := func(exitCode *int, reason string) change.Result {
		return change.Result{ExitCode: exitCode, Reason: reason, RunTime: max(0, r.RunTime), Outputs: r.Outputs}
	}
	switch {
	case success && t.Gang() != nil:
		m.memberSucceeded(t, result(r.ExitCode, reason))
	case success:
		m.end(t, api.Succeeded, result(r.ExitCode, reason))
	case t.Displaced() && (stopped || exited):
		// A member of a gang may well fail for want of the one that was stopped first.
		m.retry(t, &change.Retrying{Result: result(nil, t.StopReason()), Free: true, Avoid: t.FailedOn()})
	case r.Unsuitable && t.State() == api.Assigned && !t.Stopping():
		if !m.tryElsewhere(t, result(nil, reason)) {
			m.fail(t, api.Failed, result(r.ExitCode, reason))
		}
	case exited && r.ExitCode != nil:
		m.fail(t, api.Failed, result(r.ExitCode, cmp.Or(reason, fmt.Sprintf("exited with code %d", *r.ExitCode))))
	case r.Outcome == protocol.TimedOut:
		m.fail(t, api.Failed, result(r.ExitCode, cmp.Or(reason, "timed out after "+t.Spec().Timeout.String())))
	case stopped && t.Cancelling():
		m.end(t, api.Cancelled, result(r.ExitCode, t.StopReason()))
	case stopped && t.Evicted():
		m.fail(t, api.Lost, result(r.ExitCode, t.StopReason()))
	case stopped:
		m.fail(t, api.Lost, result(r.ExitCode, "its agent stopped it while shutting down"))
	case declined && t.Cancelling():
		m.end(t, api.Cancelled, result(nil, t.StopReason()))
	case declined && t.State() == api.Assigned:
		m.retry(t, &change.Retrying{Result: result(nil, "the host declined it: "+reason), Declined: true})
	default:
		m.fail(t, api.Lost, result(nil, cmp.Or(reason, "its result is unknown")))
	}
}

// Lose ends an attempt whose result will never be known.
func (m *Manager) Lose(t *task.Task, reason string) {
	m.fail(t, api.Lost, change.Result{Reason: reason})
}

// fail ends an attempt that did not succeed, and the task too unless it has retries left.
func (m *Manager) fail(t *task.Task, state api.TaskState, result change.Result) {
	m.failOrGiveUp(t, state, result, false)
}

// failOrGiveUp is fail for an attempt that, if it is reclaimable, may still be running.
func (m *Manager) failOrGiveUp(t *task.Task, state api.TaskState, result change.Result, reclaimable bool) {
	switch {
	case t.Cancelling():
		if state == api.Lost {
			// Nobody saw it stop, so it would be wrong to call it cancelled.
			result.Reason += "; it was being " + t.StopReason()
		}
		m.end(t, state, result)
	case t.Gang() != nil && t.Gang().HasPending():
		m.restartMember(t, result.Reason, result)
	case t.HasRetries():
		c := &change.Retrying{Result: result, Avoid: m.hostsToAvoid(t, state), GivenUp: reclaimable}
		// A pause helps only where the attempt itself went wrong.
		ownFault := state == api.Failed || !t.Unreachable() && !t.Evicted()
		if delay := retryDelay(t); delay > 0 && ownFault {
			c.RetryAt = m.Now().Add(delay)
		}
		m.retry(t, c)
	default:
		m.end(t, state, result)
	}
}

// ended is a task that has ended, and those that waited for it.
type ended struct {
	task       *task.Task
	dependents []*task.Task
}

// end gives a task its final state.
func (m *Manager) end(t *task.Task, state api.TaskState, result change.Result) {
	if g := t.Gang(); g != nil {
		m.createGang(g)
	}
	dependents := m.Tasks.Dependents(t.ID())
	// Those that wait for an array hear of its first failure.
	if a := t.Array(); a != nil && a.Failure() == nil && state != api.Succeeded {
		dependents = slices.Concat(dependents, m.Tasks.Dependents(a.ID()))
	}
	m.Decide(&change.Ended{TaskRef: t.Ref(), Result: result, State: state})
	m.followUp(ended{t, dependents})
}

// followUp cancels what cannot run after an end. It works in a loop, since a chain of dependents has no bound.
func (m *Manager) followUp(e ended) {
	m.ends = append(m.ends, e)
	if len(m.ends) > 1 {
		return // A caller further up is in the loop.
	}
	for i := 0; i < len(m.ends); i++ {
		t := m.ends[i].task
		if t.State() == api.Succeeded {
			continue
		}
		if g := t.Gang(); g != nil {
			m.cancelGang(g, fmt.Sprintf("cancelled with gang %s, as %s ended as %s", t.Spec().Gang, t.ID(), t.State()))
		}
		for _, next := range m.ends[i].dependents {
			m.cancelDependent(next, t)
		}
	}
	clear(m.ends)
	m.ends = m.ends[:0]
}

// cancelDependent cancels a task, or the array whose remainder it is, if it needed a failure to succeed.
func (m *Manager) cancelDependent(t, failure *task.Task) {
	if failure == nil || t.Spec().AfterFailure {
		return
	}
	reason := fmt.Sprintf("it was to run after %s, which ended as %s", failure.ID(), failure.State())
	tasks := []*task.Task{t}
	if t.IsRemainder() {
		m.cancelRemainder(t.Array(), reason)
		tasks = t.Array().Members()
	}
	for _, t := range tasks {
		if t.Pending() {
			m.end(t, api.Cancelled, change.Result{Reason: reason})
		}
	}
}
