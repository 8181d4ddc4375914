package solver

import (
	"cmp"
	"slices"
)

// roleCounts returns how many replicas of a partition each role takes.
func (s *service) roleCounts() []int {
	counts := make([]int, len(s.roles))
	for i, role := range s.roles {
		counts[i] = role.Count
	}
	return counts
}

// inRole counts a partition's replicas that have a role now.
func (q *sequencer) inRole(p, role int32) (n int) {
	for _, c := range q.held[p] {
		if c.role == role {
			n++
		}
	}
	return n
}

// vacantRole returns the role for a new replica: want if that is vacant, or else the highest that is.
func (q *sequencer) vacantRole(p, want int32) int32 {
	roles := q.serviceOf(p).roles
	vacant := func(role int32) bool { return q.inRole(p, role) < roles[role].Count }
	if want >= 0 && vacant(want) {
		return want
	}
	for role := range int32(len(roles)) {
		if vacant(role) {
			return role
		}
	}
	return want
}

// fixUrgentRoles makes only the changes of role that cannot wait: each replica gets a role
// that the service has room for, and the top role is filled from the replicas there are.
func (q *sequencer) fixUrgentRoles(p int32) {
	held := q.held[p]
	if len(held) == 0 {
		return
	}
	vacancies := q.serviceOf(p).roleCounts()
	// A replica that gets no vacancy below takes its final role.
	roles := make([]int32, len(held))
	decided := make([]bool, len(held))
	for i, c := range held {
		roles[i] = c.finalRole
		decided[i] = q.hosts[c.host].frozen
		if decided[i] && c.finalRole >= 0 {
			vacancies[c.finalRole]--
		}
	}
	// offer gives each undecided replica the role that propose names, if that says yes and the role is vacant.
	offer := func(propose func(c replica) (int32, bool)) {
		for i, c := range held {
			if role, ok := propose(c); ok && !decided[i] && role >= 0 && vacancies[role] > 0 {
				roles[i] = role
				decided[i] = true
				vacancies[role]--
			}
		}
	}
	offer(func(c replica) (int32, bool) { return c.role, c.role == c.finalRole })
	offer(func(c replica) (int32, bool) { return 0, c.role == 0 })
	offer(func(c replica) (int32, bool) { return 0, c.finalRole == 0 })
	offer(func(c replica) (int32, bool) { return c.role, true })
	offer(func(c replica) (int32, bool) { return c.finalRole, true })
	offer(func(replica) (int32, bool) {
		return int32(slices.IndexFunc(vacancies, func(n int) bool { return n > 0 })), true
	})
	// Top roles that are still vacant go to replicas that stay, and then to those that leave.
	for _, leaving := range []bool{false, true} {
		for i, c := range held {
			if q.isTop(p, 0) && vacancies[0] > 0 && roles[i] != 0 && c.leaving == leaving && !q.hosts[c.host].frozen {
				roles[i] = 0
				vacancies[0]--
			}
		}
	}
	q.changeRoles(p, roles, func(c replica, role int32) string {
		if q.isTop(p, role) {
			return "the partition has too few in role " + q.roleName(p, role) + q.sinceLost(p)
		}
		return "the service has no place for it as " + q.roleName(p, c.role)
	})
}

// successorsReady reports whether the replicas that are to take the top role are on their final hosts.
func (q *sequencer) successorsReady(p int32) bool {
	return !slices.ContainsFunc(q.held[p], func(c replica) bool { return c.finalRole == 0 && c.role != 0 && c.leaving })
}

// giveFinalRoles gives a partition's replicas their final roles, unless that leaves fewer in the top one.
func (q *sequencer) giveFinalRoles(p int32, reason string) {
	if !slices.ContainsFunc(q.held[p], func(c replica) bool { return c.finalRole != c.role }) {
		return
	}
	roles := make([]int32, len(q.held[p]))
	finalTops := 0
	for i, c := range q.held[p] {
		roles[i] = c.finalRole
		if c.finalRole == 0 {
			finalTops++
		} else if c.role == 0 {
			uneven := "it evens the top roles: " + q.hosts[c.host].ID + " has more than its share"
			reason = cmp.Or(reason, q.whyUnsuited(p, c.host), q.reasons[p], uneven)
		}
	}
	if finalTops < q.inRole(p, 0) {
		return
	}
	reason = cmp.Or(reason, q.reasons[p], "higher roles are filled first")
	q.changeRoles(p, roles, func(replica, int32) string { return reason })
}

// changeRoles takes the steps to new roles. Each top role is given up in the step before it is taken.
func (q *sequencer) changeRoles(p int32, roles []int32, reason func(c replica, role int32) string) {
	held := q.held[p]
	// changeOne makes the first change of a kind, and reports whether there was one.
	changeOne := func(wanted func(from, to int32) bool) bool {
		for i, c := range held {
			if c.role != roles[i] && wanted(c.role, roles[i]) {
				q.emit(p, roles[i], c.host, c.host, reason(c, roles[i]))
				held[i].role = roles[i]
				return true
			}
		}
		return false
	}
	for more := true; more; {
		demoted := changeOne(func(from, _ int32) bool { return from == 0 })
		vacant := q.inRole(p, 0) < q.serviceOf(p).roles[0].Count
		promoted := vacant && changeOne(func(_, to int32) bool { return to == 0 })
		more = demoted || promoted
	}
	for more := true; more; {
		more = changeOne(func(_, _ int32) bool { return true })
	}
}
