package pass

import (
	"cmp"
	"container/heap"
	"container/list"
	"encoding/binary"
	"fmt"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
)

// Room for one member says little about a whole gang, so a host that gains room could set off a try of
// every gang that waits. Two rules prevent that. Gangs that ask the same form a group, and only its
// first is tried. And a pass tries only so many groups in vain: ticks go through the rest in slices.
const (
	// FailuresPerPass bounds the failed tries of a pass, and FailuresPerTick those of one that is part of a tick.
	FailuresPerPass, FailuresPerTick = 16, 256
	// stepsPerPass bounds the members and the steps of search that those come to.
	stepsPerPass = 2000
)

// parkedGangs holds the gangs that fit nowhere.
type parkedGangs struct {
	byGang map[*task.Gang]*parked
	groups map[groupKey]*gangGroup
	// untried has the groups that a pass had no time for, and tried the others, the longest ago first.
	untried, tried *list.List
	// suspended has the groups that no host may wake until the pass ends.
	suspended []*gangGroup
	// byContext holds the classes of the groups that span contexts, and apart those of the rest.
	byContext map[string]classSet
	apart     classSet

	// failures and steps are those of this pass, and sweeping means that it is part of a tick.
	failures, steps int
	sweeping        bool
	allFailures     int
}

func newParkedGangs() parkedGangs {
	return parkedGangs{
		byGang: map[*task.Gang]*parked{}, groups: map[groupKey]*gangGroup{}, untried: list.New(), tried: list.New(),
		byContext: map[string]classSet{}, apart: classSet{},
	}
}

// parked is a gang's place in its group. It is out of date once its class has been woken.
type parked struct {
	class *class
	group *gangGroup
	slot  int
}

func (g *parked) woken() bool { return g.class.heldIn == nil }

func (g *parked) serial() uint64 { return g.class.Gang().Members()[0].Serial() }

// groupKey is equal for gangs of which either all fit or none.
type groupKey struct {
	// members encodes how many there are of each shape.
	members, owner string
	queue          *queueState
	priority       int
	// context is empty unless it makes a difference to some host, and gang is nil unless it has reserved hosts.
	context string
	gang    *task.Gang
}

// gangGroup is the parked gangs with one key.
type gangGroup struct {
	key   groupKey
	gangs gangHeap
	// demands has one for each shape of member. tickets are their entries in the leaf's index, ranked as rankedAs is.
	demands  []*placement.Demand
	tickets  []*placement.BacklogEntry[*gangGroup]
	rankedAs *parked
	// failedAt is the hosts' version at the last try, if tried is set. gaveUp means that its search met its bound.
	failedAt                 uint64
	tried, gaveUp, suspended bool
	// turn is its place among the untried or the tried groups.
	turn *list.Element
}

// GangStats counts the writer's work on gangs.
type GangStats struct {
	// Parked counts the gangs that fit nowhere, and Kept all the entries that are held for them.
	Parked, Kept int
	// Failures counts the failed tries since the settings last changed.
	Failures int
}

// GangStats returns the present counts.
func (p *Scheduler) GangStats() GangStats {
	x := &p.gangs
	kept := len(x.byGang) + len(x.groups) + len(x.byContext) + x.tried.Len() + x.untried.Len()
	return GangStats{Parked: len(x.byGang), Kept: kept, Failures: x.allFailures}
}

// CheckParked reports a gang that fits, although its group has failed since the last change to any host.
// That must never be. It searches for every such gang, so it is for tests.
func (p *Scheduler) CheckParked() error {
	for _, g := range p.gangs.byGang {
		if g.woken() || !p.hopeless(g.group) {
			continue
		}
		request := p.gangRequest(g.class.Unit())
		if p.Index.Arrange(request.Members, request.MayUseReserved).Choices != nil {
			return fmt.Errorf("the gang of %s waits although it fits", g.class.First().ID())
		}
	}
	return nil
}

