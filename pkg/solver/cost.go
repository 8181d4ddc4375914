package solver

import "math"

// Costs are in units of one host at a strain of 1, at the default weights.
const (
	// weightUnit is model.unit for hosts with up to usualReplicas.
	weightUnit    = 0.02
	usualReplicas = 64
	// handoverShare is the price of a new leader, against that of a move.
	handoverShare = 0.03
	// bulkShare is how much more it costs to move a replica as large as a host.
	bulkShare = 1.0
	// tieMargin is more than counts add to the worth of a change, unless it is of light replicas.
	tieMargin = 0.004
	// noise is the least gain that is worth a change.
	noise = 1e-6
)

// penalty is nothing up to a host's level, gentle just above it, and then steep.
func penalty(strain float64) float64 {
	if strain <= 0 {
		return 0
	}
	return mul(mul(strain, strain), 1+strain)
}

func (c *cell) costChange(from, to int64, level, scale float64) float64 {
	before, after := c.share(from)-level, c.share(to)-level
	if before <= 0 && after <= 0 {
		return 0
	}
	return mul(c.bulk, penalty(mul(after, scale))-penalty(mul(before, scale)))
}

// change takes slot r to another host. In a swap, slot q comes back from there.
// A handover is a swap within one partition.
type change struct {
	r, q, to int32
	// overflow and cost are what it adds. Overflow decides first.
	overflow int64
	cost     float64
	// steps is what it takes from the budget, and moves from the allowance.
	steps, moves int
}

// noChange is what any change has to beat.
var noChange = change{r: none, cost: -noise}

func (c *change) beats(other *change) bool {
	return c.overflow < other.overflow || c.overflow == other.overflow && c.cost < other.cost
}

// terms are the conditions under which changes are weighed.
type terms struct {
	// price is the cost of taking a replica from its home. At infinity none is.
	price float64
	// handover is the cost of taking the top role from the replica that has it.
	handover float64
	// loose lets a host overflow, if the pool overflows no more for it.
	loose bool
	// relieving allows only changes that lessen an overflow, and chooses among them by cost.
	relieving bool
}

// free allows only the changes that cost no move and no handover.
var free = terms{price: math.Inf(1), handover: math.Inf(1)}

func priced(price float64) terms { return terms{price: price, handover: mul(price, handoverShare)} }

// loadChange returns what a host's cost and overflow gain when one size comes and
// another goes. It reports whether anything grows beyond a limit.
func (s *state) loadChange(h int32, in, out []int64) (cost float64, overflow int64, bursts bool) {
	row, aim := s.row(h), &s.aims[h]
	last := len(row) - 1
	for d := range row {
		c := &row[d]
		after := c.used + in[d] - out[d]
		if after > c.limit || c.used > c.limit {
			overflow += s.overflowOf(d, after-c.limit) - s.overflowOf(d, c.used-c.limit)
			bursts = bursts || after > c.used
		}
		if d < last {
			cost += c.costChange(c.used, after, aim.level, aim.scale)
		}
	}
	return mul(cost, s.weights.Utilisation*(1.0/6)), overflow, bursts
}

// topChange is loadChange for the load in top roles.
func (s *state) topChange(h int32, in, out []int64) float64 {
	row, aim, cost := s.row(h), &s.aims[h], 0.0
	for d := range len(row) - 1 {
		c := &row[d]
		cost += c.costChange(c.top, c.top+in[d]-out[d], aim.topLevel, aim.topScale)
	}
	return mul(cost, s.weights.TopUtilisation*(1.0/24))
}

