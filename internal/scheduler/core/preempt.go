package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	preemptEvery = 3 * time.Second
	// overBy is how far past its guarantee a queue must be to lose tasks.
	overBy = 1.1
	// roundShare is the part of the pool after which a round takes no more.
	roundShare = 0.1
	// A round looks at so many lines of a queue, tasks of a line, and hosts for a line.
	roundLines, roundTasks, roundHosts = 8, 256, 256
	// maxTrials bounds the sets of victims that are tried on one host.
	maxTrials = 256
)

// preempting is the pool's part in preemption.
type preempting struct {
	// warned lists the victims whose grace has not run out.
	warned []*task
	// lastRound is the writer's own.
	lastRound time.Time
}

// warning is a victim's notice. It lasts until the attempt ends, or is withdrawn with the reservation.
type warning struct {
	by       *task
	deadline time.Time
}

// round is one look for guarantees to take back.
type round struct {
	*State
	// losing is what each queue's victims and reservations are charged, and taken what this round's victims use.
	losing map[*queue]fleet.Amounts
	taken  fleet.Amounts
}

func (s *State) preempt() {
	for _, t := range slices.Clone(s.warned) {
		if !s.now.Before(t.warning.deadline) {
			s.halt(t, "preempted for "+t.warning.by.id+" of queue "+t.warning.by.queue.path, displacing)
		}
	}
	if !s.settings.Preemption.Enabled || s.now.Sub(s.lastRound) < preemptEvery {
		return
	}
	s.lastRound = s.now
	s.dropShortClaims()
	r := round{State: s, losing: map[*queue]fleet.Amounts{}}
	for _, h := range s.reservedHosts {
		for _, t := range h.reservers {
			// What a queue has only reserved must not cost it the tasks that run within its guarantee.
			r.lose(t)
			for _, victim := range t.victims {
				r.lose(victim)
			}
		}
	}
	starved := map[*queue][]*line{}
	for _, l := range s.lines {
		if l.ticket != nil && l.gang == nil && l.queue.guaranteed() {
			starved[l.queue] = append(starved[l.queue], l)
		}
	}
	for _, q := range slices.Clone(s.leaves()) {
		lines := slices.DeleteFunc(starved[q], func(l *line) bool { return l.reserved == 0 && !s.entitled(l.first()) })
		slices.SortFunc(lines, (*line).compare)
		for _, l := range lines[:min(len(lines), roundLines)] {
			r.reclaim(l)
		}
	}
}

// dropShortClaims ends the preempting reservations that their hosts' victims no longer
// make room for, so that the round can choose afresh. Tasks on one host share what is
// freed there, and one that starts or is cancelled spares victims that the rest counted on.
func (s *State) dropShortClaims() {
	for _, h := range slices.Clone(s.reservedHosts) {
		for len(h.reservers) > 0 && h.reservers[0].preempts {
			if _, enough := s.afterPreemptions(h); enough {
				break
			}
			s.giveUp(h.reservers[len(h.reservers)-1], "its victims no longer make enough room")
		}
	}
}

// afterPreemptions sketches a host with its victims gone and the tasks that preempt in
// their place, and reports whether those all fit.
func (s *State) afterPreemptions(h *host) (placement.Sketch, bool) {
	sketch := placement.NewSketch(h.Host)
	for _, t := range h.reservers {
		for _, victim := range t.victims {
			sketch.Remove(victim.id)
		}
	}
	for _, t := range h.reservers {
		if t.preempts && !sketch.Add(s.demand(t)) {
			return sketch, false
		}
	}
	return sketch, true
}

// entitled reports whether a task would leave its queue within its guarantee, and within all limits.
func (s *State) entitled(t *task) bool {
	q, need := t.queue, t.need()
	if t.reservation != nil {
		return q.share <= 1
	}
	after := s.shareOf(q, q.used.Plus(need))
	return after > q.share && after <= 1+1e-9 && q.overrun(t.owner, need, allowance{}).code == ""
}

func (r *round) lose(victim *task) {
	for q := victim.queue; q != nil; q = q.parent {
		r.losing[q] = r.losing[q].Plus(victim.need())
	}
}

