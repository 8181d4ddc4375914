package explain

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/activity"
)

// maxPredecessors bounds how many of the tasks that one waits for are diagnosed.
const maxPredecessors = 32

// WhyArray explains an array by the task of it that matters most.
func (x *Explainer) WhyArray(a *task.Array) activity.Explanation {
	e := x.Why(cmp.Or(a.FirstPending(), a.Failure(), a.LastMember()))
	e.Task = a.ID()
	e.State = a.State()
	e.Summary = fmt.Sprintf("%d of the %d tasks of %s have ended. %s", a.Size()-a.Open(), a.Size(), a.ID(), e.Summary)
	return e
}

// Why says why a task waits, or why it went where it did.
func (x *Explainer) Why(t *task.Task) activity.Explanation {
	e := activity.Explanation{Task: t.ID(), State: t.State(), Reasons: []activity.Reason{}}
	switch {
	case t.Class() != nil && x.recovery.Resyncing():
		waitsBriefly(&e, activity.Mustering, resyncReason)
	case t.Class() != nil:
		x.whyBlocked(t, &e)
	case t.Delayed():
		reason := x.delayReason(t)
		e.Summary = fmt.Sprintf("%s %s. Attempt %d ended: %s.", t.ID(), reason.Detail, t.Attempts(), t.Reason())
		e.Reasons = append(e.Reasons, reason)
		e.WaitingHelps = new(true)
		e.ExpectedStart = task.OptionalTime(t.RetryAt())
	case t.Pending() && t.Array() != nil && !t.AwaitsOthers():
		x.whyUncreated(t, &e)
	case t.Pending():
		x.whyDependent(t, &e)
	case t.Attempts() == 0:
		e.Summary = fmt.Sprintf("%s never ran: %s.", t.ID(), t.Reason())
		e.Waited = x.waited[t]
	default:
		x.whyPlaced(t, &e)
	}
	return e
}

func waitsBriefly(e *activity.Explanation, code activity.Code, detail string) {
	e.Summary = e.Task + " waits: " + detail + "."
	e.Reasons = append(e.Reasons, activity.Reason{Code: code, Hosts: []string{}, Detail: detail})
	e.WaitingHelps = new(true)
}

func (x *Explainer) whyPlaced(t *task.Task, e *activity.Explanation) {
	h, why := t.Host(), t.Last().Why
	e.Summary = fmt.Sprintf("%s went to %s: %s.", t.ID(), h.ID(), why)
	if t.Done() {
		e.Summary += " " + sentence(t.Reason())
	} else if t.Reason() != "" {
		e.Summary += fmt.Sprintf(" It ended as %s: %s.", t.State(), t.Reason())
	}
	e.Reasons = append(e.Reasons, reasonOn(h, why.Code, why.String()))
	if t.Unreachable() {
		detail := x.Tasks.DescribeWait(t, x.Config.HostTimeout)
		e.Summary += " Now it is unreachable: " + detail + "."
		e.Reasons = append(e.Reasons, reasonOn(h, activity.Unreachable, detail))
	}
	if by := t.Preemptor(); by != nil {
		detail := fmt.Sprintf("it is being preempted for %s, as queue %s is under its guarantee", by.ID(), by.Queue().Path())
		e.Summary += " Now " + detail + "."
		e.Reasons = append(e.Reasons, reasonOn(h, activity.Preemption, detail))
	}
	e.Waited = x.waited[t]
	e.Excluded = why.Excluded()
}

// whyUncreated explains a member of an array by one that asks the same and waits for a host.
func (x *Explainer) whyUncreated(t *task.Task, e *activity.Explanation) {
	members := t.Array().Members()
	i := slices.IndexFunc(members, func(m *task.Task) bool { return m.Class() != nil && m.Attempts() == 0 })
	if i < 0 {
		waitsBriefly(e, activity.Gang, "the worker is still taking in the large submission that it came with")
		return
	}
	*e = x.Why(members[i])
	e.Task = t.ID()
	e.Summary = fmt.Sprintf("%s is behind %s, which asks the same. %s", t.ID(), members[i].ID(), e.Summary)
}

func (x *Explainer) whyBlocked(t *task.Task, e *activity.Explanation) {
	d := x.diagnose(t, nil)
	e.Summary = t.ID() + " waits: " + d.Summary
	e.Reasons = d.Reasons
	e.Nearest = d.Nearest
	e.Excluded = d.Excluded
	e.WaitingHelps = &d.WaitingHelps
	if first := t.Class().First(); first != t && t.Gang() == nil && t.Reservation() == nil {
		e.Summary += fmt.Sprintf(" Task %s asks the same and is ahead of it.", first.ID())
	}
	e.ExpectedStart = task.OptionalTime(x.scheduler.EstimateStart(t))
	switch {
	case e.ExpectedStart == nil:
	case t.Reservation() != nil:
		e.Summary += fmt.Sprintf(" It should start within %s.", x.until(*e.ExpectedStart))
	default:
		e.Summary += fmt.Sprintf(" Timeouts make room for it within %s, unless other tasks go first.", x.until(*e.ExpectedStart))
	}
	if t.Reason() != "" {
		e.Summary += fmt.Sprintf(" Attempt %d ended: %s.", t.Attempts(), t.Reason())
	}
}

// whyDependent also warns of what will block the task once the others have ended.
func (x *Explainer) whyDependent(t *task.Task, e *activity.Explanation) {
	reason, d := x.dependencyReason(t), x.scheduler.DiagnoseLater(t)
	e.Summary = t.ID() + " " + reason.Detail + "."
	e.Reasons = []activity.Reason{reason}
	e.WaitingHelps = &d.WaitingHelps
	if !d.WaitingHelps {
		e.Summary += " Besides, " + d.Summary
		e.Reasons = append(e.Reasons, d.Reasons...)
		e.Nearest = d.Nearest
		e.Excluded = d.Excluded
	} else if before := x.stuckPredecessor(t); before != nil {
		e.Summary += fmt.Sprintf(" Waiting will not help while no host suits %s: ask why of that task.", before.ID())
		e.WaitingHelps = new(false)
	}
}

// stuckPredecessor returns a task that t waits for, directly or not, and that waiting does not help.
func (x *Explainer) stuckPredecessor(t *task.Task) *task.Task {
	found := []*task.Task{t}
	for i := 0; i < len(found); i++ {
		for _, id := range found[i].Spec().After {
			before := x.Tasks.Find(id)
			if a := x.Tasks.Array(id); a != nil {
				before = a.FirstPending()
			}
			if before == nil || !before.Pending() || slices.Contains(found, before) {
				continue
			}
			if len(found) > maxPredecessors {
				return nil
			}
			if !x.scheduler.DiagnoseLater(before).WaitingHelps {
				return before
			}
			found = append(found, before)
		}
	}
	return nil
}
