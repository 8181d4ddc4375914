package solver

import (
	"cmp"
	"maps"
	"slices"

	"github.com/billet-sched/billet/pkg/api"
)

// sequence is a list of steps, and where it ends.
type sequence struct {
	moves []api.Move
	end   layout
	// complete means that it ends where it was meant to.
	complete bool
}

// sequence orders the steps from one placement to another. It simulates each step
// and checks it, so whatever it returns can be done in that order.
func (m *model) sequence(from, to layout, reasons map[int32]string) sequence {
	if from.equal(to) {
		return sequence{end: to, complete: true}
	}
	q := m.newSequencer(from, to, reasons)
	q.run(q.transfers)
	if len(q.blocked()) == 0 {
		return q.finish(to)
	}
	// New replicas may have taken the room that others needed to pass each other. So start again, with them last.
	q = m.newSequencer(from, to, reasons)
	moves := without(q.transfers, func(t *transfer) bool { return t.from == none })
	q.run(moves)
	for q.breakDeadlock() {
		q.run(moves)
	}
	q.run(q.transfers)
	return q.finish(to)
}

// replica is one that exists at the step that the sequencer has reached.
type replica struct {
	assignment
	finalRole int32
	// leaving means that it is not on its final host.
	leaving bool
}

// transfer brings a replica to a host, from another or from none.
type transfer struct {
	part, from, to, finalRole int32
	urgency                   urgency
	reason                    string
	// detoured means that it has been sent by way of a third host.
	done, detoured bool
}

// urgency is why a transfer is made. Lower goes first.
type urgency int8

const (
	forMissing  urgency = iota // the partition lacks a replica
	forRule                    // the replica may not stay
	forOverflow                // its host is over a limit
	forBalance
)

// sequencer simulates the steps, on a usage of its own.
type sequencer struct {
	*usage
	start   layout
	reasons map[int32]string
	// startLoads and startCounts are by host, for the reasons.
	startLoads  []float64
	startCounts []int64

	// changed lists the partitions that change, and held has their replicas, by partition.
	changed   []int32
	held      [][]replica
	transfers []*transfer
	// waiting lists, by host, the transfers that it has refused.
	waiting [][]*transfer
	moves   []api.Move
}

func (m *model) newSequencer(from, to layout, reasons map[int32]string) *sequencer {
	q := &sequencer{
		usage:       m.usageOf(from),
		start:       from,
		reasons:     reasons,
		startLoads:  make([]float64, len(m.hosts)),
		startCounts: make([]int64, len(m.hosts)),
		held:        make([][]replica, len(m.parts)),
		waiting:     make([][]*transfer, len(m.hosts)),
	}
	for h := range m.hostCount() {
		q.startLoads[h], _ = q.load(h)
		q.startCounts[h] = q.replicas(h)
	}
	most := 0
	for p := range m.partCount() {
		if !slices.Equal(from[p], to[p]) {
			q.changed = append(q.changed, p)
			most += max(len(from[p]), len(to[p]))
		}
	}
	// A fresh pool changes every partition, so their lists share one allocation.
	replicas := make([]replica, most)
	transfers := make([]transfer, 0, most)
	for _, p := range q.changed {
		n := max(len(from[p]), len(to[p]))
		q.held[p] = replicas[:len(from[p]):n]
		replicas = replicas[n:]
		transfers = q.planTransfers(transfers, p, from[p], to[p])
	}
	q.transfers = inOrder(transfers)
	q.moves = slices.Grow(q.moves, len(transfers))
	return q
}

// inOrder sorts transfers by urgency and then by role, and otherwise keeps their order.
// There are few such kinds, so it sorts them into buckets.
func inOrder(transfers []transfer) []*transfer {
	byKind := map[uint64][]*transfer{}
	for i := range transfers {
		t := &transfers[i]
		kind := uint64(t.urgency)<<32 | uint64(uint32(t.finalRole))
		byKind[kind] = append(byKind[kind], t)
	}
	sorted := make([]*transfer, 0, len(transfers))
	for _, kind := range slices.Sorted(maps.Keys(byKind)) {
		sorted = append(sorted, byKind[kind]...)
	}
	return sorted
}

