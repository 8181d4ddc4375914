package replicas

import (
	"fmt"
	"slices"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/platform/boolcmp"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	// maxStarts bounds the stages that one commit begins, and lookAhead those that it passes over.
	maxStarts, lookAhead = 2048, 2048
	// maxOffered bounds the missing replicas that are tried on each host with new room.
	maxOffered = 32
)

// stage is steps of a plan that begin together, all in one partition: at most one
// that adds, moves or drops a replica, and changes of role.
type stage struct {
	partition *service.Partition
	// move is zero if only roles change.
	move  api.Move
	roles []api.Move
	// spec is the service that the plan was made for, and wasReady means that the partition had a ready replica then.
	spec     *api.Service
	wasReady bool
}

func newStage(p *service.Partition) stage {
	return stage{partition: p, spec: p.Service().Spec(), wasReady: p.Any((*service.Replica).Ready)}
}

func (g *stage) adds() bool { return g.move.From == "" && g.move.To != "" }

func (g *stage) drops() bool { return g.move.From != "" && g.move.To == "" }

func (g *stage) steps() int {
	if g.move == (api.Move{}) {
		return len(g.roles)
	}
	return len(g.roles) + 1
}

// stages groups a plan's steps, and leaves out those of services that have changed since.
func (c *Controller) stages(moves []api.Move, specs map[string]*api.Service) (stages []stage) {
	for _, m := range moves {
		p := c.Services.Partition(m.Service, m.Partition)
		if p == nil || p.Service().Spec() != specs[m.Service] {
			continue
		}
		onlyRole := m.From == m.To
		if n := len(stages); n == 0 || stages[n-1].partition != p || !onlyRole && stages[n-1].move != (api.Move{}) {
			stages = append(stages, newStage(p))
		}
		if g := &stages[len(stages)-1]; onlyRole {
			g.roles = append(g.roles, m)
		} else {
			g.move = m
		}
	}
	return stages
}

// Advance begins the stages of the plan that can begin. Each is checked against the pool as it
// is now. The stages of one partition, and the arrivals at one host, keep the plan's
// order, which is what guarantees them room; only a missing replica may take it first.
func (c *Controller) Advance() {
	if !c.plan.mayAdvance || len(c.plan.pending) == 0 {
		return
	}
	limits, started := c.throttle(), 0
	// These are the partitions, destinations and origins of the stages that were passed over.
	waits := map[*service.Partition]bool{}
	expects := map[string]bool{}
	vacates := map[string]bool{}
	kept := c.plan.pending[:0]
	for i, g := range c.plan.pending {
		if started == maxStarts || len(kept) >= lookAhead && limits.all.pool > 0 {
			kept = append(kept, c.plan.pending[i:]...)
			break
		}
		p, to := g.partition, g.move.To
		if !p.Wanted() || p.Service().Spec() != g.spec || g.move.From == "" && p.OutOfReach() {
			continue
		}
		if !waits[p] && (!expects[to] || g.adds()) && !c.mustWait(&g) && limits.allows(&g) {
			objection := c.begin(&g, limits)
			if objection == nil {
				started++
				continue
			}
			if objection.Code.Lasting() || !vacates[to] && !c.losesReplicas(to) {
				c.abandonPlan(p.Name() + ": " + objection.Detail)
				return
			}
		}
		waits[p] = true
		expects[to] = to != ""
		vacates[g.move.From] = true
		kept = append(kept, g)
	}
	clear(c.plan.pending[len(kept):])
	c.plan.pending = kept
	c.plan.mayAdvance = started == maxStarts
	if len(kept) == 0 {
		c.plan.backoff = 0
	}
}