// fare returns the price of taking a slot to a host, and the moves that it adds.
func (s *state) fare(sl *slot, to int32, t *terms) (price float64, moves int) {
	if !sl.home && !sl.strayed {
		return 0, 0
	}
	s.steps -= len(s.homes[sl.part]) / 16
	if moves = count(sl.home) - count(s.isHome(sl.part, to)); moves != 0 {
		price = mul(float64(moves), mul(t.price, 1+mul(bulkShare, s.parts[sl.part].weight)))
	}
	if sl.top {
		price += s.handoverFare(sl, to, t)
	}
	// Infinite prices only forbid. They refund nothing, and they do not cancel out.
	if math.IsInf(price, -1) {
		return -s.unit, moves
	}
	if math.IsNaN(price) {
		return math.Inf(1), moves
	}
	return price, moves
}

func (s *state) handoverFare(top *slot, to int32, t *terms) float64 {
	switch was, is := s.led(top.part, top.host), s.led(top.part, to); {
	case was && !is:
		return t.handover
	case is && !was:
		return -min(t.handover, s.unit)
	}
	return 0
}

// weighMove replaces best if it is better to take slot r to a host, and q, unless it is none, back.
func (s *state) weighMove(r, q, to int32, t *terms, best *change) {
	s.steps--
	a, c := &s.slots[r], change{r: r, q: q, to: to}
	from, out, in := a.host, s.size(a.part), s.nothing
	var b *slot
	if q != none {
		if b = &s.slots[q]; b.part == a.part {
			return
		}
		in = s.size(b.part)
	}
	there, overThere, burstsThere := s.loadChange(to, out, in)
	if burstsThere && !t.loose {
		return
	}
	here, overHere, burstsHere := s.loadChange(from, in, out)
	overLimits, burstsLimit := s.limitChange(a, b, to)
	if (burstsHere || burstsLimit) && !t.loose {
		return
	}
	if c.overflow, c.cost = overHere+overThere+overLimits, here+there; t.relieving {
		if c.overflow >= 0 {
			return
		}
		c.overflow, c.cost = -1, c.cost+mul(t.price, float64(c.overflow)/(4*replicaWorth))
	}
	if c.overflow > best.overflow {
		return
	}
	if a.top || b != nil && b.top {
		if !a.top {
			out = s.nothing
		}
		if b != nil && !b.top {
			in = s.nothing
		}
		c.cost += s.topChange(from, in, out) + s.topChange(to, out, in)
	}
	// Only a replica that has left its home can earn a price back.
	if !a.strayed && (b == nil || !b.strayed) && s.outclassed(&c, best) {
		return
	}
	if s.finish(&c, a, b, t, best) {
		*best = c
	}
}

// outclassed reports whether a change is too far behind for counts to make up the difference.
func (s *state) outclassed(c, best *change) bool {
	return c.overflow == best.overflow && c.cost > best.cost+tieMargin && !s.anyLight && !s.pulled()
}

// finish adds the remaining costs to a move or a swap, and reports whether it is allowed and beats best.
func (s *state) finish(c *change, a, b *slot, t *terms, best *change) bool {
	price, moves := s.fare(a, c.to, t)
	if b != nil {
		back, more := s.fare(b, a.host, t)
		price, moves = price+back, moves+more
	}
	if c.cost += price; math.IsInf(price, 1) || s.outclassed(c, best) || !s.allows(c.r, c.to) || b != nil && !s.allows(c.q, a.host) {
		return false
	}
	// Of two running replicas, one has to be made before either is dropped.
	if b != nil && !t.loose && a.home && b.home && !s.hasRoom(a.part, c.to) && !s.hasRoom(b.part, a.host) {
		return false
	}
	pull, allowed := s.pullChange(a, b, c.to)
	c.cost, c.steps, c.moves = c.cost+pull+s.countChange(a, b, a.host, c.to), moves, moves
	if s.opt.MaxMoves != nil {
		c.steps += s.hiddenSteps(a) + s.hiddenSteps(b)
	}
	return allowed && moves <= s.allowance && c.beats(best) && s.affords(c)
}

// hiddenSteps allows for the handover that a second move in a partition can amount to.
func (s *state) hiddenSteps(sl *slot) int {
	if sl == nil {
		return 0
	}
	slots, _ := s.siblings(sl.part)
	for i := range slots {
		if slots[i].strayed && &slots[i] != sl {
			return 2
		}
	}
	return 0
}

