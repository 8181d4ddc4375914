package core

import (
	"container/heap"
	"container/list"
	"encoding/binary"
	"slices"

	"github.com/billet-sched/billet/internal/placement"
)

// Room for one member says little about a whole gang, so a host that gains room could set off a try of
// every gang that waits. Two rules prevent that. Gangs that ask the same form a class, and only its
// first is tried. And a pass tries only so many classes in vain: ticks go through the rest in slices.
const (
	// The failed tries that a pass may make, and one that is part of a tick.
	failuresPerPass, failuresPerTick = 16, 256
	// stepsPerPass bounds the members and the steps of search that those come to.
	stepsPerPass = 2000
)

// parkedGangs holds the gangs that fit nowhere. It is the writer's own.
type parkedGangs struct {
	classes map[gangKey]*gangClass
	// untried has the classes that a pass had no time for, and tried the others, the longest ago first.
	untried, tried *list.List
	// resting has the classes that no host may call until the pass ends.
	resting []*gangClass
	// byContext holds the parked lines of the classes that span contexts, and apart those of the rest.
	byContext map[string]lineSet
	apart     lineSet
	count     int

	// failures and steps are those of this pass, and sweeping means that it is part of a tick.
	failures, steps int
	sweeping        bool
	// allFailures counts those of every pass.
	allFailures int
}

func newParkedGangs() parkedGangs {
	return parkedGangs{
		classes: map[gangKey]*gangClass{}, untried: list.New(), tried: list.New(), byContext: map[string]lineSet{}, apart: lineSet{},
	}
}

// gangKey is equal for gangs of which either all fit or none.
type gangKey struct {
	// members encodes how many there are of each shape.
	members, owner string
	queue          *queue
	priority       int
	// context is empty unless it makes a difference to some host, and gang is nil unless it has reserved hosts.
	context string
	gang    *gang
}

// gangClass is the parked gangs with one key.
type gangClass struct {
	key   gangKey
	gangs gangHeap
	// demands has one for each shape of member, and tickets their places in the backlog, which rank as rankedAs does.
	demands  []*placement.Demand
	tickets  []*placement.Ticket[*gangClass]
	rankedAs *gang
	// failedAt is the fleetVersion of the last try, if tried is set. gaveUp means that its search met its bound.
	failedAt               uint64
	tried, gaveUp, resting bool
	// turn is its place among the untried or the tried classes.
	turn *list.Element
}

// parking is a gang's place in its class. It is out of date once its line has been woken.
type parking struct {
	class *gangClass
	line  *line
	slot  int
}

// blocked reports whether a line waits because it fits no host.
func (l *line) blocked() bool {
	return l.ticket != nil || l.gang != nil && l.gang.class != nil && l.gang.line == l && l.heldIn != nil
}

// classOf returns a gang's class, which is new if no such gang is parked.
func (s *State) classOf(l *line, party []*task) *gangClass {
	key := gangKey{owner: l.key.owner, queue: l.queue, priority: l.key.priority}
	if work := party[0].work(); s.index.Holds(work.Context) || slices.ContainsFunc(s.doubts, func(d *doubt) bool { return d.failure.work() == work }) {
		key.context = work.Context
	}
	if l.reserved > 0 {
		key.gang = l.gang
	}
	var members []byte
	var demands []*placement.Demand
	last := ""
	for i, t := range party {
		d, shape := s.shaped(t)
		if shape == last && d.Timeout == demands[len(demands)-1].Timeout {
			continue
		}
		members = binary.AppendVarint(binary.AppendVarint(members, int64(i)), int64(d.Timeout))
		members = append(binary.AppendVarint(members, int64(len(shape))), shape...)
		demands, last = append(demands, d), shape
	}
	key.members = string(binary.AppendVarint(members, int64(len(party))))
	if class := s.gangs.classes[key]; class != nil {
		return class
	}
	for i, d := range demands {
		demands[i] = new(*d)
		demands[i].Task, demands[i].Context = "", key.context
	}
	return &gangClass{key: key, demands: demands}
}

// hopeless reports whether a class has failed since the last change to any host.
func (s *State) hopeless(class *gangClass) bool {
	return class.tried && class.failedAt == s.fleetVersion
}

// mayTry reports whether this pass has time for another class.
func (p *parkedGangs) mayTry() bool {
	return p.steps < stepsPerPass && (p.failures < failuresPerPass || p.sweeping && p.failures < failuresPerTick)
}

func (s *State) noteFailure(class *gangClass, gaveUp bool, steps int) {
	p := &s.gangs
	p.failures, p.allFailures, p.steps = p.failures+1, p.allFailures+1, p.steps+steps
	if class.turn != nil {
		p.turnsOf(class).Remove(class.turn)
		class.turn = p.tried.PushBack(class)
	}
	class.failedAt, class.tried, class.gaveUp = s.fleetVersion, true, gaveUp
}

func (p *parkedGangs) turnsOf(class *gangClass) *list.List {
	if class.tried {
		return p.tried
	}
	return p.untried
}

