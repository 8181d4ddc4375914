package replicas

import (
	"cmp"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/platform/boolcmp"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// assignRoles gives out a partition's roles. The top role goes to a replica only while
// fewer than its count may still be acting in it.
func (c *Controller) assignRoles(p *service.Partition) {
	v := p.Service()
	ranked, electable := c.ranked(p), c.electable(p)
	chosen := 0
	for chosen < min(v.Tops(), len(ranked)) && electable(ranked[chosen]) {
		chosen++
	}
	others := ranked[chosen:]
	for i, role := range c.lowerRoles(v, others) {
		if r := others[i]; r.Role() != role || r.Top() {
			c.giveRole(r, role, c.whyLower(r))
		}
	}
	for _, r := range ranked[:chosen] {
		vacant := r.MayLead() || p.Count((*service.Replica).MayLead) < v.Tops()
		if vacant && (!r.Top() || !v.IsTop(r.Role())) {
			c.giveRole(r, v.TopRole(), c.whyTop(r))
		}
	}
}

// candidate is a replica with what speaks for its leading, the weightiest first.
type candidate struct {
	*service.Replica
	// available is also set if the partition has no data to keep.
	electable, available, reachable, healthy bool
	// hasOldData beats never having been in sync, among those that are equal so far.
	hasOldData bool
	failedTurn int
	replaced   bool
	// leadsOrKeepsUp and uninterrupted count only against a replica that does not lead.
	leadsOrKeepsUp, uninterrupted bool
	// unwanted is 0 if the plan wants it to lead, 1 if the plan has no wish, and 2 if it wants another role.
	unwanted int
	// role is the place of its present role among the service's, and tops counts the leaders on its host.
	role, tops int
}

func (a *candidate) compare(b *candidate) int {
	return cmp.Or(
		boolcmp.TrueFirst(a.electable, b.electable),
		boolcmp.TrueFirst(a.available, b.available),
		boolcmp.TrueFirst(a.reachable, b.reachable),
		boolcmp.TrueFirst(a.healthy, b.healthy),
		boolcmp.TrueFirst(a.hasOldData, b.hasOldData),
		a.failedTurn-b.failedTurn,
		boolcmp.FalseFirst(a.replaced, b.replaced),
		boolcmp.TrueFirst(a.leadsOrKeepsUp, b.leadsOrKeepsUp),
		boolcmp.TrueFirst(a.uninterrupted, b.uninterrupted),
		a.unwanted-b.unwanted,
		boolcmp.TrueFirst(a.Top(), b.Top()),
		boolcmp.TrueFirst(a.Proven(), b.Proven()),
		boolcmp.FalseFirst(a.Host().Draining, b.Host().Draining),
		a.role-b.role,
		a.tops-b.tops,
		host.ByID(a.Host(), b.Host()),
	)
}

// ranked returns a partition's members, the fittest for the top role first. One that
// is not ready is still better than none, since the others may need a leader to get ready.
func (c *Controller) ranked(p *service.Partition) []*service.Replica {
	members, candidates := p.Members(), make([]candidate, 0, 8)
	electable, hasData := c.electable(p), p.HasData()
	for _, r := range members {
		candidates = append(candidates, candidate{
			Replica: r, electable: electable(r), available: !hasData || r.Available(), reachable: r.Host().CanLead(),
			healthy: c.healthy(r), hasOldData: r.Data() == change.DataOld, failedTurn: c.failedTurns[r],
			replaced: r.Replaced(), leadsOrKeepsUp: r.Top() || c.keepsUp(r), uninterrupted: !hasData || r.Top() || !r.Interrupted(),
			unwanted: c.unwantedAsLeader(r), tops: c.Services.TopsOn(r.Host()),
			role: slices.IndexFunc(p.Service().Spec().Roles, func(role api.Role) bool { return role.Name == r.Role() }),
		})
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return a.compare(&b) })
	for i := range candidates {
		members[i] = candidates[i].Replica
	}
	return members
}

// unwantedAsLeader leaves the plan's wish out of account for a replica that is not healthy.
func (c *Controller) unwantedAsLeader(r *service.Replica) int {
	switch target := c.targets[r]; {
	case !c.healthy(r) || target != "" && r.Service().IsTop(target):
		return 0
	case target == "":
		return 1
	}
	return 2
}

// healthy reports whether a replica is ready, or is a leader with time left to get so.
func (c *Controller) healthy(r *service.Replica) bool {
	return r.Ready() || r.Top() && r.Starting() && c.Now().Sub(r.Since()) < c.moveTimeout()
}

