package core

import (
	"fmt"
	"slices"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// maxStarts bounds the stages that one commit begins, and lookAhead those that it passes over.
const maxStarts, lookAhead = 2048, 2048

// stage is steps of a plan that begin together, all in one partition: at most one
// that adds, moves or drops a replica, and changes of role.
type stage struct {
	partition *partition
	// move is zero if only roles change.
	move  api.Move
	roles []api.Move
	// spec is the service that the plan was made for.
	spec *api.Service
	// wasReady means that the partition had a ready replica then.
	wasReady bool
}

func newStage(p *partition) stage {
	return stage{partition: p, spec: p.service.spec, wasReady: p.any((*replica).ready)}
}

func (g *stage) adds() bool { return g.move.From == "" && g.move.To != "" }

func (g *stage) steps() int { return len(g.roles) + oneIf(g.move != api.Move{}) }

// stages groups a plan's steps, and leaves out those of services that have changed since.
func (s *State) stages(moves []api.Move, specs map[string]*api.Service) (list []stage) {
	for _, m := range moves {
		p := s.partition(m.Service, m.Partition)
		if p == nil || p.service.spec != specs[m.Service] {
			continue
		}
		if n := len(list); n == 0 || list[n-1].partition != p || m.From != m.To && list[n-1].move != (api.Move{}) {
			list = append(list, newStage(p))
		}
		if g := &list[len(list)-1]; m.From == m.To {
			g.roles = append(g.roles, m)
		} else {
			g.move = m
		}
	}
	return list
}

func (s *State) partition(service string, number int) *partition {
	if v := s.services[service]; v != nil && number < len(v.wanted()) {
		return v.partitions[number]
	}
	return nil
}

// advance begins the stages that can begin. Each is checked against the pool as it
// is now. The stages of one partition, and the arrivals at one host, keep the plan's
// order, which is what guarantees them room; only a missing replica may take it first.
func (s *State) advance() {
	if !s.plan.stirred || len(s.plan.pending) == 0 {
		return
	}
	flying, started := s.traffic(), 0
	// These are about the stages that were passed over.
	waits, expects, vacates := map[*partition]bool{}, map[string]bool{}, map[string]bool{}
	kept := s.plan.pending[:0]
	for i, g := range s.plan.pending {
		if started == maxStarts || len(kept) >= lookAhead && flying.all.pool > 0 {
			kept = append(kept, s.plan.pending[i:]...)
			break
		}
		p, to := g.partition, g.move.To
		if !p.wanted() || p.service.spec != g.spec || g.move.From == "" && p.outOfReach() {
			continue
		}
		if !waits[p] && (!expects[to] || g.adds()) && !g.mustWait() && flying.allows(&g) {
			hosts := g.busies()
			objection := s.begin(&g, s.plan.trace)
			if objection == nil {
				started++
				flying.add(hosts, g.adds())
				continue
			}
			if objection.Code.Lasting() || !vacates[to] && !s.hosts[to].losesReplicas() {
				s.abandonPlan(p.name() + ": " + objection.Detail)
				return
			}
		}
		waits[p], expects[to], vacates[g.move.From] = true, to != "", true
		kept = append(kept, g)
	}
	clear(s.plan.pending[len(kept):])
	if s.plan.pending, s.plan.stirred = kept, started == maxStarts; len(kept) == 0 {
		s.plan.patience = 0
	}
}

// mustWait keeps a partition to one move at a time. A missing replica waits for none.
func (g *stage) mustWait() bool {
	return g.partition.any(func(r *replica) bool { return r.stopping || !g.adds() && (r.predecessor != nil || r.handingOver()) })
}

func (h *host) losesReplicas() bool {
	if h == nil {
		return false
	}
	for _, r := range h.replicas {
		if !r.stays() {
			return true
		}
	}
	return false
}

// outOfDate objects to a stage whose partition is not as the plan assumed.
var outOfDate = &activity.Blocker{Code: activity.Rebalanced, Detail: "its replicas have changed"}

// begin begins a stage, or changes nothing and says why it cannot.
func (s *State) begin(g *stage, trace string) *activity.Blocker {
	p, m := g.partition, g.move
	from, surplus := p.on(m.From), p.size()-p.service.spec.ReplicaCount()
	if m.From != "" && from == nil || m.From == "" && m.To != "" && surplus >= 0 || m.From != "" && m.To == "" && surplus <= 0 ||
		slices.ContainsFunc(g.roles, func(role api.Move) bool { return p.on(role.To) == nil && role.To != m.To }) {
		return outOfDate
	}
	var gpus []int
	if m.To != "" {
		var objection *activity.Blocker
		if gpus, objection = s.admits(s.hosts[m.To], p, from); objection != nil {
			return objection
		}
	}
	p.trace = trace
	if s.unsettle(p); !g.adds() {
		p.forgetGoals()
	}
	if m.To != "" {
		s.add(g, gpus)
	}
	for _, role := range g.roles {
		s.aim(p.on(role.To), role.Role)
	}
	if m.To == "" && from != nil {
		s.shed(from, m.Reason)
	}
	return nil
}

// shed drops a surplus replica. The solver does not know which ones work, or hold the data.
func (s *State) shed(planned *replica, reason string) {
	p, r := planned.partition, planned
	for _, other := range p.replicas {
		if other.stays() && slices.Compare(s.worth(other), s.worth(r)) < 0 {
			r = other
		}
	}
	if r != planned {
		p.forgetGoals()
		s.callForRebalance("a replica of "+p.name()+" that was not ready or in sync was dropped in place of one that is", p.trace)
	}
	s.stop(r, reason)
}

// worth lists what speaks for keeping a replica, the weightiest first. A copy on a lost
// host is worth more than one whose host is known to be without the data.
func (s *State) worth(r *replica) []int {
	isCopy := r.partition.hasData() && r.inSync()
	intact := r.available() || !r.relocated() && !r.declined()
	return []int{
		oneIf(isCopy), oneIf(isCopy && intact), oneIf(r.ledLast && s.indispensable(r)), oneIf(isCopy && r.available()), oneIf(s.sound(r)),
	}
}

// admits checks every hard constraint for a new replica, which may replace another.
func (s *State) admits(h *host, p *partition, replaced *replica) (gpus []int, objection *activity.Blocker) {
	spec := p.service.spec
	refuse := func(code activity.Code, detail string) ([]int, *activity.Blocker) {
		return nil, &activity.Blocker{Code: code, Detail: fmt.Sprintf("on %s, %s", h.ID(), detail)}
	}
	domain := spec.Spread.Domain(h.Spec())
	switch refusal := runsThere(spec, h.Spec()); {
	case refusal.Code != "":
		return refuse(refusal.Code, refusal.Detail)
	case slices.Contains(spec.Barred[p.number], h.ID()) || !s.avoided[avoidance{p, h.ID()}].IsZero():
		return refuse(activity.Barred, "the partition is barred")
	case p.on(h.ID()) != nil:
		return refuse(activity.SameHost, "it has a replica already")
	case p.any(func(r *replica) bool {
		return r != replaced && !r.replaced() && spec.Spread.Domain(r.host.Spec()) == domain
	}):
		return refuse(activity.SameDomain, "it has a replica in that fault domain already")
	case spec.MaxPerHost > 0 && h.replicasOf(p.service) >= spec.MaxPerHost:
		return refuse(activity.ServiceLimit, "the service is at its limit")
	}
	demand := *p.service.where
	demand.Claim = p.claim(nil)
	choice, fits := placement.Offer(h.Host, &demand, activity.Rebalanced)
	if !fits {
		first := placement.Refusals(h.Host, &demand)[0]
		return refuse(first.Code, first.Detail)
	}
	return choice.GPUs, nil
}

func (h *host) replicasOf(v *service) (n int) {
	for _, r := range h.replicas {
		n += oneIf(r.partition.service == v)
	}
	return n
}

// add makes a replica. One that replaces another earns its role by getting ready,
// and none starts as leader beside a replica that has the partition's data.
func (s *State) add(g *stage, gpus []int) {
	p, m := g.partition, g.move
	v, role := p.service, m.Role
	if m.From != "" || !slices.ContainsFunc(v.spec.AllRoles(), func(r api.Role) bool { return r.Name == role }) ||
		v.isTop(role) && (p.any(func(r *replica) bool { return r.proven }) || p.count(func(r *replica) bool { return r.mayLead }) >= v.tops()) {
		role = v.fallback()
	}
	c := Change{
		Kind: replicaAdded, Service: m.Service, Host: m.To, GPUs: gpus, Reason: m.Reason, Trace: p.trace,
		Replica: &Replica{
			Key: keyOf(s.stamp.Writer, s.nextEvent), Partition: p.number, From: m.From, Copy: len(g.busies()) > 0,
			Role: role, Epoch: s.nextEpoch(), Top: v.isTop(role),
		},
	}
	s.decide(c)
	r := s.replicas[c.Replica.Key]
	s.mail(r)
	s.step.records.replica(r, &c)
	if role != m.Role {
		s.aim(r, m.Role)
	}
}

func (s *State) aim(r *replica, role string) {
	p := r.partition
	if !slices.Contains(s.aiming, p) {
		s.aiming = append(s.aiming, p)
	}
	r.goal, p.aimed = role, s.now
}
