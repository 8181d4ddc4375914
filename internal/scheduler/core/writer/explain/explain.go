// Package explain says why tasks wait: in their `queued` events, in activity records, and
// in answers to `why`. Nothing that it finds makes a difference to any decision.
package explain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/pass"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

const resyncReason = "a worker has taken over, and first hears from the hosts"

// maxNamedTasks is how many other tasks a reason names.
const maxNamedTasks = 5

// Scheduler knows what holds waiting tasks back.
type Scheduler interface {
	Limit(*task.Class) activity.Reason
	DiagnoseGang(*task.Task) placement.Diagnosis
	DiagnoseLater(*task.Task) placement.Diagnosis
	EstimateStart(*task.Task) time.Time
	ParkedBehind(*task.Class) *task.Class
	GangStats() pass.GangStats
}

// Replicas knows which replicas cannot leave a reserved host.
type Replicas interface {
	StuckOn(*host.Host) *activity.Shortfall
}

// Recovery knows whether the writer still waits for its hosts.
type Recovery interface {
	Resyncing() bool
}

// Explainer keeps the latest diagnosis of each class of waiting tasks.
type Explainer struct {
	*step.Step
	scheduler Scheduler
	replicas  Replicas
	recovery  Recovery

	reviews map[*task.Class]*review
	// unrecorded has the classes with tasks that no record names yet. rotation has the
	// classes that have been explained, the least recently reviewed first.
	unrecorded, rotation []*review
	// recordedArrays has the arrays for which a record says why they wait.
	recordedArrays map[*task.Array]bool
	// waited is what last kept each task waiting.
	waited map[*task.Task][]activity.Reason
}

// New returns an explainer without diagnoses.
func New(s *step.Step, scheduler Scheduler, replicas Replicas, recovery Recovery) *Explainer {
	return &Explainer{
		Step: s, scheduler: scheduler, replicas: replicas, recovery: recovery,
		reviews: map[*task.Class]*review{}, recordedArrays: map[*task.Array]bool{}, waited: map[*task.Task][]activity.Reason{},
	}
}

// TaskLeavingClass notes what kept a task waiting.
func (x *Explainer) TaskLeavingClass(t *task.Task) {
	if r := x.reviews[t.Class()]; r != nil && r.diagnosis != nil && !t.PendingSince().Equal(x.Now()) {
		x.waited[t] = r.diagnosis.Reasons
	}
}

// ClassRemoved drops what is kept about a class.
func (x *Explainer) ClassRemoved(c *task.Class) { delete(x.reviews, c) }

// TaskForgotten drops what is kept about a task.
func (x *Explainer) TaskForgotten(t *task.Task) {
	delete(x.waited, t)
	if a := t.Array(); a != nil && a.Open() == 0 {
		delete(x.recordedArrays, a)
	}
}

// AnnounceWaits gives each task that this step left waiting its `queued` event.
func (x *Explainer) AnnounceWaits() {
	var announced map[*task.Task]bool
	for _, t := range x.Waiting() {
		if !t.Pending() || announced[t] {
			continue
		}
		if announced == nil {
			announced = make(map[*task.Task]bool, len(x.Waiting()))
		}
		announced[t] = true
		c := &change.Queued{TaskRef: t.Ref(), Reason: "no host can take it now"}
		switch {
		case t.Delayed():
			c.Reason = x.delayReason(t).Detail
		case t.Class() == nil:
			c.Reason = x.dependencyReason(t).Detail
			x.Records.Dependent(t, c.Reason)
		default:
			if x.recovery.Resyncing() {
				c.Reason = resyncReason
			}
			x.recordOnce(t)
		}
		x.Decide(c)
	}
}

func (x *Explainer) delayReason(t *task.Task) activity.Reason {
	detail := fmt.Sprintf("pauses for %s before attempt %d", x.until(t.RetryAt()), t.Attempts()+1)
	return activity.Reason{Code: activity.RetryDelay, Hosts: []string{}, Detail: detail}
}

// until returns the time that is left, in whole seconds and at least one.
func (x *Explainer) until(at time.Time) api.Duration {
	return api.Duration(max(time.Second, at.Sub(x.Now()).Round(time.Second)))
}

// dependencyReason names the tasks that t still waits for.
func (x *Explainer) dependencyReason(t *task.Task) activity.Reason {
	var names []string
	more := ""
	for _, id := range t.Spec().After {
		in := x.Tasks.StateOf(id)
		if in == "" || in.Final() {
			continue
		}
		if len(names) == maxNamedTasks {
			more = " and more"
			break
		}
		names = append(names, id+" ("+string(in)+")")
	}
	return activity.Reason{Code: activity.Dependency, Hosts: []string{}, Detail: "waits for " + strings.Join(names, ", ") + more}
}

// diagnose adds to what the hosts say of a waiting task, which may be given, what its gang, its reservation and its queue do.
func (x *Explainer) diagnose(t *task.Task, ofHosts *placement.Diagnosis) (d placement.Diagnosis) {
	x.Queues.Refresh()
	reservation := t.Reservation()
	switch {
	case t.Gang() != nil:
		d = x.scheduler.DiagnoseGang(t)
	case ofHosts != nil:
		d = *ofHosts
	default:
		demand := x.Tasks.Demand(t)
		if reservation != nil {
			demand.Task = reservation.First().ID()
		}
		d = x.Index.Diagnose(demand)
	}
	if reservation != nil {
		r := x.reservationReason(t)
		d.Summary += " " + sentence(r.Detail)
		d.Reasons = append(slices.Clip(d.Reasons), r)
	} else if r := x.scheduler.Limit(t.Class()); r.Code != "" {
		d.Summary = r.Detail + ". Apart from that, " + d.Summary
		d.Reasons = slices.Concat([]activity.Reason{r}, d.Reasons)
		if r.Code.Lasting() && d.WaitingHelps {
			d.SetWaitingFutile("Waiting will not help: ask for less, choose another queue, or have the limit raised.")
		}
	}
	return d
}

func sentence(text string) string { return strings.ToUpper(text[:1]) + text[1:] + "." }

func reasonOn(h *host.Host, code activity.Code, detail string) activity.Reason {
	return activity.Reason{Code: code, Count: 1, Hosts: []string{h.ID()}, Detail: detail}
}

func (x *Explainer) reservationReason(t *task.Task) activity.Reason {
	h := t.Reservation().Host()
	r := reasonOn(h, activity.Reservation, "host "+h.ID()+" is reserved for it")
	switch victims := t.Victims(); {
	case len(victims) > 0:
		r.Code = activity.Preemption
		r.Detail += ", where it preempts " + strings.Join(task.IDs(victims[:min(len(victims), maxNamedTasks)]), ", ")
	case !t.Preempts() && x.Tasks.EstimateFor(t.Reservation()).Replicas:
		r.Detail += ", and its replicas are being moved away"
		if stuck := x.replicas.StuckOn(h); stuck != nil {
			r.Detail += fmt.Sprintf(", but %s/%d has nowhere to go", stuck.Service, stuck.Partition)
		}
	}
	return r
}