// planTransfers pairs the replicas that leave a partition with those that arrive, and appends the transfers.
// It also takes the steps that need no room: it drops what has no successor, and makes the urgent changes of role.
func (q *sequencer) planTransfers(transfers []transfer, p int32, from, to []assignment) []transfer {
	held := q.held[p]
	for i, old := range from {
		held[i] = replica{assignment: old, finalRole: old.role, leaving: true}
	}
	arrivals := make([]assignment, 0, 8)
	for _, next := range to {
		if i := indexOfHost(from, next.host); i >= 0 {
			held[i].finalRole = next.role
			held[i].leaving = false
		} else {
			arrivals = append(arrivals, next)
		}
	}

	paired := make([]bool, len(held))
	pairWhere := func(match func(old, next assignment) bool) {
		arrivals = slices.DeleteFunc(arrivals, func(next assignment) bool {
			for i, old := range held {
				if old.leaving && !paired[i] && !q.hosts[old.host].frozen && match(old.assignment, next) {
					paired[i] = true
					held[i].finalRole = next.role
					transfers = append(transfers, q.newTransfer(p, old.host, next))
					return true
				}
			}
			return false
		})
	}
	// A successor in the same fault domain can replace no other replica, so those pair first.
	pairWhere(func(old, next assignment) bool { return q.serviceOf(p).domains.same(old.host, next.host) })
	pairWhere(func(old, next assignment) bool { return old.role == next.role })
	pairWhere(func(_, _ assignment) bool { return true })
	for _, next := range arrivals {
		transfers = append(transfers, q.newTransfer(p, none, next))
	}
	for i, old := range slices.Backward(slices.Clone(held)) {
		if old.leaving && !paired[i] {
			q.drop(p, old.host, q.whyDropped(p, old.host))
		}
	}
	q.fixUrgentRoles(p)
	return transfers
}

func (q *sequencer) newTransfer(p, from int32, to assignment) transfer {
	t := transfer{part: p, from: from, to: to.host, finalRole: to.role}
	t.urgency, t.reason = q.whyTransferred(p, from, to.host)
	return t
}

// heldOn returns the index in held of a partition's replica on a host.
func (q *sequencer) heldOn(p, h int32) int {
	return slices.IndexFunc(q.held[p], func(c replica) bool { return c.host == h })
}

func (q *sequencer) emit(p, role, from, to int32, reason string) {
	move := api.Move{Service: q.serviceOf(p).Name, Partition: q.number(p), Role: q.roleName(p, role), Reason: reason}
	if from != none {
		move.From = q.hosts[from].ID
	}
	if to != none {
		move.To = q.hosts[to].ID
	}
	q.moves = append(q.moves, move)
}

func (q *sequencer) drop(p, h int32, reason string) {
	i := q.heldOn(p, h)
	q.emit(p, q.held[p][i].role, h, none, reason)
	q.charge(p, h, false, -1)
	q.held[p] = slices.Delete(q.held[p], i, i+1)
}

// admits reports whether a host can take a replica now, while the one on from is still there.
func (q *sequencer) admits(p, from, h int32) bool {
	domains := q.serviceOf(p).domains
	for _, c := range q.held[p] {
		if c.host == h || c.host != from && domains.same(c.host, h) {
			return false
		}
	}
	return q.hosts[h].open && q.hasRoom(p, h) && q.constraintsAllow(p, h)
}

// carryOut takes a transfer's replica to a host that admits it.
func (q *sequencer) carryOut(t *transfer, to int32, reason string) {
	p := t.part
	q.charge(p, to, false, 1)
	if t.from == none {
		role := q.vacantRole(p, t.finalRole)
		q.held[p] = append(q.held[p], replica{assignment: assignment{to, role}, finalRole: t.finalRole})
		q.emit(p, role, none, to, reason)
		return
	}
	c := &q.held[p][q.heldOn(p, t.from)]
	// A leader that is to give up its role does so first, or the role would change hands twice.
	if q.isTop(p, c.role) && c.finalRole != c.role && q.successorsReady(p) {
		q.giveFinalRoles(p, reason)
	}
	q.emit(p, c.role, t.from, to, reason)
	q.charge(p, t.from, false, -1)
	c.host = to
	c.leaving = to != t.to
}