// OfferRoom offers hosts that have new room to the replicas that had none. Waiting
// tasks would otherwise take it before any plan could.
func (c *Controller) OfferRoom(hosts []*host.Host) {
	if len(hosts) == 0 || len(c.plan.unplaced) == 0 || len(c.plan.pending) > 0 || c.planning() {
		return
	}
	limits := c.throttle()
	for _, h := range hosts {
		for i := 0; i < min(len(c.plan.unplaced), maxOffered); {
			if c.placeMissing(c.plan.unplaced[i], h, limits) {
				c.plan.unplaced = slices.Delete(c.plan.unplaced, i, i+1)
			} else {
				i++
			}
		}
	}
}

func (c *Controller) placeMissing(u activity.Shortfall, h *host.Host, limits *throttle) bool {
	p := c.Services.Partition(u.Service, u.Partition)
	if p == nil || p.OutOfReach() {
		return false
	}
	g := newStage(p)
	g.move = api.Move{
		Service: u.Service, Partition: u.Partition, Role: u.Role, From: u.Stays, To: h.ID(), Reason: "it had no place, and room came free here",
	}
	return !c.mustWait(&g) && limits.allows(&g) && c.begin(&g, limits) == nil
}

// mustWait keeps a partition to one move at a time. A missing replica waits for none.
func (c *Controller) mustWait(g *stage) bool {
	return g.partition.Any(func(r *service.Replica) bool { return r.Stopping() || !g.adds() && (r.Replacing() || c.handingOver(r)) })
}

func (c *Controller) losesReplicas(id string) bool {
	return c.Services.AnyOn(c.Hosts.Get(id), func(r *service.Replica) bool { return !r.Stays() })
}

// outOfDate reports whether a stage's partition is not as the plan assumed.
func (g *stage) outOfDate() bool {
	p, m := g.partition, g.move
	surplus := p.Size() - p.Service().Spec().ReplicaCount()
	if m.From != "" && p.On(m.From) == nil || g.adds() && surplus >= 0 || g.drops() && surplus <= 0 {
		return true
	}
	return slices.ContainsFunc(g.roles, func(role api.Move) bool { return p.On(role.To) == nil && role.To != m.To })
}

// begin begins a stage and counts it against the limits, or changes nothing and says why it cannot.
func (c *Controller) begin(g *stage, limits *throttle) *activity.Blocker {
	if g.outOfDate() {
		return &activity.Blocker{Code: activity.Rebalanced, Detail: "its replicas have changed"}
	}
	p, m := g.partition, g.move
	from := p.On(m.From)
	var gpus []int
	if m.To != "" {
		var objection *activity.Blocker
		gpus, objection = c.fit(c.Hosts.Get(m.To), p, from)
		if objection != nil {
			return objection
		}
	}
	limits.add(g.busyHosts(), g.adds())
	c.setTrace(p, c.plan.trace)
	c.markDirty(p)
	if !g.adds() {
		c.clearTargets(p)
	}
	if m.To != "" {
		c.add(g, gpus)
	}
	for _, role := range g.roles {
		c.setTarget(p.On(role.To), role.Role)
	}
	if g.drops() {
		c.dropSurplus(from, m.Reason)
	}
	return nil
}

// dropSurplus stops the replica that is worth least. The solver does not know which ones work, or hold the data.
func (c *Controller) dropSurplus(planned *service.Replica, reason string) {
	p, r := planned.Partition(), planned
	for _, other := range p.Replicas() {
		if other.Stays() && slices.CompareFunc(c.worth(other), c.worth(r), boolcmp.FalseFirst) < 0 {
			r = other
		}
	}
	if r != planned {
		c.clearTargets(p)
		c.Rebalance("a replica of "+p.Name()+" that was not ready or in sync was dropped in place of one that is", c.traceOf(p))
	}
	c.stop(r, reason)
}

// worth lists what speaks for keeping a replica, the weightiest first. A copy on a lost
// host is worth more than one whose host is known to be without the data.
func (c *Controller) worth(r *service.Replica) []bool {
	isCopy := r.Partition().HasData() && r.InSync()
	intact := r.Available() || !r.Relocated() && !r.Declined()
	return []bool{isCopy, isCopy && intact, r.LedLast() && c.indispensable(r), isCopy && r.Available(), c.healthy(r)}
}

