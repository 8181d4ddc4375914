package pack

import (
	"slices"

	"github.com/billet-sched/billet/internal/placement/constraint"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/splitmix"
	"github.com/billet-sched/billet/pkg/api"
)

// The bounds on one decision. In a pool that exceeds them, the choice is from a sample.
const (
	maxScanned = 1 << 14 // rows read
	maxScored  = 1 << 7  // distinct states scored
	maxRefused = 1 << 10 // hosts with room that the filters refuse
)

// Request is one task to place.
type Request struct {
	Need  fleet.Amounts
	Where *constraint.Constraint
	// NeedsEmpty means that the task takes an empty host for itself or its context.
	NeedsEmpty bool
	// Fits runs the filters.
	Fits func(*fleet.Host) bool
	// Fallback is a host that is known to fit. So a sample can miss a good host, but never the only one.
	Fallback *fleet.Host
	// Candidates, unless nil, lists the only hosts that might fit, in any order.
	Candidates []*fleet.Host
}

// Select returns the host and devices on which a task costs the least. Each call advances the
// sampling of hosts and may recompute the prices, so it can change what a later call prefers.
func (p *Planner) Select(r Request) (*fleet.Host, []int, *Reason) {
	p.refresh()
	p.decisions++
	s := scoring{Planner: p, request: r, need: vectorOf(r.Need)}
	s.consider(p.hosts[r.Fallback])
	if r.Candidates != nil {
		s.considerCandidates()
	} else {
		s.considerSample()
	}
	if !slices.Contains(p.recent[:], s.best) {
		copy(p.recent[1:], p.recent[:])
		p.recent[0] = s.best
	}
	return s.best.Host, s.devices(), s.reason()
}

// scoring is one decision in progress.
type scoring struct {
	*Planner
	request Request
	need    vector

	scored, refused int
	// sum adds up the costs of the states scored.
	sum      costs
	best     *host
	bestCost costs
	// bestGap is what is free on the device that a share is to take.
	bestGap api.Quantity
}

// considerCandidates goes in the order of the rows, since the first of equal hosts wins.
func (s *scoring) considerCandidates() {
	hosts := make([]*host, len(s.request.Candidates))
	for i, h := range s.request.Candidates {
		hosts[i] = s.hosts[h]
	}
	slices.SortFunc(hosts, func(a, b *host) int { return a.row - b.row })
	for _, h := range hosts {
		s.consider(h)
	}
}

// considerSample takes the recent winners, and then rows until a bound is reached, from another start each time.
func (s *scoring) considerSample() {
	for _, h := range s.recent {
		if h != nil {
			s.consider(h)
		}
	}
	class := s.forecast.classOf(requirements{s.request.Where, s.request.Need.Other})
	at := int(splitmix.Nth(s.decisions) % uint64(len(s.rows)))
	for range min(len(s.rows), maxScanned) {
		at++
		if at == len(s.rows) {
			at = 0
		}
		r := &s.rows[at]
		if !r.room.covers(&s.need) || r.classes&class != class || r.state.scoredIn == s.decisions {
			continue
		}
		s.consider(r.host)
		if s.scored >= maxScored || s.refused >= maxRefused {
			return
		}
	}
}

// consider scores a host that fits, unless one in the same state has been scored.
func (s *scoring) consider(h *host) {
	state := s.rows[h.row].state
	if state == nil || state.scoredIn == s.decisions {
		return
	}
	if !s.request.Fits(h.Host) {
		s.refused++
		return
	}
	state.scoredIn = s.decisions
	s.scored++
	cost, gap := s.forecast.cost(state, s.need, state.key.empty && s.request.NeedsEmpty)
	for i := range cost {
		s.sum[i] += cost[i]
	}
	if s.best == nil || cost.total() < s.bestCost.total() {
		s.best, s.bestCost, s.bestGap = h, cost, gap
	}
}

func (s *scoring) devices() []int {
	if isShare(s.need[gpuDim]) {
		for device := range s.best.Devices() {
			if s.best.DeviceFree(device) == s.bestGap {
				return []int{device}
			}
		}
	}
	return s.best.DevicesFor(s.request.Need.GPU)
}

// reason names the part of the cost in which the winner was furthest below the average.
func (s *scoring) reason() *Reason {
	reason := &Reason{Compared: s.scored}
	largest := 1e-9 // A smaller lead is rounding.
	for part, sum := range s.sum {
		if lead := sum/float64(s.scored) - s.bestCost[part]; lead > largest {
			largest = lead
			reason.By = costWords[part].name
		}
	}
	return reason
}
