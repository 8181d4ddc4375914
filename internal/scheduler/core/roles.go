package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// unsettle has a partition looked at before the step ends.
func (s *State) unsettle(p *partition) {
	if !p.unsettled {
		p.unsettled, s.unsettled = true, append(s.unsettled, p)
	}
}

// settle takes every partition that has changed as far as it can go now.
func (s *State) settle() {
	s.collectPings()
	for len(s.unsettled) > 0 {
		batch := s.unsettled
		s.unsettled, s.plan.stirred = nil, true
		slices.SortFunc(batch, (*partition).compare)
		for _, p := range batch {
			p.unsettled = false
			if p.wanted() {
				s.settlePartition(p)
			}
		}
		for _, p := range slices.CompactFunc(batch, func(p, q *partition) bool { return p.service == q.service }) {
			s.roll(p.service)
		}
	}
}

func (s *State) settlePartition(p *partition) {
	s.updateBroken(p)
	if p.any(func(r *replica) bool { return r.goal != "" && r.report.State == api.ReplicaFailing }) {
		p.forgetGoals()
	}
	s.trackSync(p)
	s.timeHold(p)
	s.rotate(p)
	s.cast(p)
	s.announceWait(p)
	for _, r := range p.members() {
		switch next := r.successor; {
		case next == nil || s.indispensable(r):
		case next.ready() && (next.inSync() || !r.inSync()) && next.confirmed() && !r.mayLead:
			s.stop(r, "it has moved to "+next.host.ID())
		case !r.proven || r.host.Draining && r.report.State == api.ReplicaFailing:
			s.stop(r, "it does no work, and is made anew on "+next.host.ID())
		}
	}
	if !p.any(func(r *replica) bool { return !r.stopping && r.goal != "" && (r.role != r.goal || !r.confirmed()) }) {
		p.forgetGoals()
	}
	if !p.unsettled && !p.any(func(r *replica) bool { return !r.calm() }) {
		p.trace = ""
	}
}

func (p *partition) forgetGoals() {
	for _, r := range p.replicas {
		r.goal = ""
	}
	p.aimed = time.Time{}
}

// cast gives out a partition's roles. The top role goes to a replica only while
// fewer than its count may still be acting in it.
func (s *State) cast(p *partition) {
	v := p.service
	ranked, electable := s.ranked(p), s.electable(p)
	chosen := 0
	for chosen < min(v.tops(), len(ranked)) && electable(ranked[chosen]) {
		chosen++
	}
	rest := ranked[chosen:]
	for i, role := range v.share(rest) {
		if r := rest[i]; r.role != role || r.top {
			s.giveRole(r, role, s.whyLower(r))
		}
	}
	for _, r := range ranked[:chosen] {
		free := r.mayLead || p.count(func(r *replica) bool { return r.mayLead }) < v.tops()
		if free && (!r.top || !v.isTop(r.role)) {
			s.giveRole(r, v.spec.Roles[0].Name, s.whyTop(r))
		}
	}
}

func (h *host) canLead() bool { return !h.Lost && !h.left }

// ranked returns a partition's members, the fittest for the top role first. One
// that is not ready is still better than none, since the others may need a leader
// to get ready.
func (s *State) ranked(p *partition) []*replica {
	type entrant struct {
		*replica
		rank rank
	}
	members, entrants := p.members(), make([]entrant, 0, 8)
	electable, hasData := s.electable(p), p.hasData()
	for _, r := range members {
		entrants = append(entrants, entrant{r, s.rankOf(r, electable(r), hasData)})
	}
	slices.SortFunc(entrants, func(a, b entrant) int {
		return cmp.Or(slices.Compare(a.rank[:], b.rank[:]), cmp.Compare(a.host.ID(), b.host.ID()))
	})
	for i := range entrants {
		members[i] = entrants[i].replica
	}
	return members
}

// rank is what speaks against a replica's leading, the weightiest first.
type rank [15]int

func (s *State) rankOf(r *replica, electable, hasData bool) rank {
	v, wish := r.partition.service, 1
	if r.goal != "" {
		wish = 2 * oneIf(!v.isTop(r.goal))
	}
	return rank{
		oneIf(!electable), oneIf(hasData && !r.available()), oneIf(!r.host.canLead()), oneIf(!s.sound(r)), oneIf(r.data != dataOld),
		r.failedTurn, oneIf(r.replaced()), oneIf(!r.top && !r.ready()), oneIf(hasData && !r.top && r.interrupted),
		wish * oneIf(r.ready() || r.top && s.sound(r)), oneIf(!r.top), oneIf(!r.proven), oneIf(r.host.Draining),
		slices.IndexFunc(v.spec.Roles, func(role api.Role) bool { return role.Name == r.role }), r.host.tops,
	}
}

func oneIf(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

// sound reports whether a replica is ready, or is a leader with time left to get so.
func (s *State) sound(r *replica) bool {
	return r.ready() || r.top && r.report.State == api.ReplicaStarting && s.now.Sub(r.since) < s.moveTimeout()
}

// share returns a lower role for each replica: its goal, else the one that it has,
// else one that is short. Of the two replicas of a move, only one counts at a time.
func (v *service) share(replicas []*replica) []string {
	short := map[string]int{}
	for _, role := range v.lowerRoles() {
		short[role.Name] = role.Count
	}
	roles := make([]string, len(replicas))
	offer := func(choose func(*replica) string) {
		for i, r := range replicas {
			role := choose(r)
			left, exists := short[role]
			switch spare := r.replaced() || r.predecessor != nil && !r.inSync(); {
			case roles[i] != "":
			case spare && exists && role == r.role:
				roles[i] = role
			case !spare && left > 0:
				roles[i], short[role] = role, left-1
			}
		}
	}
	offer(func(r *replica) string { return r.goal })
	offer(func(r *replica) string { return r.role })
	for _, role := range v.lowerRoles() {
		offer(func(*replica) string { return role.Name })
	}
	for i := range roles {
		roles[i] = cmp.Or(roles[i], v.fallback())
	}
	return roles
}

func (s *State) giveRole(r *replica, role, reason string) {
	c := r.change(roleChanged, reason)
	c.Replica.Role, c.Replica.Epoch, c.Replica.Top = role, s.nextEpoch(), r.partition.service.isTop(role)
	if c.Replica.Top && !r.top {
		r.promoted = s.now
	}
	s.instruct(r, c)
}

func (s *State) whyLower(r *replica) string {
	switch {
	case r.top && r.host.left:
		return "its agent is shutting down"
	case r.top && r.report.State == api.ReplicaFailing:
		return "it is failing: " + r.report.Reason
	case r.top && !s.sound(r):
		return "it has not got ready"
	case r.replaced():
		return "it is moving to " + r.successor.host.ID()
	case r.goal != "":
		return "the rebalance gives it another role"
	}
	return "the partition needs it in this role"
}

func (s *State) whyTop(r *replica) string {
	switch {
	case r.top:
		return "the top role has a new name"
	case r.goal != "":
		return "the rebalance hands the top role to it"
	case r.ready():
		return "the top role is vacant, and it is ready"
	}
	return "the top role is vacant, and no replica is ready"
}

// noteTerm commits a host's new lease. Its leaders have stepped down in between,
// and take their roles anew.
func (s *State) noteTerm(h *host, term string) {
	s.decide(Change{Kind: hostTerm, Host: h.ID(), Agent: &Agent{Term: term}})
	s.orderFor(h).Full = true
	for _, r := range h.sortedReplicas() {
		if r.top && h.canLead() {
			s.giveRole(r, r.role, "its host was out of touch, and is back")
		}
	}
}