// park has a gang wait in its class, which rests for the remainder of the pass.
func (s *State) park(l *line, class *gangClass) {
	p := &s.gangs
	p.unpark(l.gang)
	set := p.apart
	if context := l.key.context; class.key.context == "" {
		if p.byContext[context] == nil {
			p.byContext[context] = lineSet{}
		}
		set = p.byContext[context]
	}
	s.hold(l, set)
	l.gang.class, l.gang.line = class, l
	heap.Push(&class.gangs, l.gang)
	p.count++
	if class.turn == nil {
		p.classes[class.key], class.turn = class, p.turnsOf(class).PushBack(class)
	}
	class.unfile()
	if !class.resting {
		class.resting, p.resting = true, append(p.resting, class)
	}
}

// unpark takes a gang out of its class, if it is in one. Its line stays where it is.
func (p *parkedGangs) unpark(g *gang) {
	class := g.class
	if class == nil {
		return
	}
	heap.Remove(&class.gangs, g.slot)
	context := g.line.key.context
	g.parking = parking{}
	if p.classes[class.key] != class {
		return // The settings have changed since.
	}
	p.count--
	if len(p.byContext[context]) == 0 {
		delete(p.byContext, context)
	}
	if len(class.gangs) == 0 {
		class.unfile()
		p.turnsOf(class).Remove(class.turn)
		class.turn = nil
		delete(p.classes, class.key)
	} else if class.rankedAs == g {
		class.file()
	}
}

// first returns the line of a class's earliest gang, or nil if all have been woken.
func (p *parkedGangs) first(class *gangClass) *line {
	for len(class.gangs) > 0 {
		g := class.gangs[0]
		if g.line.blocked() {
			return g.line
		}
		p.unpark(g)
	}
	return nil
}

// file lets hosts call a class. One whose search gave up costs too much for that, and is left to the ticks.
//
// No two tickets of a backlog may rank alike. So a class ranks only as a gang that is in it, and numbers its tickets.
func (c *gangClass) file() {
	const ticketBits = 16 // A gang has far fewer members.
	c.unfile()
	if len(c.gangs) == 0 || c.gaveUp {
		return
	}
	c.rankedAs = c.gangs[0]
	for i, d := range c.demands {
		arrival := c.rankedAs.members[0].serial<<ticketBits | uint64(i)
		c.tickets = append(c.tickets, c.key.queue.gangBacklog.Add(c, d, c.key.priority, arrival))
	}
}

func (c *gangClass) unfile() {
	for _, ticket := range c.tickets {
		c.key.queue.gangBacklog.Remove(ticket)
	}
	c.tickets, c.rankedAs = c.tickets[:0], nil
}

// best returns the first gang of the class that a search of a backlog finds, if the pass has time for it.
func (p *parkedGangs) best(search func() (*gangClass, bool)) *line {
	for len(p.classes) > 0 && p.mayTry() {
		class, found := search()
		if !found {
			break
		}
		g := class.rankedAs
		if g.line.blocked() {
			return g.line
		}
		p.unpark(g) // It has been woken, and the class now ranks as its next.
	}
	return nil
}

// wakeHolders tries the gangs of a context that holds a host, since they have room that the rest of their classes lack.
func (s *State) wakeHolders(h *host) {
	if context := h.Hold().Context; context != "" && s.index.Holds(context) {
		s.wakeSet(s.gangs.byContext[context])
	}
}

// retryGangs has the next pass go on through the classes that have not been tried since the hosts last changed.
func (s *State) retryGangs() { s.gangs.sweeping = true }

// sweepGangs wakes the next such class's first gang, and reports false if the pass is done with that.
func (s *State) sweepGangs() bool {
	p := &s.gangs
	for p.sweeping && p.mayTry() && len(p.classes) > 0 && !s.stepIsFull() {
		turn := p.untried.Front()
		if turn == nil {
			turn = p.tried.Front()
		}
		class := turn.Value.(*gangClass)
		if s.hopeless(class) {
			break
		}
		if l := p.first(class); l != nil {
			s.wake(l, nil)
			return true
		}
	}
	return false
}

// endPass lets hosts call the resting classes again, and gives the next pass its time.
func (p *parkedGangs) endPass() {
	for _, class := range p.resting {
		class.resting = false
		class.file()
	}
	clear(p.resting)
	p.resting, p.failures, p.steps, p.sweeping = p.resting[:0], 0, 0, false
}

// gangHeap has the earliest gang first.
type gangHeap []*gang

func (q gangHeap) Len() int           { return len(q) }
func (q gangHeap) Less(i, j int) bool { return q[i].members[0].serial < q[j].members[0].serial }
func (q *gangHeap) Pop() any          { return pop((*[]*gang)(q)) }

func (q gangHeap) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].slot, q[j].slot = i, j
}

func (q *gangHeap) Push(x any) {
	x.(*gang).slot = len(*q)
	*q = append(*q, x.(*gang))
}
