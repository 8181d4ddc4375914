package pass

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/queue"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	preemptEvery = 3 * time.Second
	// overBy is how far past its guarantee a queue must be to lose tasks.
	overBy = 1.1
	// roundShare is the part of the pool after which a round takes no more.
	roundShare = 0.1
	// A round looks at so many classes of a queue, tasks of a class, and hosts for a class.
	roundClasses = 8
	roundTasks   = 256
	roundHosts   = 256
)

// round is one search for guarantees to take back.
type round struct {
	*Scheduler
	// losing is what each queue's victims and reservations are charged, and taken what this round's victims use.
	losing map[*queue.Queue]fleet.Amounts
	taken  fleet.Amounts
}

// preempt stops the victims whose grace has run out, and now and then runs a round.
func (p *Scheduler) preempt() {
	for _, t := range slices.Clone(p.Tasks.Warned()) {
		if by := t.Preemptor(); !p.Now().Before(t.PreemptAt()) {
			p.lifecycle.Displace(t, "preempted for "+by.ID()+" of queue "+by.Queue().Path())
		}
	}
	if !p.Settings().Preemption.Enabled || p.Now().Sub(p.lastPreempt) < preemptEvery {
		return
	}
	p.lastPreempt = p.Now()
	p.dropShortReservations()
	r := round{Scheduler: p, losing: map[*queue.Queue]fleet.Amounts{}}
	for _, reservation := range p.Tasks.Reservations() {
		for _, t := range reservation.Tasks() {
			// What a queue has only reserved must not cost it the tasks that run within its guarantee.
			r.discount(t, t.Need())
			for _, victim := range t.Victims() {
				r.discount(victim, victim.Need())
			}
		}
	}
	blocked := map[*queue.Queue][]*class{}
	for _, c := range p.classes {
		if q := c.Queue(); c.ticket != nil && q.Guaranteed() {
			blocked[q] = append(blocked[q], c)
		}
	}
	for _, q := range slices.Clone(p.Queues.Leaves()) {
		classes := slices.DeleteFunc(blocked[q], func(c *class) bool { return c.Reserved() == 0 && !p.entitled(c.First()) })
		slices.SortFunc(classes, (*class).compare)
		for _, c := range classes[:min(len(classes), roundClasses)] {
			r.makeRoom(c)
		}
	}
}

// dropShortReservations ends the preempting reservations that their hosts' victims no longer
// make room for, so that the round can choose afresh. Tasks on one host share what is
// freed there, and one that starts or is cancelled spares victims that the rest counted on.
func (p *Scheduler) dropShortReservations() {
	for _, r := range slices.Clone(p.Tasks.Reservations()) {
		for len(r.Tasks()) > 0 && r.Preempts() {
			if _, enough := p.afterPreemptions(r.Host()); enough {
				break
			}
			p.unreserve(r.Tasks()[len(r.Tasks())-1], "its victims no longer make enough room")
		}
	}
}

// afterPreemptions sketches a host with its victims gone and the tasks that preempt in
// their place, and reports whether those all fit.
func (p *Scheduler) afterPreemptions(h *host.Host) (placement.TrialHost, bool) {
	sketch, r := placement.NewTrialHost(h.Host), p.Tasks.ReservationOn(h)
	if r == nil {
		return sketch, true
	}
	for _, t := range r.Tasks() {
		for _, victim := range t.Victims() {
			sketch.Remove(victim.ID())
		}
	}
	for _, t := range r.Tasks() {
		if t.Preempts() && !sketch.Add(p.Tasks.Demand(t)) {
			return sketch, false
		}
	}
	return sketch, true
}

// entitled reports whether a task would leave its queue within its guarantee, and within all limits.
func (p *Scheduler) entitled(t *task.Task) bool {
	q := t.Queue()
	if t.Reservation() != nil {
		return q.Share() <= 1
	}
	after := p.Queues.ShareOf(q, q.Used().Plus(t.Need()))
	return after > q.Share() && after <= 1+1e-9 && q.Overrun(t.Owner(), t.Need(), queue.Discount{}).Code == ""
}

// discount leaves some amounts out of the use of a task's queues, for the rest of the round.
func (r *round) discount(t *task.Task, amounts fleet.Amounts) {
	for q := t.Queue(); q != nil; q = q.Parent() {
		r.losing[q] = r.losing[q].Plus(amounts)
	}
}

// mayLose reports whether a task may be stopped for one of another queue, after some
// others. Its queue, and each above that the two do not share, must be over its guarantee.
func (r *round) mayLose(t *task.Task, to *queue.Queue, others []*task.Task) bool {
	if !t.Spec().Preemptible || t.Gang() != nil || t.Stopping() || t.Preemptor() != nil || t.Queue() == to {
		return false
	}
	for q := t.Queue(); !q.Contains(to); q = q.Parent() {
		used := q.Used().Minus(r.losing[q])
		for _, other := range others {
			if q.Contains(other.Queue()) {
				used = used.Minus(other.Need())
			}
		}
		if q.Guaranteed() && r.Queues.ShareOf(q, used) <= overBy {
			return false
		}
	}
	return true
}

// makeRoom preempts for a class's tasks, each time where that takes the fewest victims.
func (r *round) makeRoom(c *class) {
	early := c.Tasks()[:min(c.Len(), 16*roundTasks)]
	tasks := slices.DeleteFunc(slices.Clone(early), (*task.Task).Preempts)
	slices.SortFunc(tasks, task.BySerial)
	var sites []*site
	for i, t := range tasks[:min(len(tasks), roundTasks)] {
		if !r.entitled(t) || r.Queues.ShareOf(r.Queues.Root(), r.taken) >= roundShare {
			return
		}
		if i == 0 {
			sites = r.sites(c)
		}
		at := r.bestSite(sites, c)
		if at == nil {
			return
		}
		r.takeBack(t, at)
	}
}

// takeBack reserves a site for a task, ahead of any ordinary reservation, and warns its victims.
func (r *round) takeBack(t *task.Task, at *site) {
	path := t.Queue().Path()
	if t.Reservation() != nil {
		r.endOrdinary(t, "it preempts instead")
	}
	if other := r.Tasks.ReservationOn(at.host); other != nil && !other.Preempts() {
		r.endOrdinary(other.First(), "queue "+path+" takes back its guarantee there")
	}
	r.Decide(&change.Reserved{TaskRef: t.RefOn(at.host, 0), Preempts: true})
	r.discount(t, t.Need())
	r.Records.Reserved(t, activity.Reserved)
	grace := *cmp.Or(r.Settings().Preemption.Grace, new(api.DefaultGrace))
	reason := fmt.Sprintf("it is stopped in %s for %s, as queue %s is under its guarantee", grace, t.ID(), path)
	for _, victim := range at.victims {
		r.Decide(&change.Preempting{TaskRef: victim.Ref(), For: t.ID(), StopAt: r.Now().Add(time.Duration(grace)), Reason: reason})
		r.Records.Preempted(victim, reason)
		r.discount(victim, victim.Need())
		r.taken = r.taken.Plus(victim.Need())
		at.sketch.Remove(victim.ID())
	}
	at.sketch.Add(r.Tasks.Demand(t))
	at.victims = nil
}

// endOrdinary ends a reservation that does not preempt, in the course of a round.
func (r *round) endOrdinary(of *task.Task, reason string) {
	for _, t := range of.Unit() {
		r.discount(t, t.Need().Times(-1))
	}
	r.unreserve(of, reason)
}
