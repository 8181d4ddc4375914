// Package pass decides where waiting tasks run: placement, reservation and preemption. It owns the
// scheduling queue, which says for each class of waiting tasks whether a try is worth making.
package pass

import (
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/activity"
)

// MaxChanges is how many changes a pass makes before it leaves its ready classes to the next step.
const MaxChanges = 2 * step.MaxChanges

// Lifecycle stops and cancels tasks.
type Lifecycle interface {
	CancelIfCovered(*task.Task) bool
	Displace(t *task.Task, reason string)
}

// Quarantine tries suspect hosts one task at a time.
type Quarantine interface {
	Placed(*task.Task)
	HasProbation(fleet.Work) bool
}

// Replicas moves replicas off reserved hosts.
type Replicas interface {
	Rebalance(cause, trace string) string
	StuckOn(*host.Host) *activity.Shortfall
}

// Scheduler runs the passes.
type Scheduler struct {
	*step.Step
	lifecycle  Lifecycle
	quarantine Quarantine
	replicas   Replicas

	classes map[*task.Class]*class
	// queues is indexed by Queue.ID.
	queues []*queueState
	gangs  parkedGangs
	// oversized holds the classes that ask for more than a limit ever allows, and incomplete the gangs that lack a member.
	oversized, incomplete classSet

	// opened is a stack of the hosts that may have room for a blocked class.
	opened   []*host.Host
	isOpened map[*host.Host]bool
	// woken lists the classes that opened hosts have made ready in this pass.
	woken []*class
	// reservedGangs lists the gangs whose reserved hosts have new room.
	reservedGangs []*class
	cutShort      bool

	watches     map[*host.Host]*watch
	lastPreempt time.Time
}

// New returns a scheduler for which every class is ready and every host is opened.
func New(s *step.Step, lifecycle Lifecycle, quarantine Quarantine, replicas Replicas) *Scheduler {
	p := &Scheduler{
		Step: s, lifecycle: lifecycle, quarantine: quarantine, replicas: replicas,
		classes: map[*task.Class]*class{}, oversized: classSet{}, incomplete: classSet{},
		isOpened: map[*host.Host]bool{}, watches: map[*host.Host]*watch{},
	}
	p.QueuesReplaced()
	for c := range s.Tasks.Classes() {
		p.ClassAdded(c)
	}
	for _, h := range slices.Backward(s.Hosts.All()) {
		p.HostOpened(h)
	}
	return p
}

// Opened returns the hosts that may have gained room since the last pass.
func (p *Scheduler) Opened() []*host.Host { return p.opened }

// Behind reports whether the last pass stopped with classes still ready.
func (p *Scheduler) Behind() bool { return p.cutShort }

// Tick runs a pass that also retries parked gangs, and then preempts and reserves for what is left waiting.
func (p *Scheduler) Tick() {
	p.gangs.sweeping = true
	// The task that a queue gave way to may since have lost its host, which nothing announces.
	for _, q := range p.queues {
		q.unstall()
	}
	p.Place()
	// Only after a whole pass is it known what does not fit.
	if !p.cutShort {
		p.preempt()
		p.moveStalledReservations()
		p.reserve()
	}
}

// Place is one pass. Afterwards no task that its queue's limits allow fits any host, though a gang may be
// left for a later tick. A pass that has placed many stops short, and leaves its ready classes to the next step.
//
// When a host gains room, it wakes the highest-priority blocked class that fits it, in the first queue that
// has one, and is offered again once that class has been tried. So queues go by their shares, classes strictly
// by priority and arrival, and a freed slot touches only the classes that could use it.
func (p *Scheduler) Place() {
	// deferred has the reserved hosts that first let a higher priority be tried.
	var deferred []*host.Host
	limit := p.Changes() + MaxChanges
	p.cutShort = false
	for {
		for len(p.opened) > 0 {
			h := pop(&p.opened)
			p.isOpened[h] = false
			if p.defersToPriority(h) {
				deferred = append(deferred, h)
			} else {
				p.offer(h)
			}
		}
		if len(p.reservedGangs) > 0 {
			if h := p.tryReservedGang(pop(&p.reservedGangs)); h != nil {
				deferred = append(deferred, h)
			}
			continue
		}
		c := p.nextReady()
		if c != nil && p.Changes() >= limit {
			p.cutShort = true
			break
		}
		if c != nil {
			p.reopenWaker(c)
			p.try(c)
			p.wakeForOwner(c.queue, c.Owner())
		} else if len(deferred) > 0 {
			p.reopen(&deferred)
		} else if !p.wakeNextParked() {
			break
		}
	}
	p.reopen(&deferred)
	p.reopenWakers()
	p.gangs.endPass()
}

func (p *Scheduler) reopen(hosts *[]*host.Host) {
	for len(*hosts) > 0 {
		p.HostOpened(pop(hosts))
	}
}

// nextReady returns the most urgent ready class of the first leaf that is not stalled, or nil.
func (p *Scheduler) nextReady() *class {
	for _, leaf := range p.Queues.Leaves() {
		if q := p.queueOf(leaf); len(q.ready) > 0 && !q.stalled() {
			return q.ready[0]
		}
	}
	return nil
}