// mayLose reports whether a task may be stopped for one of another queue, after some
// others. Its queue, and each above that the two do not share, must be over its guarantee.
func (r *round) mayLose(t *task, to *queue, others []*task) bool {
	if !t.spec.Preemptible || t.gang != nil || t.stopping != "" || t.warning.by != nil || t.queue == to {
		return false
	}
	for q := t.queue; !q.holds(to); q = q.parent {
		used := q.used.Minus(r.losing[q])
		for _, other := range others {
			if q.holds(other.queue) {
				used = used.Minus(other.need())
			}
		}
		if q.guaranteed() && r.shareOf(q, used) <= overBy {
			return false
		}
	}
	return true
}

func (q *queue) holds(leaf *queue) bool {
	for leaf != nil && leaf != q {
		leaf = leaf.parent
	}
	return leaf == q
}

// reclaim makes room for a line's tasks, each time where that takes the fewest victims.
func (r *round) reclaim(l *line) {
	tasks := slices.DeleteFunc(slices.Clone(l.tasks[:min(len(l.tasks), 16*roundTasks)]), func(t *task) bool { return t.preempts })
	slices.SortFunc(tasks, func(a, b *task) int { return cmp.Compare(a.serial, b.serial) })
	var sites []*site
	for i, t := range tasks[:min(len(tasks), roundTasks)] {
		if !r.entitled(t) || r.shareOf(r.root, r.taken) >= roundShare {
			return
		}
		if i == 0 {
			sites = r.sites(l)
		}
		at := r.bestSite(sites, l)
		if at == nil {
			return
		}
		r.takeBack(t, at)
	}
}

func ids(tasks []*task) []string {
	list := make([]string, len(tasks))
	for i, t := range tasks {
		list[i] = t.id
	}
	return list
}

// takeBack reserves a site for a task, ahead of any ordinary reservation, and warns its victims.
func (r *round) takeBack(t *task, at *site) {
	if t.reservation != nil {
		r.displace(t, "it preempts instead")
	}
	if len(at.reservers) > 0 && !at.reservers[0].preempts {
		r.displace(at.reservers[0], "queue "+t.queue.path+" takes back its guarantee there")
	}
	c := t.change(reserved)
	c.Host, c.Preempts = at.ID(), true
	r.decide(c)
	r.lose(t)
	r.step.records.reserved(t, activity.Reserved)
	grace := *cmp.Or(r.settings.Preemption.Grace, new(api.DefaultGrace))
	for _, victim := range at.victims {
		c := victim.change(preemptionDue)
		c.For, c.Deadline = t.id, new(r.now.Add(time.Duration(grace)))
		c.Reason = fmt.Sprintf("it is stopped in %s for %s, as queue %s is under its guarantee", grace, t.id, t.queue.path)
		r.decide(c)
		r.step.records.preempted(victim, c.Reason)
		r.lose(victim)
		r.taken = r.taken.Plus(victim.need())
		at.sketch.Remove(victim.id)
	}
	at.sketch.Add(r.demand(t))
	at.victims = nil
}

// displace ends an ordinary reservation in the course of a round.
func (r *round) displace(of *task, reason string) {
	for _, t := range of.party() {
		for q := t.queue; q != nil; q = q.parent {
			r.losing[q] = r.losing[q].Minus(t.need())
		}
	}
	r.giveUp(of, reason)
}

func (s *State) applyWarning(victim, by *task, deadline time.Time) {
	victim.own().warning, by.own().victims, s.warned = warning{by, deadline}, append(by.victims, victim), append(s.warned, victim)
}

// spare withdraws the warnings that were given for a task.
func (s *State) spare(by *task) {
	for len(by.victims) > 0 {
		s.unwarn(by.victims[0])
	}
}

func (s *State) unwarn(victim *task) {
	if by := victim.warning.by; by != nil {
		same := func(t *task) bool { return t == victim }
		by.victims, s.warned, victim.warning = slices.DeleteFunc(by.victims, same), slices.DeleteFunc(s.warned, same), warning{}
	}
}
