package pass

import (
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/queue"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	// reservedShare keeps most of a pool working: no reservation begins while one host in this many is reserved.
	reservedShare = 4
	// maxSearches is how many classes look for a reservation in one tick, unless they have maxMembers tasks to place.
	maxSearches, maxMembers = 16, 1000
	// stallFactor is how many times Config.ReserveAfter a reservation may go without progress.
	// That doubles with each change of host, up to maxDoublings times, so some reservation outlasts any task.
	stallFactor, maxDoublings = 5, 12
)

// watch is what the writer has seen of a host's reservation.
type watch struct {
	of *task.Reservation
	// tried is the reservation's Departures when it was last tried.
	tried int
	// extended is when the reservation was kept for want of a better host, and extendedAfter its Departures then.
	extended      time.Time
	extendedAfter int
}

func (p *Scheduler) watchOf(r *task.Reservation) *watch {
	w := p.watches[r.Host()]
	if w == nil || w.of != r {
		w = &watch{of: r}
		p.watches[r.Host()] = w
	}
	return w
}

// idleFor returns how long a reservation has gone without progress, or since it was last extended.
func (p *Scheduler) idleFor(r *task.Reservation) time.Duration {
	if w := p.watchOf(r); !w.extended.IsZero() && w.extendedAfter == r.Departures() {
		return p.Now().Sub(w.extended)
	}
	return p.Now().Sub(r.Progress())
}

// roomToReserve leaves out of the share, up to half the pool, the hosts where nothing
// has ended for a while, or one long task would keep everyone else from reserving.
func (p *Scheduler) roomToReserve() bool {
	reservations, hosts, moving := p.Tasks.Reservations(), p.Hosts.Len(), 0
	for _, r := range reservations {
		if p.idleFor(r) < p.Config.ReserveAfter {
			moving++
		}
	}
	return moving < max(1, hosts/reservedShare) && len(reservations) < (hosts+1)/2
}

// reserve lets classes that have waited long keep hosts from new work, since smaller
// tasks could otherwise keep every host busy for ever.
func (p *Scheduler) reserve() {
	due := p.dueClasses()
	for searches, members := 0, 0; searches < maxSearches && members < maxMembers; searches++ {
		leaves := p.Queues.Leaves()
		i := slices.IndexFunc(leaves, func(q *queue.Queue) bool { return len(due[q]) > 0 })
		if i < 0 {
			return
		}
		q := leaves[i]
		c := due[q][0]
		due[q] = due[q][1:]
		members += len(c.Unit())
		if p.reserveInstead(c) {
			continue
		}
		if c.heldForOwner != nil {
			p.beginStarving(c)
		} else if p.roomToReserve() && !p.reserveFor(c) {
			return
		}
	}
}

// dueClasses returns each leaf's most urgent classes that have waited long, for a host or for their owner's limit.
func (p *Scheduler) dueClasses() map[*queue.Queue][]*class {
	room := p.roomToReserve()
	// Without room for another reservation, only a priority above the lowest that has one can get any.
	lowest := map[*queue.Queue]int{}
	for _, r := range p.Tasks.Reservations() {
		q, priority := r.First().Queue(), r.First().Spec().Priority
		if least, known := lowest[q]; !r.Preempts() && (!known || priority < least) {
			lowest[q] = priority
		}
	}
	due := map[*queue.Queue][]*class{}
	for _, c := range p.classes {
		if !p.isDue(c) {
			continue
		}
		q := c.Queue()
		if least, known := lowest[q]; !room && c.heldForOwner == nil && (!known || c.Priority() <= least) {
			continue
		}
		if at, _ := slices.BinarySearchFunc(due[q], c, (*class).compare); at < maxSearches {
			longer := slices.Insert(due[q], at, c)
			due[q] = longer[:min(len(longer), maxSearches)]
		}
	}
	return due
}

func (p *Scheduler) isDue(c *class) bool {
	now := p.Now()
	if c.heldForOwner == nil && !p.fitsNowhere(c) || c.Reserved() > 0 || now.Before(c.notBefore) {
		return false
	}
	return min(now.Sub(c.First().PendingSince()), now.Sub(c.served)) >= p.Config.ReserveAfter
}

// reserveFor reserves hosts for a class's unit if it can. It returns false if only
// other reservations are in the way: later classes must then let those run out.
func (p *Scheduler) reserveFor(c *class) bool {
	c.wantsReservation = false
	unit, over := c.Unit(), c.overrun()
	hosts := p.hostsToReserve(unit, p.unreserved)
	switch {
	case hosts != nil && over.Code == "":
		c.failures = 0
		p.reserveAll(unit, hosts)
	case hosts != nil && over.Code == activity.QueueMax:
		c.wantsReservation = true
		p.wake(c)
	case hosts == nil && c.Gang() != nil && over.Code == "" && p.hostsToReserve(unit, anyHost) != nil:
		return false
	default:
		if hosts == nil {
			p.endStarving(c)
		}
		c.notBefore = p.Now().Add(p.Config.ReserveAfter / 4 << min(c.failures, 4))
		c.failures++
	}
	return true
}

func anyHost(*host.Host) bool { return true }

func (p *Scheduler) unreserved(h *host.Host) bool { return p.Tasks.ReservationOn(h) == nil }

