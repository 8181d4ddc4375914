package solver

import (
	"cmp"
	"slices"
)

// vacancies returns how many more replicas of a partition each role takes.
func (r *router) vacancies(p int32) []int {
	roles := r.serviceOf(p).roles
	left := make([]int, len(roles))
	for i, role := range roles {
		left[i] = role.Count
	}
	return left
}

// vacancy returns the role for a new replica: want if that is vacant, or else the highest that is.
func (r *router) vacancy(p, want int32) int32 {
	roles := r.serviceOf(p).roles
	vacant := func(role int32) bool {
		n := 0
		for _, c := range r.held[p] {
			n += count(c.role == role)
		}
		return n < roles[role].Count
	}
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

// mendRoles makes only the changes of role that cannot wait: each replica gets a role
// that the service has room for, and the top role is filled from the replicas there are.
func (r *router) mendRoles(p int32) {
	held := r.held[p]
	if len(held) == 0 {
		return
	}
	left, roles, seated := r.vacancies(p), make([]int32, len(held)), make([]bool, len(held))
	give := func(choose func(c replica) int32) {
		for i, c := range held {
			if role := choose(c); !seated[i] && role >= 0 && left[role] > 0 {
				roles[i], seated[i] = role, true
				left[role]--
			}
		}
	}
	for i, c := range held {
		if r.hosts[c.host].away {
			if roles[i], seated[i] = c.want, true; c.want >= 0 {
				left[c.want]--
			}
		}
	}
	give(func(c replica) int32 { return onlyIf(c.role == c.want, c.role) })
	give(func(c replica) int32 { return onlyIf(c.role == 0, 0) })
	give(func(c replica) int32 { return onlyIf(c.want == 0, 0) })
	give(func(c replica) int32 { return c.role })
	give(func(c replica) int32 { return c.want })
	give(func(replica) int32 { return int32(slices.IndexFunc(left, func(n int) bool { return n > 0 })) })
	for i, c := range held {
		if !seated[i] {
			roles[i] = c.want
		}
	}
	for _, leaving := range []bool{false, true} {
		for i, c := range held {
			if r.serviceOf(p).tops > 0 && left[0] > 0 && roles[i] != 0 && c.leaving == leaving && !r.hosts[c.host].away {
				roles[i] = 0
				left[0]--
			}
		}
	}
	r.changeRoles(p, roles, func(c replica, role int32) string {
		if r.leads(p, role) {
			return "the partition has too few in role " + r.roleName(p, role) + r.sinceLost(p)
		}
		return "the service has no place for it as " + r.roleName(p, c.role)
	})
}

func onlyIf(ok bool, role int32) int32 {
	if ok {
		return role
	}
	return none
}

// successorsReady reports whether the replicas that are to take the top role are on their last hosts.
func (r *router) successorsReady(p int32) bool {
	return !slices.ContainsFunc(r.held[p], func(c replica) bool { return c.want == 0 && c.role != 0 && c.leaving })
}

// settleRoles gives a partition's replicas their last roles, unless that leaves fewer in the top one.
func (r *router) settleRoles(p int32, reason string) {
	gained, differs := 0, false
	for _, c := range r.held[p] {
		gained += count(c.want == 0) - count(c.role == 0)
		differs = differs || c.want != c.role
	}
	if gained < 0 || !differs {
		return
	}
	roles := make([]int32, len(r.held[p]))
	for i, c := range r.held[p] {
		if roles[i] = c.want; c.role == 0 && c.want != 0 {
			reason = cmp.Or(reason, r.unsuited(p, c.host), r.notes[p], "it evens the top roles: "+r.hosts[c.host].ID+" has more than its share")
		}
	}
	reason = cmp.Or(reason, r.notes[p], "higher roles are filled first")
	r.changeRoles(p, roles, func(replica, int32) string { return reason })
}

// changeRoles takes the steps to new roles. Each top role is given up in the step before it is taken.
func (r *router) changeRoles(p int32, roles []int32, reason func(c replica, role int32) string) {
	held := r.held[p]
	step := func(due func(was, is int32) bool) bool {
		for i, c := range held {
			if c.role != roles[i] && due(c.role, roles[i]) {
				r.emit(p, roles[i], c.host, c.host, reason(c, roles[i]))
				held[i].role = roles[i]
				return true
			}
		}
		return false
	}
	leading := func() (n int) {
		for _, c := range held {
			n += count(c.role == 0)
		}
		return n
	}
	for more := true; more; {
		more = step(func(was, _ int32) bool { return was == 0 })
		if leading() < r.serviceOf(p).roles[0].Count {
			more = step(func(_, is int32) bool { return is == 0 }) || more
		}
	}
	for more := true; more; {
		more = step(func(_, _ int32) bool { return true })
	}
}