// lowerRoles returns a lower role for each replica: its target, else the one that it has,
// else one that is short. Of the two replicas of a move, only one counts at a time.
func (c *Controller) lowerRoles(v *service.Service, list []*service.Replica) []string {
	short := map[string]int{}
	for _, role := range v.LowerRoles() {
		short[role.Name] = role.Count
	}
	roles := make([]string, len(list))
	offer := func(choose func(*service.Replica) string) {
		for i, r := range list {
			role := choose(r)
			left, exists := short[role]
			switch uncounted := r.Replaced() || r.Replacing() && !r.InSync(); {
			case roles[i] != "":
			case uncounted && exists && role == r.Role():
				roles[i] = role
			case !uncounted && left > 0:
				roles[i] = role
				short[role]--
			}
		}
	}
	offer(func(r *service.Replica) string { return c.targets[r] })
	offer((*service.Replica).Role)
	for _, role := range v.LowerRoles() {
		offer(func(*service.Replica) string { return role.Name })
	}
	for i := range roles {
		roles[i] = cmp.Or(roles[i], v.Fallback())
	}
	return roles
}

func (c *Controller) giveRole(r *service.Replica, role, reason string) {
	code := activity.Failover
	if c.hasTarget(r) || r.Replaced() {
		code = activity.Rebalanced
	}
	c.giveRoleAs(code, r, role, reason)
}

// giveRoleAs gives a role with a new epoch, and records that under a reason code.
func (c *Controller) giveRoleAs(code activity.Code, r *service.Replica, role, reason string) {
	given := &change.RoleChanged{ReplicaRef: c.ref(r, reason), Top: r.Service().IsTop(role)}
	given.Role = role
	given.Epoch = c.NextEpoch()
	switch {
	case given.Top && !r.Top():
		c.ofReplica(r).promoted = c.Now()
	case r.Top() && !given.Top && !r.Host().Lost:
		c.ofReplica(r).demoted = c.Now()
	}
	c.instruct(r, given)
	c.Records.Replica(r.Partition(), &given.ReplicaRef, code, "made "+role)
}

func (c *Controller) whyLower(r *service.Replica) string {
	switch {
	case r.Top() && r.Host().Left():
		return "its agent is shutting down"
	case r.Top() && r.Failing():
		return "it is failing: " + r.Report().Reason
	case r.Top() && !c.healthy(r):
		return "it has not got ready"
	case r.Replaced():
		return "it is moving to " + r.Successor().Host().ID()
	case c.hasTarget(r):
		return "the rebalance gives it another role"
	}
	return "the partition needs it in this role"
}

func (c *Controller) whyTop(r *service.Replica) string {
	switch {
	case r.Top():
		return "the top role has a new name"
	case c.hasTarget(r):
		return "the rebalance hands the top role to it"
	case r.Ready():
		return "the top role is vacant, and it is ready"
	}
	return "the top role is vacant, and no replica is ready"
}

func (c *Controller) hasTarget(r *service.Replica) bool { return c.targets[r] != "" }

func (c *Controller) setTarget(r *service.Replica, role string) {
	p := r.Partition()
	if !slices.Contains(c.targeted, p) {
		c.targeted = append(c.targeted, p)
	}
	c.targets[r] = role
	c.ofPartition(p).targetedAt = c.Now()
}

func (c *Controller) clearTargets(p *service.Partition) {
	for _, r := range p.Replicas() {
		delete(c.targets, r)
	}
	c.ofPartition(p).targetedAt = time.Time{}
}

// handingOver reports whether a replica's target is being acted on, rather than waiting for a replica to get ready.
func (c *Controller) handingOver(r *service.Replica) bool {
	return c.hasTarget(r) && !r.Partition().Any(func(r *service.Replica) bool { return c.hasTarget(r) && !r.Proven() })
}

// endFailedTurns has a partition's copies take turns in the top role while none is ready.
// A follower's check often fails only for want of a leader, so it may pass once it leads.
func (c *Controller) endFailedTurns(p *service.Partition) {
	latest := 0
	for _, r := range p.Replicas() {
		if r.Ready() {
			delete(c.failedTurns, r)
		}
		latest = max(latest, c.failedTurns[r])
	}
	if !p.HasData() || !p.Any(func(r *service.Replica) bool { return !r.Top() && r.Available() }) {
		return
	}
	for _, r := range p.Replicas() {
		if !r.Top() || r.Ready() {
			continue
		}
		if end := c.turnEnd(r); c.Now().Before(end) {
			c.markDirtyAt(p, end)
		} else {
			c.failedTurns[r] = latest + 1
		}
	}
}

// turnEnd returns when a leader that is not ready gives way to a copy that is not ready either.
func (c *Controller) turnEnd(r *service.Replica) time.Time {
	promoted := c.ofReplica(r).promoted
	switch {
	case r.Starting():
		return later(r.Since(), promoted).Add(c.moveTimeout())
	case r.LedLast() && r.Since().After(promoted):
		// It has failed while leading. It may hold writes that no other copy does, so it gets time to restart.
		return r.Since().Add(c.Config.HostTimeout)
	}
	return later(promoted, c.tookOver).Add(c.moveTimeout())
}