func (p *Scheduler) reserveAll(unit []*task.Task, hosts []*host.Host) {
	for i, t := range unit {
		p.Decide(&change.Reserved{TaskRef: t.RefOn(hosts[i], 0)})
		p.Records.Reserved(t, activity.Reserved)
	}
	for _, h := range slices.Compact(slices.Clone(hosts)) {
		if p.Tasks.EstimateFor(p.Tasks.ReservationOn(h)).Replicas {
			p.replicas.Rebalance("host "+h.ID()+" is reserved for "+h.ReservedFor, "")
		}
	}
}

func (p *Scheduler) unreserve(t *task.Task, reason string) {
	p.Decide(&change.Unreserved{TaskRef: t.RefOn(t.Reservation().Host(), 0), Reason: reason})
}

// moveStalledReservations moves the reservations that are getting nowhere, if there is another place for them.
func (p *Scheduler) moveStalledReservations() {
	for _, earlier := range slices.Clone(p.Tasks.Reservations()) {
		if r := p.Tasks.ReservationOn(earlier.Host()); r != nil && !r.Preempts() {
			p.moveIfStalled(r)
		}
	}
}

func (p *Scheduler) moveIfStalled(r *task.Reservation) {
	t := r.First()
	c := p.classes[t.Class()]
	timeout := stallFactor * p.Config.ReserveAfter << min(c.switches, maxDoublings)
	stuck := p.replicas.StuckOn(r.Host()) != nil
	if stuck {
		timeout /= stallFactor
	}
	if estimate := p.Tasks.EstimateFor(r); p.idleFor(r) < timeout || estimate.Blockers == 0 || !estimate.Ready.IsZero() {
		return
	}
	unit := t.Unit()
	hosts := p.hostsToReserve(unit, func(h *host.Host) bool {
		other := p.Tasks.ReservationOn(h)
		return other == nil || other != r && t.Gang() != nil && other.First().Gang() == t.Gang()
	})
	if hosts == nil && !stuck {
		w := p.watchOf(r)
		w.extended = p.Now()
		w.extendedAfter = r.Departures()
		return
	}
	c.switches++
	if stuck {
		p.unreserve(t, "a replica on the host has nowhere to go")
	} else {
		p.unreserve(t, "no work has left the host for "+api.Duration(timeout).String())
	}
	if hosts != nil {
		p.reserveAll(unit, hosts)
	} else {
		c.notBefore = p.Now().Add(stallFactor * timeout)
	}
}

// fulfil places those of a reservation's tasks that fit its host now, without a second look at any limit.
func (p *Scheduler) fulfil(r *task.Reservation) {
	w := p.watchOf(r)
	renewed := w.tried != r.Departures()
	w.tried = r.Departures()
	// One whose victims have gone comes first, or it would lose their room to one that can still make its own.
	tasks := slices.Clone(r.Tasks())
	slices.SortStableFunc(tasks, func(a, b *task.Task) int { return len(a.Victims()) - len(b.Victims()) })
	for _, t := range tasks {
		if t.Reservation() == nil {
			continue // It was cancelled with one before it.
		}
		c := p.classes[t.Class()]
		if t.Gang() != nil {
			if !slices.Contains(p.reservedGangs, c) {
				p.reservedGangs = append(p.reservedGangs, c)
			}
			return
		}
		if choice, ok := placement.OfferReserved(r.Host().Host, p.Tasks.Demand(t)); ok {
			c.served = p.Now()
			p.assign(c, []*task.Task{t}, []placement.Choice{choice})
		} else if renewed {
			p.Records.Reserved(t, activity.ReReserved)
		}
	}
}

// tryReservedGang does not wait for the gang's queue, which the gang's own reservation may stall.
// If a reserved host must first let a higher priority be tried, it returns that host instead.
func (p *Scheduler) tryReservedGang(c *class) (deferred *host.Host) {
	if c.Reserved() == 0 {
		return nil
	}
	if h := c.First().Reservation().Host(); p.defersToPriority(h) {
		return h
	}
	unit := c.Unit()
	choices, group := p.chooseForGang(c, unit)
	if choices != nil {
		p.assign(c, unit, choices)
	} else if p.fitsNowhere(c) {
		p.park(c, group)
	}
	return nil
}

const (
	// assumedKillGrace is for an agent that does not say what its own is.
	assumedKillGrace = 10 * time.Second
	startTime        = 2 * time.Second
)

// backfillWindow returns the longest timeout of a task that may use a reserved host meanwhile, or zero.
func (p *Scheduler) backfillWindow(h *host.Host) time.Duration {
	r := p.Tasks.ReservationOn(h)
	if r == nil || r.Preempts() {
		return 0
	}
	start := p.Tasks.ExpectedStart(r.First())
	if start.IsZero() {
		return 0
	}
	// The task needs a moment to start, and its agent's grace between TERM and KILL to stop.
	grace := assumedKillGrace
	if given := h.Spec().KillGrace; given != nil {
		grace = time.Duration(*given)
	}
	return max(0, start.Sub(p.Now())-grace-startTime)
}

// EstimateStart returns when a waiting task should start, or zero. Without a reservation that holds
// only if nothing goes ahead, so it is given only for the first of a class that no limit holds.
func (p *Scheduler) EstimateStart(t *task.Task) time.Time {
	c := p.classes[t.Class()]
	if t.Reservation() != nil || c.ticket == nil || t != c.First() || p.Limit(c.Class).Code != "" {
		return p.Tasks.ExpectedStart(t)
	}
	best := p.candidates(c.Demand(), 1, p.unreserved)
	if len(best) == 0 {
		return time.Time{}
	}
	return p.Tasks.EstimateStart(best[0], c.Demand()).Ready
}