func (s *state) affords(c *change) bool {
	s.limited = s.limited || c.steps > s.budget
	return c.steps <= s.budget
}

// limitChange is loadChange for the services' limits on replicas per host.
func (s *state) limitChange(a, b *slot, to int32) (overflow int64, bursts bool) {
	if !s.anyLimit {
		return 0, false
	}
	ours := s.parts[a.part].service
	if b != nil && s.parts[b.part].service == ours {
		return 0, false
	}
	grows, shrinks := s.excessChange(ours, to, 1), s.excessChange(ours, a.host, -1)
	if b != nil {
		theirs := s.parts[b.part].service
		grows, shrinks = grows+s.excessChange(theirs, a.host, 1), shrinks+s.excessChange(theirs, to, -1)
	}
	return int64(grows+shrinks) * replicaWorth, grows > 0
}

// weighHandover replaces best if it is better for top slot r to exchange roles with its sibling q.
func (s *state) weighHandover(r, q int32, t *terms, best *change) {
	s.steps--
	a, b := &s.slots[r], &s.slots[q]
	if b.top || b.host == none || a.pinned || b.pinned {
		return
	}
	// A partition without a leader cannot wait for a new replica.
	if a.home && !b.home && s.start[a.part][0].role != 0 {
		return
	}
	size, sc := s.size(a.part), &s.counts.services[s.parts[a.part].service]
	c := change{r: r, q: q, to: b.host, steps: 2}
	c.cost = s.topChange(a.host, s.nothing, size) + s.topChange(b.host, size, s.nothing) + s.handoverFare(a, b.host, t)
	if s.outclassed(&c, best) {
		return
	}
	if c.cost += sc.tops.shift(a.host, b.host); sc.light {
		c.cost += s.counts.lightTops.shift(a.host, b.host)
	}
	pull, _ := s.pullChange(a, b, b.host)
	if c.cost += pull; c.beats(best) && s.affords(&c) {
		*best = c
	}
}

func (s *state) apply(c change) {
	from := s.slots[c.r].host
	s.lift(c.r)
	if c.q != none {
		s.lift(c.q)
		s.put(c.q, from)
	}
	s.put(c.r, c.to)
	s.budget, s.allowance = s.budget-c.steps, s.allowance-c.moves
}

// pulled reports whether some hosts are better than others for a given replica.
func (m *model) pulled() bool { return m.baseline != nil || len(m.opt.Preferences) > 0 }

// pull returns the weighted cost, in the baseline and the caller's preferences, of a slot that is on no host's books.
func (s *state) pull(sl *slot, h int32) float64 {
	cost := s.dislike(sl.part, sl.role, h)
	if s.baseline != nil {
		cost -= mul(s.weights.Baseline, match(s.baseline[sl.part], h, sl.role))
	}
	return cost
}

// match is 1 for a seat that is among some, and a half if only its role differs.
func match(seats []seat, h, role int32) float64 {
	switch i := seatOn(seats, h); {
	case i < 0:
		return 0
	case seats[i].role == role:
		return 1
	}
	return 0.5
}

// pullChange returns what a change adds in pull, and whether the caller's constraints allow it.
func (s *state) pullChange(a, b *slot, to int32) (cost float64, allowed bool) {
	if !s.pulled() && len(s.opt.Constraints) == 0 {
		return 0, true
	}
	s.book(a.part, a.host, a.top, -1)
	defer s.book(a.part, a.host, a.top, 1)
	allowed = true
	if b != nil {
		s.book(b.part, to, b.top, -1)
		defer s.book(b.part, to, b.top, 1)
		cost, allowed = s.pull(b, a.host)-s.pull(b, to), s.objection(b.part, a.host) == Refusal{}
	}
	cost += s.pull(a, to) - s.pull(a, a.host)
	return mul(cost, s.unit), allowed && s.objection(a.part, to) == Refusal{}
}