// offer finds the next use for a host that may have room.
func (p *Scheduler) offer(h *host.Host) {
	p.wakeHolders(h)
	if r := p.Tasks.ReservationOn(h); r != nil {
		p.fulfil(r)
	}
	for _, leaf := range p.Queues.Leaves() {
		q := p.queueOf(leaf)
		for c := p.bestBlocked(q, h); c != nil; c = p.bestBlocked(q, h) {
			if !q.stalled() {
				p.wakeBy(c, h)
				return
			}
			// A stalled queue keeps what it could place ready, and the host looks further.
			p.wake(c)
		}
	}
	p.Index.Offered(h.Host)
}

// bestBlocked returns the most urgent blocked class of a leaf that may fit a host, or nil.
func (p *Scheduler) bestBlocked(q *queueState, h *host.Host) *class {
	plain, _ := q.blocked.Best(h.Host, p.backfillWindow(h))
	gang := p.gangs.best(func() (*gangGroup, bool) { return q.blockedGangs.Best(h.Host, p.backfillWindow(h)) })
	return moreUrgent(plain, gang)
}

// moreUrgent returns the first of two classes, either of which may be nil.
func moreUrgent(a, b *class) *class {
	if a == nil || b != nil && b.compare(a) < 0 {
		return b
	}
	return a
}

// try places a ready class's next unit, or has the class wait for whatever it lacks.
func (p *Scheduler) try(c *class) {
	if g := c.Gang(); g != nil {
		p.Unpark(g)
		if c.Len() < g.Open() {
			p.hold(c, p.incomplete)
			return
		}
	}
	over := c.overrun()
	if over.Code == activity.BeyondLimit {
		p.endStarving(c)
		p.hold(c, p.oversized)
		return
	}
	var inTheWay []*task.Task
	if over.Code != "" {
		inTheWay = p.reservationsInTheWay(c)
	}
	if over.Code == activity.OwnerLimit && inTheWay == nil {
		p.holdForOwner(c)
		return
	}
	if over.Code == "" {
		over = p.awaitedByEarlierQueue(c)
	}
	unit := c.Unit()
	choices, group := p.choose(c, unit)
	switch {
	case choices != nil && inTheWay != nil:
		p.outrank(c, inTheWay) // It is still ready, and is tried again.
	case over.Code != "" && (choices != nil || c.wantsReservation):
		// Smaller tasks behind it would take the room under the maximum for ever.
		p.stall(c, over)
	case choices != nil:
		c.served = p.Now()
		c.wantsReservation = false
		p.assign(c, unit, choices)
	default:
		if c.wantsReservation {
			p.reserveFor(c)
		}
		if c.Gang() != nil {
			p.park(c, group)
		} else {
			p.block(c)
		}
	}
}

// choose finds a host for each of a unit, or returns nil. It changes no host. For a gang it also returns the group.
func (p *Scheduler) choose(c *class, unit []*task.Task) ([]placement.Choice, *gangGroup) {
	if c.Gang() != nil {
		return p.chooseForGang(c, unit)
	}
	if choice, ok := p.chooseOne(unit[0], c.Demand()); ok {
		return []placement.Choice{choice}, nil
	}
	return nil, nil
}

// chooseOne prefers the task's own reserved host, then the planner's choice, then a host that is reserved for another.
func (p *Scheduler) chooseOne(t *task.Task, d *placement.Demand) (placement.Choice, bool) {
	if r := t.Reservation(); r != nil {
		if choice, ok := placement.OfferReserved(r.Host().Host, d); ok {
			return choice, true
		}
	}
	if choice, ok := p.Index.Select(d); ok {
		return choice, true
	}
	for _, r := range p.Tasks.Reservations() {
		if right := p.rightToUse(r, t.Class(), d); right != "" {
			if choice, ok := placement.OfferUnder(r.Host().Host, d, right); ok {
				return choice, true
			}
		}
	}
	return placement.Choice{}, false
}

// rightToUse returns the rule that lets a class's task use a host that is reserved for another, or "".
func (p *Scheduler) rightToUse(r *task.Reservation, c *task.Class, d *placement.Demand) activity.Code {
	switch {
	case d.Timeout > 0 && d.Timeout <= p.backfillWindow(r.Host()):
		return activity.Backfilled
	case outranks(c, r):
		return activity.Outranked
	}
	return ""
}

// assign gives each task of a class's unit its host, unless a cancellation in progress covers one.
func (p *Scheduler) assign(c *class, unit []*task.Task, choices []placement.Choice) {
	unit = slices.Clone(unit) // It may be part of the class, which is about to change.
	if slices.ContainsFunc(unit, p.lifecycle.CancelIfCovered) {
		return
	}
	fulfilled := unit[0].Reservation() != nil
	p.endStarving(c)
	for i, t := range unit {
		choice := &choices[i]
		p.Decide(&change.Assigned{TaskRef: t.RefOn(p.Hosts.Of(choice.Host), t.Attempts()+1), GPUs: choice.GPUs, Why: &choice.Why})
	}
	// A gang's members are told each other's hosts, so the orders follow all the assignments.
	for _, t := range unit {
		p.OrderStart(t)
		p.Records.Allocated(t, fulfilled)
		p.quarantine.Placed(t)
	}
	if p.Queues.LeafCount() > 1 {
		p.reopenWakers() // Another queue may come first now.
	}
}
