package core

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

type host struct {
	*fleet.Host
	instance string
	// active maps the keys of attempts to their tasks.
	active   map[string]*task
	replicas map[string]*replica
	// tops counts the replicas in top roles, and term names the agent's lease on them.
	tops   int
	term   string
	lostAt time.Time
	// ownersSince is the commit since which its agent has noted the owners of partitions' directories.
	ownersSince uint64
	// sparedUntil is set while the brake keeps the work of the lost host.
	sparedUntil time.Time
	// kept counts the attempts here of tasks that are not forgotten.
	kept int
	absence
	standing
	drain
	reservation
	// counted is what the host adds to the pool's total.
	counted fleet.Amounts
	// number counts the commits that have told the host something, and touched is the last.
	number, touched uint64
	declined        time.Time
	opened, left    bool
	// interval is the time between heartbeats that the agent last said it keeps.
	interval time.Duration

	// The rest is the writer's own, and starts afresh with each takeover.
	roll
	heard, ordered time.Time
	order          *protocol.Order
	// changed lists the replicas that the order must describe.
	changed []*replica
}

const (
	// beatsPerTimeout is how many heartbeats in a row must go missing to lose a host.
	beatsPerTimeout = 5
	// declinePause keeps a host and the writer from passing one task to and fro.
	declinePause = time.Second
	// orderTransit is how long a heartbeat may lag behind an order without that being a gap.
	orderTransit = 500 * time.Millisecond
)

func newHost(spec api.Host) *host {
	return &host{Host: fleet.NewHost(spec), active: map[string]*task{}, replicas: map[string]*replica{}}
}

// Heartbeat takes note of a valid heartbeat.
func (s *State) Heartbeat(beat *protocol.Heartbeat) {
	h := s.hosts[beat.Host.ID]
	witness := s.lostHistory(beat.Stamp) && (h == nil || h.audited != beat.Stamp)
	if witness {
		s.noteStamp(beat.Host.ID, beat.Stamp)
	}
	newcomer := h == nil || h.instance != beat.Instance
	if newcomer && h != nil && !s.vacateName(h, witness) {
		s.refuseTwin(beat)
		return
	}
	if newcomer || !reflect.DeepEqual(h.Spec(), &beat.Host) {
		s.decide(Change{Kind: hostDescribed, Host: beat.Host.ID, Agent: &Agent{Spec: &beat.Host, Instance: beat.Instance}})
		if h = s.hosts[beat.Host.ID]; !h.Lost {
			s.hostsChanged("host "+h.ID()+" has a new description", "")
		}
	}
	if witness {
		s.hear(h, beat)
		return
	}
	h.heard = s.arrival()
	if h.audit != nil && !newcomer && beat.Stamp.Compare(h.audit.stamp) <= 0 {
		return // It was overtaken by the one that began the audit.
	}
	if !h.vetted {
		h.ordered = time.Time{} // A call is no order that the heartbeat could lag behind.
	}
	h.vetted, h.echo, h.audit = true, beat.Stamp, nil
	inStep := beat.Stamp.Incarnation == s.stamp.Incarnation && beat.Number == h.number
	// A lost host must first stop whatever the pool no longer has on it.
	clean := beat.Running <= len(h.active)+len(h.givenUp) && (newcomer || inStep)
	s.reclaim(h)
	if h.Lost && !beat.Leaving && (h.spared() || clean) {
		s.welcome(h)
	}
	if !h.Lost {
		s.noteCondition(h, beat)
		if beat.Term != h.term {
			s.noteTerm(h, beat.Term)
		}
	}
	if h.left && len(beat.Host.Serves) > 0 && !h.mayLead() {
		s.loseHost(h, Change{Reason: "its program left", Free: true})
	}
	if beat.Resync || (!inStep || beat.Interval != s.beatInterval()) && s.now.Sub(h.ordered) >= orderTransit {
		s.orderFor(h).Full = true
	}
}

// vacateName reports whether a new agent may have a host's name, and ends the old one's work if so.
func (s *State) vacateName(h *host, witness bool) bool {
	const reason = "a new agent took its name"
	switch {
	case h.Lost:
	case witness && s.mustering && !h.vetted && h.audit == nil:
		s.loseHost(h, Change{Reason: reason + " before the store went back in time", Free: true})
	case !h.left || len(h.active) > 0 || h.mayLead():
		return false
	default:
		s.loseHost(h, Change{Reason: reason, Free: true})
	}
	s.abandon(h, reason)
	return true
}

// welcome has a lost host take work again.
func (s *State) welcome(h *host) {
	s.decide(Change{Kind: hostUp, Host: h.ID(), Trace: s.hostsChanged("host "+h.ID()+" is up", "")})
	s.orderFor(h).Full = true
	s.unsettleHost(h, "")
	s.dampen(h)
}

func (s *State) beatInterval() time.Duration { return s.cfg.HostTimeout / beatsPerTimeout }

func (s *State) refuseTwin(beat *protocol.Heartbeat) {
	s.notify(beat.Host.ID, beat.Instance, protocol.Order{
		Refusal: fmt.Sprintf("an agent with another data directory is host %s already: choose another --id, "+
			"or wait until that one has been silent for %s", beat.Host.ID, s.cfg.HostTimeout),
	})
}

// noteCondition commits a measurement only when it crosses the host's threshold.
func (s *State) noteCondition(h *host, beat *protocol.Heartbeat) {
	since := s.now.Sub(h.declined)
	short := bounded(beat.Short)
	paused := beat.Leaving || short != "" || h.Paused && since >= 0 && since < declinePause
	threshold, wasLeft := h.MemoryThreshold(), h.left
	if paused != h.Paused || short != h.Short || beat.Leaving != h.left || beat.Interval != h.interval ||
		beat.Memory.Overloaded(threshold) != h.Measured.Overloaded(threshold) {
		s.decide(Change{Kind: hostCondition, Host: h.ID(), Agent: &Agent{
			Memory: beat.Memory, Paused: paused, Short: short, Left: beat.Leaving, Interval: beat.Interval,
		}})
	}
	switch {
	case h.left && !wasLeft:
		s.unsettleHost(h, "")
	case wasLeft && !h.left:
		s.unsettleHost(h, s.hostsChanged("the agent of host "+h.ID()+" is back", ""))
	}
}

func (s *State) unsettleHost(h *host, trace string) {
	for _, r := range h.replicas {
		r.partition.trace = cmp.Or(trace, r.partition.trace)
		r.partition.forgetGoals()
		s.unsettle(r.partition)
	}
}

func notesOwners(spec *api.Host) bool {
	return slices.Contains(spec.Features, protocol.FeatureDirectoryOwner)
}

func (h *host) mayLead() bool {
	for _, r := range h.replicas {
		if r.mayLead {
			return true
		}
	}
	return false
}

// sortedTasks returns the active tasks in order of assignment.
func (h *host) sortedTasks() []*task {
	return slices.SortedFunc(maps.Values(h.active), func(a, b *task) int { return cmp.Compare(a.last().event, b.last().event) })
}