// fitsNowhere reports whether a class waits because no host has room for it.
func (p *Scheduler) fitsNowhere(c *class) bool {
	if c.Gang() == nil {
		return c.ticket != nil
	}
	g := p.gangs.byGang[c.Gang()]
	return g != nil && g.class == c && !g.woken()
}

// ParkedBehind returns the class of the earliest gang that asks the same as a parked gang's, or nil if there is none before it.
func (p *Scheduler) ParkedBehind(of *task.Class) *task.Class {
	if of.Gang() == nil || !p.fitsNowhere(p.classes[of]) {
		return nil
	}
	first := p.gangs.byGang[of.Gang()].group.gangs[0]
	if first.class.Class == of || first.woken() {
		return nil
	}
	return first.class.Class
}

// groupOf returns a gang's group, which is new if no such gang is parked.
func (p *Scheduler) groupOf(c *class, unit []*task.Task) *gangGroup {
	key := groupKey{owner: c.Owner(), queue: c.queue, priority: c.Priority()}
	if work := unit[0].Work(); p.Index.Holds(work.Context) || p.quarantine.HasProbation(work) {
		key.context = work.Context
	}
	if c.Reserved() > 0 {
		key.gang = c.Gang()
	}
	var members []byte
	var demands []*placement.Demand
	lastShape := ""
	for i, t := range unit {
		d, shape := p.Tasks.SharedDemand(t)
		if shape == lastShape && d.Timeout == demands[len(demands)-1].Timeout {
			continue
		}
		for _, n := range [...]int64{int64(i), int64(d.Timeout), int64(len(shape))} {
			members = binary.AppendVarint(members, n)
		}
		members = append(members, shape...)
		demands = append(demands, d)
		lastShape = shape
	}
	key.members = string(binary.AppendVarint(members, int64(len(unit))))
	if group := p.gangs.groups[key]; group != nil {
		return group
	}
	for i, d := range demands {
		demands[i] = new(*d)
		demands[i].Task = ""
		demands[i].Context = key.context
	}
	return &gangGroup{key: key, demands: demands}
}

// hopeless reports whether a group has failed since the last change to any host.
func (p *Scheduler) hopeless(group *gangGroup) bool {
	return group.tried && group.failedAt == p.Hosts.Version()
}

// mayTry reports whether this pass has time for another group.
func (x *parkedGangs) mayTry() bool {
	limit := FailuresPerPass
	if x.sweeping {
		limit = FailuresPerTick
	}
	return x.steps < stepsPerPass && x.failures < limit
}

func (x *parkedGangs) noteFailure(group *gangGroup, version uint64, gaveUp bool, steps int) {
	x.failures++
	x.allFailures++
	x.steps += steps
	if group.turn != nil {
		x.turnsOf(group).Remove(group.turn)
		group.turn = x.tried.PushBack(group)
	}
	group.tried = true
	group.failedAt = version
	group.gaveUp = gaveUp
}

func (x *parkedGangs) turnsOf(group *gangGroup) *list.List {
	if group.tried {
		return x.tried
	}
	return x.untried
}

// park has a gang wait in its group, which no host may wake for the remainder of the pass.
func (p *Scheduler) park(c *class, group *gangGroup) {
	x := &p.gangs
	p.Unpark(c.Gang())
	set := x.apart
	if context := c.Key().Context; group.key.context == "" {
		if x.byContext[context] == nil {
			x.byContext[context] = classSet{}
		}
		set = x.byContext[context]
	}
	p.hold(c, set)
	g := &parked{class: c, group: group}
	x.byGang[c.Gang()] = g
	heap.Push(&group.gangs, g)
	if group.turn == nil {
		x.groups[group.key] = group
		group.turn = x.turnsOf(group).PushBack(group)
	}
	group.unindex()
	if !group.suspended {
		group.suspended = true
		x.suspended = append(x.suspended, group)
	}
}

