package core

import (
	"fmt"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/pkg/activity"
)

// explain adds to what the hosts say of a waiting task, which may be given, what its
// gang, its reservation and its queue do.
func (s *State) explain(t *task, hosts *placement.Diagnosis) (d placement.Diagnosis) {
	s.resize()
	switch {
	case t.gang != nil:
		d = s.explainGang(t)
	case hosts != nil:
		d = *hosts
	default:
		demand := s.demand(t)
		if t.reservation != nil {
			demand.Task = t.reservation.ReservedFor
		}
		d = s.index.Diagnose(demand)
	}
	if t.reservation != nil {
		r := s.whyReserved(t)
		d.Summary, d.Reasons = d.Summary+" "+sentence(r.Detail), append(slices.Clip(d.Reasons), r)
	} else if r := t.line.limit(); r.Code != "" {
		d.Summary, d.Reasons = r.Detail+". Apart from that, "+d.Summary, slices.Concat([]activity.Reason{r}, d.Reasons)
		if r.Code.Lasting() && d.WaitingHelps {
			d.Overrule("Waiting will not help: ask for less, choose another queue, or have the limit raised.")
		}
	}
	return d
}

func sentence(text string) string { return strings.ToUpper(text[:1]) + text[1:] + "." }

// limit returns what in its queue holds a line back, if anything.
func (l *line) limit() activity.Reason {
	q := l.queue
	if over := l.overrun(); over.code != "" {
		return over.reason(l.need())
	}
	if !q.hasTurn() && q.stalledBy.code == activity.QueueOrder {
		return activity.Reason{Code: activity.QueueOrder, Subject: q.stalledBy.resource, Hosts: []string{}, Detail: fmt.Sprintf(
			"a queue that comes before %s waits for %s under the maximum of queue %s", q.path, q.stalledBy.resource, q.stalledBy.queue.path)}
	}
	if !q.hasTurn() && q.stalledOn != l && q.stalledOn.compare(l) < 0 {
		return activity.Reason{Code: activity.QueueOrder, Hosts: []string{}, Detail: fmt.Sprintf(
			"it is behind %s, which waits for room under the maximum of queue %s or one above it", q.stalledOn.first().id, q.path)}
	}
	return activity.Reason{}
}

func (s *State) whyReserved(t *task) activity.Reason {
	h := t.reservation
	r := activity.Reason{Code: activity.Reservation, Count: 1, Hosts: []string{h.ID()}, Detail: "host " + h.ID() + " is reserved for it"}
	switch {
	case t.preempts && len(t.victims) > 0:
		names := ids(t.victims[:min(len(t.victims), maxNamedTasks)])
		r.Code, r.Detail = activity.Preemption, r.Detail+", where it preempts "+strings.Join(names, ", ")
	case !t.preempts && s.outlookOf(h).replicas:
		r.Detail += ", and its replicas are being moved away"
		if i := slices.IndexFunc(s.plan.unplaced, func(u activity.Shortfall) bool { return u.Stays == h.ID() }); i >= 0 {
			r.Detail += fmt.Sprintf(", but %s/%d has nowhere to go", s.plan.unplaced[i].Service, s.plan.unplaced[i].Partition)
		}
	}
	return r
}
