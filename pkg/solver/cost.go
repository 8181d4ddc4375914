package solver

import "math"

// Costs are in units of one host at an excess of 1, at the default weights.
const (
	// weightUnit is model.unit for hosts with up to usualReplicas.
	weightUnit    = 0.02
	usualReplicas = 64
	// handoverShare is the price of a handover, against that of a move.
	handoverShare = 0.03
	// sizeSurcharge is how much more it costs to move a replica as large as a host.
	sizeSurcharge = 1.0
	// minGain is the least gain that is worth a change. Less is rounding.
	minGain = 1e-6
)

// penalty is nothing up to a host's level, gentle just above it, and then steep.
func penalty(excess float64) float64 {
	if excess <= 0 {
		return 0
	}
	return mul(mul(excess, excess), 1+excess)
}

// costChange is for an amount in use that goes from one value to another.
func (c *cell) costChange(from, to int64, level, scale float64) float64 {
	before, after := c.share(from)-level, c.share(to)-level
	if before <= 0 && after <= 0 {
		return 0
	}
	return mul(c.relativeSize, penalty(mul(after, scale))-penalty(mul(before, scale)))
}

// loadChange returns the change in a host's cost and overflow when one size comes and
// another goes. overfills means that some dimension grows, and ends above its limit.
func (s *state) loadChange(h int32, in, out []int64) (cost float64, overflow int64, overfills bool) {
	row := s.row(h)
	t := &s.targets[h]
	countDim := len(row) - 1
	for d := range row {
		c := &row[d]
		after := c.used + in[d] - out[d]
		if after > c.limit || c.used > c.limit {
			overflow += s.overflowOf(d, after-c.limit) - s.overflowOf(d, c.used-c.limit)
			overfills = overfills || after > c.used
		}
		if d < countDim {
			cost += c.costChange(c.used, after, t.level, t.scale)
		}
	}
	return mul(cost, s.weights.Utilisation*(1.0/6)), overflow, overfills
}

// topChange is loadChange for the load in top roles.
func (s *state) topChange(h int32, in, out []int64) (cost float64) {
	row := s.row(h)
	t := &s.targets[h]
	for d := range len(row) - 1 {
		c := &row[d]
		cost += c.costChange(c.top, c.top+in[d]-out[d], t.topLevel, t.topScale)
	}
	return mul(cost, s.weights.TopUtilisation*(1.0/24))
}

// limitChange is loadChange for the services' limits on replicas per host, when a goes to a host and b, unless nil, comes back.
func (s *state) limitChange(a, b *slot, to int32) (overflow int64, overfills bool) {
	if !s.anyLimit {
		return 0, false
	}
	ours := s.parts[a.part].service
	if b != nil && s.parts[b.part].service == ours {
		return 0, false
	}
	grows := s.overLimitChange(ours, to, 1)
	shrinks := s.overLimitChange(ours, a.host, -1)
	if b != nil {
		theirs := s.parts[b.part].service
		grows += s.overLimitChange(theirs, a.host, 1)
		shrinks += s.overLimitChange(theirs, to, -1)
	}
	return int64(grows+shrinks) * replicaOverflow, grows > 0
}

// rules are the prices and limits under which changes are evaluated.
type rules struct {
	// movePrice is the cost of taking a replica from its home, and handoverPrice that of
	// taking the top role from the replica that had it. An infinite price forbids.
	movePrice, handoverPrice float64
	// mayOverfill lets a host overflow, if the pool overflows no more for it.
	mayOverfill bool
	// onlyOverflow allows only changes that lessen an overflow, and chooses among them by cost.
	onlyOverflow bool
}

// onlyFree allows only the changes that need no further move or handover.
func onlyFree() rules { return rules{movePrice: inf(), handoverPrice: inf()} }

func priced(price float64) rules {
	return rules{movePrice: price, handoverPrice: mul(price, handoverShare)}
}

// stayPrice is the least that a move has to gain.
func (m *model) stayPrice() float64 { return mul(m.weights.Stay, m.unit) }

// priceOfMove returns the price of taking a slot to a host, and the moves that it adds
// to the plan. Both are negative for a replica that goes back home.
func (s *state) priceOfMove(sl *slot, to int32, rs *rules) (price float64, moves int) {
	if !sl.home && !sl.moved {
		return 0, 0 // It is new, wherever it goes.
	}
	s.steps -= len(s.homes[sl.part]) / 16
	if sl.home {
		moves++
	}
	if s.isHome(sl.part, to) {
		moves--
	}
	if moves != 0 {
		price = mul(float64(moves), mul(rs.movePrice, 1+mul(sizeSurcharge, s.parts[sl.part].relativeSize)))
	}
	if sl.top {
		price += s.priceOfHandover(sl, to, rs)
	}
	// Infinite prices only forbid. Their refund is small, and they do not cancel out.
	if math.IsInf(price, -1) {
		return -s.unit, moves
	}
	if math.IsNaN(price) {
		return inf(), moves
	}
	return price, moves
}

func (s *state) priceOfHandover(top *slot, to int32, rs *rules) float64 {
	leaves, returns := s.wasTop(top.part, top.host), s.wasTop(top.part, to)
	switch {
	case leaves && !returns:
		return rs.handoverPrice
	case returns && !leaves:
		return -min(rs.handoverPrice, s.unit)
	}
	return 0
}
