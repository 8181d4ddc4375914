package core

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/wire"
	"github.com/billet-sched/billet/pkg/fleet"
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
	heard, ordered time.Time
	order          *wire.Order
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
	// ProbeInterval is how often the writer should probe the heartbeat bucket.
	ProbeInterval = 250 * time.Millisecond
	// blindAfter is the gap between probes that means that heartbeats may have been lost.
	blindAfter = 4 * ProbeInterval
	// maxIncarnation keeps a heartbeat from running the counter over.
	maxIncarnation = 1 << 62
)

// liveness is how far the writer has seen into the heartbeat bucket.
type liveness struct {
	// probed is when the last probe that came back was sent.
	probed time.Time
	// sighted is the start of the unbroken run of such probes. No host is blamed
	// for silence before it.
	sighted time.Time
}

// Heartbeat takes note of a valid heartbeat.
func (s *State) Heartbeat(beat *wire.Heartbeat) {
	h := s.hosts[beat.Host.ID]
	newcomer := h == nil || h.instance != beat.Instance
	if newcomer && h != nil && !h.Lost {
		if !h.left || len(h.active) > 0 || h.mayLead() {
			s.refuseTwin(beat)
			return
		}
		s.loseHost(h, "a new agent took its name")
	}
	if beat.Stamp.Compare(s.stamp) > 0 && beat.Stamp.Incarnation < maxIncarnation {
		// The agent has seen commits that the ledger no longer holds.
		s.stamp.Incarnation, s.step.dirty = incarnationAfter(beat.Stamp.Incarnation, s.now), true
	}
	if newcomer || !reflect.DeepEqual(h.Spec(), &beat.Host) {
		s.decide(Change{Kind: hostDescribed, Host: beat.Host.ID, Agent: &Agent{Spec: &beat.Host, Instance: beat.Instance}})
		if h = s.hosts[beat.Host.ID]; !h.Lost {
			s.hostsChanged("host "+h.ID()+" has a new description", "")
		}
	}
	h.heard = s.now
	inStep := beat.Stamp.Incarnation == s.stamp.Incarnation && beat.Number == h.number
	// A host that was given up on must first stop whatever it still ran.
	if h.Lost && beat.Running == 0 && !beat.Leaving && (newcomer || inStep) {
		s.decide(Change{Kind: hostUp, Host: h.ID(), Trace: s.hostsChanged("host "+h.ID()+" is up", "")})
		s.orderFor(h).Full = true
		s.unsettleHost(h, "")
	}
	if !h.Lost {
		s.noteCondition(h, beat)
		if beat.Term != h.term {
			s.noteTerm(h, beat.Term)
		}
	}
	if h.left && len(beat.Host.Serves) > 0 && !h.mayLead() {
		s.loseHost(h, "its program left")
	}
	if beat.Resync || (!inStep || beat.Interval != s.beatInterval()) && s.now.Sub(h.ordered) >= orderTransit {
		s.orderFor(h).Full = true
	}
}

func (s *State) beatInterval() time.Duration { return s.cfg.HostTimeout / beatsPerTimeout }

func (s *State) refuseTwin(beat *wire.Heartbeat) {
	s.step.refusals = append(s.step.refusals, wire.Order{
		Version: wire.Version, Host: beat.Host.ID, Instance: beat.Instance,
		Refusal: fmt.Sprintf("an agent with another data directory is host %s already: choose another --id, "+
			"or wait until that one has been silent for %s", beat.Host.ID, s.cfg.HostTimeout),
	})
}

// noteCondition commits a measurement only when it crosses the host's threshold.
func (s *State) noteCondition(h *host, beat *wire.Heartbeat) {
	since := s.now.Sub(h.declined)
	paused := beat.Leaving || h.Paused && since >= 0 && since < declinePause
	threshold, wasLeft := h.MemoryThreshold(), h.left
	if paused != h.Paused || beat.Leaving != h.left || beat.Interval != h.interval ||
		beat.Memory.Overloaded(threshold) != h.Measured.Overloaded(threshold) {
		s.decide(Change{Kind: hostCondition, Host: h.ID(), Agent: &Agent{
			Memory: beat.Memory, Paused: paused, Left: beat.Leaving, Interval: beat.Interval,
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

// Probed says that the probe sent at the given time has come back, after every
// heartbeat that was stored before it. Hosts are judged only up to that time, so
// a writer that cannot see the bucket loses none.
func (s *State) Probed(sent time.Time) {
	if s.probed.IsZero() || sent.Sub(s.probed) > blindAfter {
		s.sighted = sent
	}
	s.probed = sent
	if sent.Sub(s.sighted) <= s.cfg.HostTimeout {
		return
	}
	for _, account := range s.index.Hosts() {
		if account.Lost {
			continue
		}
		// An agent may still keep the slower beat that an earlier writer asked of it.
		h := s.hosts[account.ID()]
		if timeout := max(s.cfg.HostTimeout, beatsPerTimeout*h.interval); min(sent.Sub(h.heard), sent.Sub(s.sighted)) > timeout {
			s.loseHost(h, "no heartbeat for "+timeout.String())
		}
	}
}

// loseHost counts every attempt there as spent, since any may have started.
func (s *State) loseHost(h *host, reason string) {
	trace := s.hostsChanged("host "+h.ID()+" was lost", "")
	s.decide(Change{Kind: hostLost, Host: h.ID(), Reason: reason, Trace: trace})
	for _, t := range h.sortedTasks() {
		s.fail(t, lost, nil, fmt.Sprintf("host %s was lost: %s", h.ID(), reason))
	}
	s.unsettleHost(h, trace)
	s.expire(h, trace)
	// At once, since the host may be back before the step ends, and nothing counts it as leading.
	for _, r := range h.sortedReplicas() {
		if r.top {
			s.giveRole(r, r.partition.service.fallback(), "its host is lost")
		}
	}
	s.orderFor(h).Full = true
}