// Unpark takes a gang out of its group, if it is in one. Its class stays where it is.
func (p *Scheduler) Unpark(gang *task.Gang) {
	if g := p.gangs.byGang[gang]; g != nil {
		p.gangs.remove(g)
	}
}

func (x *parkedGangs) remove(g *parked) {
	group := g.group
	heap.Remove(&group.gangs, g.slot)
	delete(x.byGang, g.class.Gang())
	if context := g.class.Key().Context; len(x.byContext[context]) == 0 {
		delete(x.byContext, context)
	}
	switch {
	case len(group.gangs) == 0:
		group.unindex()
		x.turnsOf(group).Remove(group.turn)
		group.turn = nil
		delete(x.groups, group.key)
	case group.rankedAs == g:
		group.index()
	}
}

// index lets hosts wake a group. One whose search gave up costs too much for that, and is left to the ticks.
//
// No two tickets of an index may rank alike. So a group ranks only as a gang that is in it, and numbers its tickets.
func (g *gangGroup) index() {
	const ticketBits = 16 // A gang has far fewer members.
	g.unindex()
	if len(g.gangs) == 0 || g.gaveUp {
		return
	}
	g.rankedAs = g.gangs[0]
	for i, d := range g.demands {
		arrival := g.rankedAs.serial()<<ticketBits | uint64(i)
		g.tickets = append(g.tickets, g.key.queue.blockedGangs.Add(g, d, g.key.priority, arrival))
	}
}

func (g *gangGroup) unindex() {
	for _, ticket := range g.tickets {
		g.key.queue.blockedGangs.Remove(ticket)
	}
	g.tickets = g.tickets[:0]
	g.rankedAs = nil
}

// best returns the first gang of the group that a search of an index finds, if the pass has time for it.
func (x *parkedGangs) best(search func() (*gangGroup, bool)) *class {
	for len(x.groups) > 0 && x.mayTry() {
		group, found := search()
		if !found {
			break
		}
		g := group.rankedAs
		if !g.woken() {
			return g.class
		}
		x.remove(g) // The group now ranks as its next.
	}
	return nil
}

// wakeHolders wakes the gangs of a context that holds a host, since they have room that the rest of their groups lack.
func (p *Scheduler) wakeHolders(h *host.Host) {
	if context := h.Hold().Context; context != "" && p.Index.Holds(context) {
		p.wakeAll(p.gangs.byContext[context])
	}
}

// wakeNextParked wakes the first gang of the next group that has not been tried since the hosts
// last changed. It reports false if there is none, or if the pass is not a tick's or has no time.
func (p *Scheduler) wakeNextParked() bool {
	x := &p.gangs
	for x.sweeping && x.mayTry() && len(x.groups) > 0 && !p.Full() {
		group := cmp.Or(x.untried.Front(), x.tried.Front()).Value.(*gangGroup)
		if p.hopeless(group) {
			break
		}
		for len(group.gangs) > 0 {
			g := group.gangs[0]
			if !g.woken() {
				p.wake(g.class)
				return true
			}
			x.remove(g)
		}
	}
	return false
}

// endPass lets hosts wake the suspended groups again, and gives the next pass its time.
func (x *parkedGangs) endPass() {
	for _, group := range x.suspended {
		group.suspended = false
		group.index()
	}
	x.suspended = nil
	x.failures = 0
	x.steps = 0
	x.sweeping = false
}

// gangHeap has the earliest gang on top.
type gangHeap []*parked

func (q gangHeap) Len() int           { return len(q) }
func (q gangHeap) Less(i, j int) bool { return q[i].serial() < q[j].serial() }
func (q *gangHeap) Pop() any          { return pop((*[]*parked)(q)) }

func (q gangHeap) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].slot, q[j].slot = i, j
}

func (q *gangHeap) Push(x any) {
	g := x.(*parked)
	g.slot = len(*q)
	*q = append(*q, g)
}
