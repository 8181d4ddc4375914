package topology

import (
	"cmp"
	"slices"

	"github.com/billet-sched/billet/internal/placement/constraint"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	// MaxPassed limits how many skipped clusters a Reason lists.
	MaxPassed = 3
	// After checkAfter clusters in vain, a scan checks that any host fits at all.
	checkAfter = 4
)

// Request is one task to place.
type Request struct {
	Planner api.Planner
	Owner   string
	Need    fleet.Amounts
	Where   *constraint.Constraint
	Filter  Filter
	// Thresholds means that the clusters' thresholds apply. EntersDisabled lets the task into disabled zones, pods and clusters.
	Thresholds, EntersDisabled bool

	// Only a host with at least this Room and with this Class can fit.
	Room  rangetree.Point
	Class int
	// RoomDecides means that, in a cluster that the task may enter, every open host with that room fits.
	RoomDecides bool
	// Candidates, unless nil, lists the only hosts that might fit.
	Candidates []*Member
}

// Filter runs a task's filters, except that of the thresholds.
type Filter interface {
	Fits(*fleet.Host) bool
	// FitsAny reports whether any host of the pool fits.
	FitsAny() bool
}

// scan is one request's walk over the clusters.
type scan struct {
	*Request
	tree *Tree
	// asked has the scarce tags that the task needs.
	asked scarceSet
	// candidates has the request's Candidates by cluster.
	candidates map[*Group][]*Member
}

func (t *Tree) newScan(r *Request) scan {
	s := scan{Request: r, tree: t, asked: t.scarceIn(r.Where.HasTag, r.Need)}
	if r.Candidates != nil {
		s.candidates = map[*Group][]*Member{}
		for _, m := range r.Candidates {
			s.candidates[m.cluster] = append(s.candidates[m.cluster], m)
		}
	}
	return s
}

// Choice is a host, and how the planner came to it.
type Choice struct {
	Host   *fleet.Host
	Code   activity.Code
	Reason *Reason
	// OwnTasks is how many of the owner's tasks the cluster or the pod had, if the planner goes by that.
	OwnTasks int
}

// Select returns the best host of the first cluster, in the planner's order, among those with the lowest
// penalty. A cluster's penalty is the number of scarce tags on its fitting hosts that the task does not ask for.
func (t *Tree) Select(r *Request) (Choice, bool) {
	s := t.newScan(r)
	var best *Member
	var bestPenalty, tried int
	// passed names the first clusters looked at, of which passedBeforeBest came ahead of the winner.
	var passed []activity.Exclusion
	var passedBeforeBest int
	for c := range s.clusters() {
		tried++
		if tried == checkAfter+1 && best == nil && !r.Filter.FitsAny() {
			return Choice{}, false
		}
		// Shortcuts skip clusters without finding out why, so they wait until passed is full.
		naming := len(passed) < MaxPassed
		if !naming && best != nil && s.canUseClusterIndex() {
			if m := s.lowestPenaltyBelow(bestPenalty); m != nil {
				best = m
				passedBeforeBest = len(passed)
			}
			break
		}
		if !naming && (s.overThreshold(c) || best != nil && s.penaltyAtLeast(c, bestPenalty)) {
			continue
		}
		m, penalty, code := s.evaluate(c)
		if m != nil && (best == nil || penalty < bestPenalty) {
			best, bestPenalty = m, penalty
			passedBeforeBest = len(passed)
			if penalty == 0 {
				break
			}
		}
		if naming {
			passed = slices.Grow(passed, MaxPassed-len(passed))
			passed = append(passed, activity.Exclusion{Level: fleet.Cluster.String(), Name: c.path, Code: code})
		}
	}
	if best == nil {
		if tried > checkAfter {
			t.recomputeMaxHeadroom() // So that OverEveryThreshold may spare the next such task its scan.
		}
		return Choice{}, false
	}
	return s.choice(best, passed[:passedBeforeBest]), true
}