// fit checks every hard constraint for a new replica, which may replace another.
func (c *Controller) fit(h *host.Host, p *service.Partition, replaced *service.Replica) (gpus []int, objection *activity.Blocker) {
	spec := p.Service().Spec()
	refuse := func(code activity.Code, detail string) ([]int, *activity.Blocker) {
		return nil, &activity.Blocker{Code: code, Detail: fmt.Sprintf("on %s, %s", h.ID(), detail)}
	}
	domain := spec.Spread.Domain(h.Spec())
	inDomain := func(r *service.Replica) bool {
		return r != replaced && !r.Replaced() && spec.Spread.Domain(r.Host().Spec()) == domain
	}
	switch refusal := runsThere(spec, h.Spec()); {
	case refusal.Code != "":
		return refuse(refusal.Code, refusal.Detail)
	case slices.Contains(spec.Barred[p.Number()], h.ID()) || !c.failedMoves[failedMove{p, h.ID()}].IsZero():
		return refuse(activity.Barred, "the partition is barred")
	case p.On(h.ID()) != nil:
		return refuse(activity.SameHost, "it has a replica already")
	case p.Any(inDomain):
		return refuse(activity.SameDomain, "it has a replica in that fault domain already")
	case spec.MaxPerHost > 0 && c.countOn(h, p.Service()) >= spec.MaxPerHost:
		return refuse(activity.ServiceLimit, "the service is at its limit")
	}
	demand := p.Demand()
	choice, fits := placement.Offer(h.Host, demand, activity.Rebalanced)
	if !fits {
		first := placement.Refusals(h.Host, demand)[0]
		return refuse(first.Code, first.Detail)
	}
	return choice.GPUs, nil
}

func (c *Controller) countOn(h *host.Host, v *service.Service) (n int) {
	for r := range c.Services.On(h) {
		if r.Service() == v {
			n++
		}
	}
	return n
}

// add makes a replica. One that replaces another earns its role by getting ready,
// and none starts as leader beside a replica that has the partition's data.
func (c *Controller) add(g *stage, gpus []int) {
	p := g.partition
	m := g.move
	v := g.partition.Service()
	role := m.Role
	exists := slices.ContainsFunc(v.Spec().AllRoles(), func(r api.Role) bool { return r.Name == role })
	mayLeadAtOnce := !p.Any((*service.Replica).Proven) && p.Count((*service.Replica).MayLead) < v.Tops()
	if m.From != "" || !exists || v.IsTop(role) && !mayLeadAtOnce {
		role = v.Fallback()
	}
	added := &change.ReplicaAdded{
		ReplicaRef: change.ReplicaRef{
			PartitionRef: p.Ref(c.traceOf(p), m.Reason), Host: m.To, Key: c.Position().NextKey(), From: m.From, Role: role, Epoch: c.NextEpoch(),
		},
		GPUs: gpus, Top: v.IsTop(role), Throttled: len(g.busyHosts()) > 0,
	}
	c.Decide(added)
	r := c.Services.Replica(added.Key)
	c.OrderReplica(r)
	c.Records.ReplicaAdded(p, &added.ReplicaRef)
	if role != m.Role {
		c.setTarget(r, m.Role)
	}
}

// finishMoves stops the replicas whose successors have taken over, or that are of no use meanwhile.
func (c *Controller) finishMoves(p *service.Partition) {
	for _, r := range p.Members() {
		switch next := r.Successor(); {
		case next == nil || c.indispensable(r):
		case next.Ready() && (next.InSync() || !r.InSync()) && next.Confirmed() && !r.MayLead():
			c.stop(r, "it has moved to "+next.Host().ID())
		case !r.Proven() || r.Host().Draining && r.Failing():
			c.stop(r, "it does no work, and is made anew on "+next.Host().ID())
		}
	}
}
