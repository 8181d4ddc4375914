package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/selection"
)

// maxStarts bounds the stages that one commit begins.
const maxStarts = 2048

// stage is steps of a plan that begin together, all in one partition: at most one
// that adds, moves or drops a replica, and changes of role.
type stage struct {
	partition *partition
	// move is zero if only roles change.
	move  api.Move
	roles []api.Move
}

func (g *stage) steps() int { return len(g.roles) + worse(g.move != api.Move{}) }

// stages groups a plan's steps, and leaves out those of partitions that are no longer wanted.
func (s *State) stages(moves []api.Move) (list []stage) {
	for _, m := range moves {
		p := s.partition(m.Service, m.Partition)
		if p == nil {
			continue
		}
		if n := len(list); n == 0 || list[n-1].partition != p || m.From != m.To && list[n-1].move != (api.Move{}) {
			list = append(list, stage{partition: p})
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

// traffic counts what is in flight, for the throttles.
type traffic struct {
	pool  int
	hosts map[string]int
}

func (t *traffic) add(hosts []string) {
	t.pool++
	for _, id := range hosts {
		t.hosts[id]++
	}
}

func (s *State) traffic() traffic {
	t := traffic{hosts: map[string]int{}}
	for _, r := range s.copies {
		if r.predecessor != nil {
			t.add([]string{r.host.ID(), r.predecessor.host.ID()})
		} else if s.now.Sub(r.added) < s.moveTimeout() {
			t.add([]string{r.host.ID()})
		}
	}
	s.aiming = slices.DeleteFunc(s.aiming, func(p *partition) bool { return p.aimed.IsZero() })
	for _, p := range s.aiming {
		if !p.any(func(r *replica) bool { return r.predecessor != nil }) {
			var hosts []string
			for _, r := range p.replicas {
				if r.goal != "" {
					hosts = append(hosts, r.host.ID())
				}
			}
			t.add(hosts)
		}
	}
	return t
}

// busies returns the hosts whose throttles a stage counts against. A drop costs
// nothing, and nor does a replica that has none to copy from.
func (g *stage) busies() (hosts []string) {
	switch m := g.move; {
	case m.To != "" && m.From != "":
		return []string{m.To, m.From}
	case m.To != "" && g.partition.any((*replica).ready):
		return []string{m.To}
	}
	for _, m := range g.roles {
		hosts = append(hosts, m.To)
	}
	return hosts
}

func (s *State) throttled(t *traffic, hosts []string) bool {
	limits := &s.settings.Rebalance
	return len(hosts) > 0 && t.pool >= cmp.Or(limits.MovesPerPool, api.DefaultMovesPerPool) ||
		slices.ContainsFunc(hosts, func(id string) bool { return t.hosts[id] >= cmp.Or(limits.MovesPerHost, api.DefaultMovesPerHost) })
}

// advance begins the stages that can begin. Each is checked against the pool as it
// is now. The stages of one partition, and the arrivals at one host, keep the plan's
// order, which is what guarantees them room.
func (s *State) advance() {
	if !s.plan.stirred || len(s.plan.pending) == 0 {
		return
	}
	flying, started := s.traffic(), 0
	// These are about the stages that were passed over.
	waits, expects, vacates := map[*partition]bool{}, map[string]bool{}, map[string]bool{}
	kept := s.plan.pending[:0]
	for _, g := range s.plan.pending {
		p, to := g.partition, g.move.To
		if !p.wanted() {
			continue
		}
		if started < maxStarts && !waits[p] && !expects[to] && !g.mustWait() && !s.throttled(&flying, g.busies()) {
			hosts := g.busies()
			objection := s.begin(&g, s.plan.trace)
			if objection == nil {
				if started++; len(hosts) > 0 {
					flying.add(hosts)
				}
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
	adds := g.move.From == "" && g.move.To != ""
	return g.partition.any(func(r *replica) bool { return r.stopping || !adds && (r.predecessor != nil || r.goal != "") })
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
	s.unsettle(p)
	if m.To != "" {
		s.add(p, m, gpus)
	}
	for _, role := range g.roles {
		s.aim(p.on(role.To), role.Role)
	}
	if m.To == "" && from != nil {
		s.stop(from, m.Reason)
	}
	return nil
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
	choice, fits := selection.Fulfil(h.Host, &demand)
	if !fits {
		first := selection.Refusals(h.Host, &demand)[0]
		return refuse(first.Code, first.Detail)
	}
	return choice.GPUs, nil
}

func (h *host) replicasOf(v *service) (n int) {
	for _, r := range h.replicas {
		n += worse(r.partition.service == v)
	}
	return n
}

// add makes a replica. One that replaces another earns its role by getting ready,
// and none starts as leader beside a replica that has the partition's data.
func (s *State) add(p *partition, m api.Move, gpus []int) {
	v, role := p.service, m.Role
	if m.From != "" || !slices.ContainsFunc(v.spec.AllRoles(), func(r api.Role) bool { return r.Name == role }) ||
		v.isTop(role) && (p.any(func(r *replica) bool { return r.proven }) || p.count(func(r *replica) bool { return r.mayLead }) >= v.tops()) {
		role = v.fallback()
	}
	c := Change{
		Kind: replicaAdded, Service: m.Service, Host: m.To, GPUs: gpus, Reason: m.Reason, Trace: p.trace,
		Replica: &Replica{
			Key: keyOf(s.stamp.Incarnation, s.nextEvent), Partition: p.number, From: m.From,
			Role: role, Epoch: s.nextEvent, Top: v.isTop(role),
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

func (s *State) moveTimeout() time.Duration {
	return time.Duration(cmp.Or(s.settings.Rebalance.MoveTimeout, api.DefaultMoveTimeout))
}

// avoidance keeps a partition off a host where a move of it has failed.
type avoidance struct {
	partition *partition
	host      string
}

// giveUpStalled undoes the moves, and forgets the handovers, that have taken too long.
func (s *State) giveUpStalled() {
	limit := s.moveTimeout()
	for _, r := range slices.Clone(s.copies) {
		if s.now.Sub(r.added) < limit {
			continue
		}
		// A replacement that takes so long no longer counts against the throttles.
		s.plan.stirred = true
		if p := r.partition; r.predecessor != nil && !r.predecessor.stopping && !r.ready() && (!r.proven || s.now.Sub(r.since) >= limit) {
			s.avoided[avoidance{p, r.host.ID()}] = s.now
			p.forgetGoals()
			s.stop(r, fmt.Sprintf("it was not ready within %s, so the move is off", api.Duration(limit)))
			s.callForRebalance("the move of "+p.name()+" to "+r.host.ID()+" was given up", p.trace)
		}
	}
	for _, p := range s.aiming {
		if !p.aimed.IsZero() && s.now.Sub(p.aimed) >= limit {
			p.forgetGoals()
			s.unsettle(p)
		}
	}
	for r := range s.starting {
		if r.top && !s.sound(r) && r.partition.any((*replica).ready) {
			s.unsettle(r.partition)
		}
	}
	before := len(s.avoided)
	for key, since := range s.avoided {
		if s.now.Sub(since) >= limit {
			delete(s.avoided, key)
		}
	}
	if len(s.avoided) < before {
		s.callForRebalance("a move that was given up may be tried again", "")
	}
}