// HasHostFor reports whether a host of a cluster fits, whatever the cluster's threshold.
func (t *Tree) HasHostFor(cluster *Group, r *Request) bool {
	s := t.newScan(r)
	m, _ := s.bestHostIn(cluster)
	return m != nil
}

// evaluate returns a cluster's host for the task, if it has one, with the cluster's penalty,
// and the code under which the cluster would be passed over.
func (s *scan) evaluate(c *Group) (*Member, int, activity.Code) {
	if code, _ := s.keptOutOf(c); code != "" {
		return nil, 0, code
	}
	m, penalty := s.bestHostIn(c)
	if m == nil {
		return nil, 0, activity.NoRoom
	}
	if s.overThreshold(c) {
		code, _ := c.thresholdCause(CPUMemoryOf(s.Need))
		return nil, 0, code
	}
	return m, penalty, activity.ScarceHosts
}

func (s *scan) overThreshold(c *Group) bool {
	return s.Thresholds && CPUMemoryOf(s.Need).Exceeds(c.headroom)
}

// keptOutOf returns the code by which a cluster, its pod or its zone is avoided or disabled, and which of them is.
func (s *scan) keptOutOf(c *Group) (activity.Code, fleet.Level) {
	for l := range fleet.Levels {
		if s.Where.Avoids(l, c.location[l]) {
			return constraint.AvoidedCode(l), l
		}
		if c.policy.disabled[l] && !s.EntersDisabled {
			return disabledCode(l), l
		}
	}
	return "", 0
}

func (s *scan) fits(m *Member) bool { return m.takesWork && s.Filter.Fits(m.host) }

// bestHostIn returns a cluster's best host, whatever its threshold, and the cluster's penalty.
func (s *scan) bestHostIn(c *Group) (best *Member, penalty int) {
	var scarce scarceSet
	consider := func(m *Member) {
		if s.penalty(m.scarce) > 0 && !c.witnessCovers(&s.Room) {
			c.witness = m
			s.tree.markStale(c)
		}
		scarce |= m.scarce
		if best == nil || s.compareHosts(m, best) < 0 {
			best = m
		}
	}
	switch {
	case s.candidates != nil:
		for _, m := range s.candidates[c] {
			if s.fits(m) {
				consider(m)
			}
		}
	case s.tree.settings.HostOrder == api.FewestOwn: // No tree can be in that order for every owner.
		for m := range c.members {
			if s.fits(m) {
				consider(m)
			}
		}
	default:
		for i := range c.hostTrees {
			if n := c.hostTrees[i].Best(&s.Room, s.Class, s.fits, nil); n != nil {
				consider(n.Item)
			}
		}
	}
	return best, s.penalty(scarce)
}

func (s *scan) compareHosts(a, b *Member) int {
	byOwnTasks := 0
	if s.tree.settings.HostOrder == api.FewestOwn {
		byOwnTasks = a.owners.of(s.Owner).Active - b.owners.of(s.Owner).Active
	}
	return cmp.Or(s.penalty(a.scarce)-s.penalty(b.scarce), byOwnTasks, a.node.Rank.Compare(&b.node.Rank))
}

func (s *scan) choice(m *Member, passed []activity.Exclusion) Choice {
	c := m.cluster
	choice := Choice{Host: m.host, Code: activity.LeastLoaded, Reason: &Reason{
		Name:   c.path,
		By:     resourceName(s.tree.orderBy),
		Load:   c.load,
		Order:  s.tree.settings.HostOrder,
		Passed: passed,
	}}
	switch s.Planner { //nolint:exhaustive // The rest is first-fit.
	case api.UserDispersing:
		choice.Code = activity.Dispersed
		choice.OwnTasks = c.owners.of(s.Owner).Active
	case api.UserConcentrated:
		choice.Code = activity.Concentrated
		choice.OwnTasks = c.parent.owners.of(s.Owner).Known
	}
	return choice
}
