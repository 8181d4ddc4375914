package core

import (
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
)

const (
	// maxWriters is how many earlier writers' last stamps are kept.
	maxWriters = 256
	// briefMuster is how long a worker that has watched the ledger grow waits for hosts.
	briefMuster = time.Second
)

const musteringReason = "a worker has taken over, and first hears from the hosts"

// lineage is what tells the ledger's own history from one that it has lost.
type lineage struct {
	secret string
	// writers has the last stamps of the earlier writers.
	writers []protocol.Stamp
	// epochLift is added to the epochs of roles, to put them above those of lost histories.
	epochLift uint64
}

// lostHistory reports whether the pool gave out a stamp that its ledger does not hold.
func (s *State) lostHistory(stamp protocol.Stamp) bool { return !s.knows(stamp) && !s.foreign(stamp) }

func (s *State) knows(stamp protocol.Stamp) bool {
	last := s.stamp
	if stamp.Writer != last.Writer {
		i := slices.IndexFunc(s.writers, func(w protocol.Stamp) bool { return w.Writer == stamp.Writer })
		if i < 0 && len(s.writers) < maxWriters {
			return false
		}
		last = s.writers[max(0, i)]
	}
	return stamp.Compare(last) <= 0
}

// muster is a new writer's wait for its hosts. The store may have gone back in time, and
// only they can tell, so nothing is placed or ordered meanwhile. It is the writer's own.
type muster struct {
	mustering bool
	// rewound means that a host has shown lost history. The wait is then for every host.
	rewound bool
	// waited is counted in probes, so that time in which the writer is blind does not count.
	waited, patience time.Duration
	// least is how long work waits for hosts that the ledger takes for lost, or has never heard of.
	least time.Duration
	// firstCall is when the hosts were first called, or zero.
	firstCall time.Time
	// backlog is where the inbox ended at the takeover.
	backlog uint64
}

// roll is a host's part in that.
type roll struct {
	// vetted means that this writer has seen echo, the agent's stamp, and has dealt with all that it implies.
	vetted bool
	echo   protocol.Stamp
	// owed means that an order was held back.
	owed  bool
	audit *audit
	// audited is the stamp from lost history whose work has been adopted.
	audited protocol.Stamp
}

func (s *State) beginMuster(found Streams) {
	s.muster = muster{mustering: true, patience: briefMuster, backlog: found.Inbox.Submissions}
	switch {
	case s.stamp.Ledger == 1:
	case found.Followed:
		s.least = time.Nanosecond
	default:
		s.least, s.patience = s.reconnection(), s.patience+s.beatInterval()
	}
}

// reconnection is the time in which an agent that has lost its server shows itself.
func (s *State) reconnection() time.Duration {
	return min(s.beatInterval(), time.Second) + 2*ProbeInterval
}

// callRoll asks the hosts that have not been heard for a heartbeat now. Most have a recent
// one in the bucket, and those come before the first probe.
func (s *State) callRoll() {
	if s.probed.IsZero() {
		return
	}
	if s.firstCall.IsZero() {
		s.firstCall = s.now
	}
	for _, account := range s.index.Hosts() {
		if h := s.hosts[account.ID()]; !h.Lost && !h.vetted && h.audit == nil && s.now.Sub(h.ordered) >= orderTransit {
			h.ordered = s.now
			s.notify(h.ID(), h.instance, protocol.Order{Call: true})
		}
	}
}

// noteStamp reacts to a stamp from lost history on behalf of the whole pool.
func (s *State) noteStamp(host string, stamp protocol.Stamp) {
	first := !s.rewound
	if first {
		s.mustering, s.rewound, s.waited = true, true, 0
		s.decide(Change{
			Kind: poolRewound, Host: host, Lift: max(s.epochLift+1<<32, uint64(max(0, s.now.UnixMicro()))),
			Reason: "the host has taken orders that the ledger does not hold, so the store has gone back in time; the pool adopts what its hosts have run",
		})
	}
	if first || stamp.Compare(s.stamp) > 0 {
		s.stamp.Incarnation, s.step.dirty = incarnationAfter(max(stamp.Incarnation, s.stamp.Incarnation), s.now), true
	}
}

// endMuster ends the wait if it can.
func (s *State) endMuster() {
	missing := false
	for _, h := range s.hosts {
		if missing = h.audit != nil && !h.audit.done || h.audit == nil && !h.vetted && !h.Lost; missing {
			break
		}
	}
	switch {
	case !s.rewound:
		// Probes that queued up behind a slow commit can use up the patience at once.
		answered := !s.firstCall.IsZero() && s.probed.Sub(s.firstCall) >= 2*ProbeInterval
		s.mustering = missing && (s.waited <= s.patience || !answered) || s.waited < s.least && (len(s.lines) > 0 || s.cursor.Submissions < s.backlog)
	case s.waited <= 2*s.cfg.HostTimeout:
		// The tasks that hosts have run may be among the submissions that are being decided again.
		s.mustering = missing || s.waited <= s.reconnection() || s.cursor.Submissions < s.backlog
	default:
		s.mustering = false
	}
	if s.mustering {
		return
	}
	var witnesses []*host
	for _, account := range s.index.Hosts() {
		h := s.hosts[account.ID()]
		if h.owed || s.rewound {
			s.orderFor(h).Full, h.owed = true, false
		}
		if h.audit != nil && h.audit.done {
			witnesses = append(witnesses, h)
		}
	}
	if s.rewound {
		s.adopt(witnesses)
		s.renewTops()
	}
}

// renewTops gives every leader an epoch above those that lost history gave out.
func (s *State) renewTops() {
	for _, account := range s.index.Hosts() {
		for _, r := range s.hosts[account.ID()].sortedReplicas() {
			if r.top {
				s.giveRole(r, r.role, "the store went back in time")
			}
		}
	}
}

// nextEpoch is the epoch of a role that the next change gives.
func (s *State) nextEpoch() uint64 { return s.epochLift + s.nextEvent }