// run makes every transfer that can be made: the forced ones, then those that make room for a forced one, then the rest.
func (q *sequencer) run(transfers []*transfer) {
	forced := func(t *transfer) bool { return t.urgency < forBalance }
	for q.ctx.Err() == nil {
		before := len(q.moves)
		clear(q.waiting)
		for _, t := range transfers {
			if forced(t) {
				q.try(t)
			}
		}
		for _, t := range transfers {
			if t.from != none && slices.ContainsFunc(q.waiting[t.from], forced) {
				q.try(t)
			}
		}
		for _, t := range transfers {
			if !forced(t) {
				q.try(t)
			}
		}
		if len(q.moves) == before {
			return
		}
	}
}

// try makes a transfer if it can, and then those that waited for the room that it leaves.
func (q *sequencer) try(first *transfer) {
	for queue := []*transfer{first}; len(queue) > 0; queue = queue[1:] {
		t := queue[0]
		if t.done {
			continue
		}
		if !q.admits(t.part, t.from, t.to) {
			q.waiting[t.to] = append(q.waiting[t.to], t)
			continue
		}
		q.carryOut(t, t.to, t.reason)
		t.done = true
		if t.from != none {
			queue = append(queue, q.waiting[t.from]...)
			q.waiting[t.from] = nil
		}
	}
}

func (q *sequencer) blocked() (list []*transfer) {
	for _, t := range q.transfers {
		if !t.done {
			list = append(list, t)
		}
	}
	return list
}

// breakDeadlock frees room where transfers wait for each other, and reports whether it could.
func (q *sequencer) breakDeadlock() bool {
	return q.detourOne() || !q.opt.KeepStranded && q.dropOne()
}

// detourOne sends the smallest replica that is in another's way to a third host.
func (q *sequencer) detourOne() bool {
	inTheWay := slices.DeleteFunc(q.blocked(), func(t *transfer) bool { return t.from == none || len(q.waiting[t.from]) == 0 })
	slices.SortStableFunc(inTheWay, func(a, b *transfer) int {
		return cmp.Compare(q.parts[a.part].relativeSize, q.parts[b.part].relativeSize)
	})
	for _, t := range inTheWay {
		// A detour is a further move, which the limit on moves has not allowed for.
		if t.detoured || t.urgency == forBalance && q.opt.MaxMoves != nil || !q.freesAnother(t) {
			continue
		}
		for _, h := range q.serviceOf(t.part).class.open {
			if q.admits(t.part, t.from, h) && q.suits(t.part, h) {
				q.carryOut(t, h, t.reason+"; it waits here for room on "+q.hosts[t.to].ID)
				t.from = h
				t.detoured = true
				return true
			}
		}
	}
	return false
}

// dropOne drops a replica that may not stay, before its successor is made.
func (q *sequencer) dropOne() bool {
	for _, t := range q.blocked() {
		if t.from == none || t.detoured {
			continue
		}
		if t.urgency == forRule || q.hosts[t.from].active && q.overflowDueTo(t.part, t.from) > 0 {
			q.drop(t.part, t.from, t.reason+", and there is no room to make its successor first")
			q.fixUrgentRoles(t.part)
			t.from = none
			return true
		}
	}
	return false
}

// freesAnother reports whether some transfer could be made if this one's replica were gone.
func (q *sequencer) freesAnother(t *transfer) bool {
	q.charge(t.part, t.from, false, -1)
	defer q.charge(t.part, t.from, false, 1)
	return slices.ContainsFunc(q.waiting[t.from], func(w *transfer) bool { return !w.done && q.admits(w.part, w.from, w.to) })
}

// finish hands over the roles that are still to change.
func (q *sequencer) finish(to layout) sequence {
	end := slices.Clone(q.start)
	empty := q.newLayout()
	for _, p := range q.changed {
		q.giveFinalRoles(p, "")
		end[p] = empty[p]
		for _, c := range q.held[p] {
			end[p] = append(end[p], c.assignment)
		}
		sortAssignments(end[p])
	}
	return sequence{moves: q.moves, end: end, complete: end.equal(to)}
}
