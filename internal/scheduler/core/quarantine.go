package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// The times here are in host timeouts, so that one setting scales them all.
const (
	// A host that is lost flapLosses times within flapWindow must stay in touch for flapRest.
	flapLosses, flapWindow, flapRest = 4, 40, 8
	// A host is set aside once blameAfter quick failures in a row are its own fault: for
	// firstQuarantine, and twice as long after each trial that it fails, maxStrikes times.
	blameAfter, firstQuarantine, maxStrikes = 5, 4, 6
	// A task that has run for healthyAfter shows that its command can run. A host whose
	// failures such a task may yet lay at its door waits for twice that.
	healthyAfter = time.Second
	// These bound the evidence: a host's failures, the pool's outcomes, and the active tasks looked at.
	maxStreak, maxOutcomes, maxPeers = 16, 256, 1024
)

// standing is a host's part in being set aside.
type standing struct {
	// losses are the latest that were the host's own.
	losses []time.Time
	// asideUntil is when fleet.Host.Aside ends, and announced whether an event has told of it.
	asideUntil time.Time
	announced  bool
	// strikes counts quarantines for failures. While there are any, the host takes one task at a time.
	strikes int

	// The rest is the writer's own. streak has the quick failures since the last attempt that went well.
	streak  []*task
	doubted bool
}

// evidence is what a pool knows of how its hosts do.
type evidence struct {
	// watched has the hosts that are aside.
	watched map[*host]struct{}
	// outcomes is the writer's own, and a ring.
	outcomes [maxOutcomes]outcome
	recorded int
	// doubts is the writer's own, in the order in which they arose.
	doubts []*doubt
}

type outcome struct {
	task *task
	host *host
	well bool
}

func (s *State) watch(h *host) {
	if delete(s.watched, h); h.Aside != "" {
		s.watched[h] = struct{}{}
	}
}

func (s *State) applyStanding(h *host, c *Change) {
	h.Aside, h.asideUntil, h.strikes = "", time.Time{}, c.Count
	if c.Deadline != nil {
		h.Aside, h.asideUntil = c.Reason, *c.Deadline
		s.unreserve(h)
	}
	if c.Kind == hostReleased && c.Client != "" {
		h.losses = nil
	}
	h.announced = c.Kind == hostQuarantined || h.announced && c.Kind != hostReleased
	s.watch(h)
	s.changed(h)
}

func (s *State) setAside(h *host, kind Kind, strikes int, span time.Duration, reason string) {
	s.decide(Change{Kind: kind, Host: h.ID(), Count: strikes, Deadline: new(s.now.Add(span)), Reason: reason})
}

// letIn ends a host's time aside. With strikes, its next task is a trial.
func (s *State) letIn(h *host, strikes int) {
	c := Change{Kind: hostHeld, Host: h.ID(), Count: strikes}
	if h.announced && strikes == 0 {
		c.Kind, c.Trace = hostReleased, s.hostsChanged("host "+h.ID()+" is out of quarantine", "")
	}
	s.decide(c)
}

// releaseQuarantine puts a host back in service at an operator's word, and forgets all that spoke
// against it.
func (s *State) releaseQuarantine(h *host, client, trace string) {
	s.dropDoubts(h)
	h.streak, h.doubted = nil, false
	if h.Aside == "" && h.strikes == 0 {
		return
	}
	trace = s.hostsChanged("host "+h.ID()+" is out of quarantine", trace)
	s.decide(Change{Kind: hostReleased, Host: h.ID(), Client: client, Trace: trace})
}

// dampen keeps new work off a host that has just come back, if it keeps dropping out.
func (s *State) dampen(h *host) {
	if len(h.losses) == flapLosses && s.now.Sub(h.losses[0]) <= flapWindow*s.cfg.HostTimeout {
		rest := flapRest * s.cfg.HostTimeout
		s.setAside(h, hostQuarantined, h.strikes, rest, fmt.Sprintf("it was lost %d times in %s, and takes new work once it has stayed in touch for %s",
			flapLosses, api.Duration(s.now.Sub(h.losses[0]).Round(time.Second)), api.Duration(rest)))
	}
}

// noteTrial stops at one task on a host that has strikes, or that the task's context is trying.
func (s *State) noteTrial(t *task) {
	s.closeTrial(t)
	if h := t.last().host; h.strikes > 0 && h.Aside == "" {
		h.doubted = true
		s.setAside(h, hostHeld, h.strikes, s.cfg.HostTimeout, "it has failed what runs elsewhere, and is being tried with task "+t.id)
	}
}

// noteOutcome weighs the end of an attempt that nobody stopped.
func (s *State) noteOutcome(t *task, succeeded bool) {
	h := t.last().host
	// A host that can keep a task running is not the kind that swallows a queue.
	well := succeeded || s.now.Sub(t.last().since) >= s.cfg.HostTimeout
	s.outcomes[s.recorded%maxOutcomes] = outcome{t, h, well}
	s.recorded++
	if !well {
		t.own().failedAfter = s.now.Sub(t.last().since)
		h.streak = append(h.streak[max(0, len(h.streak)+1-maxStreak):], t)
		s.judge(h)
		s.doubtAfter(t)
		return
	}
	s.dropDoubts(h)
	s.weighSuccess(t)
	if h.strikes > 0 && h.Aside == "" || h.doubted && h.Aside != "" {
		s.letIn(h, 0)
	}
	h.streak, h.doubted = nil, false
}

// judge sets a host aside if its failures are its own. While that is still to show, the host waits.
func (s *State) judge(h *host) {
	needed := max(1, blameAfter*oneIf(h.strikes == 0))
	if h.Aside != "" && !h.doubted || len(h.streak) < needed && h.Aside == "" {
		return
	}
	guilty, open := s.blame(h)
	switch {
	case guilty >= needed:
		s.quarantine(h, h.streak[len(h.streak)-1])
	case guilty+open < needed:
		// A trial that is still running has shown nothing yet.
		if h.Aside != "" && (h.strikes == 0 || len(h.active) == 0) {
			s.letIn(h, h.strikes)
			h.doubted = false
		}
	case !h.doubted && h.Aside == "":
		h.doubted = true
		s.setAside(h, hostHeld, h.strikes, 2*healthyAfter, "its last tasks failed at once, and it waits to see how theirs do on other hosts")
	}
}

// quarantine sets a host aside for its failures, of which that of t is the latest.
func (s *State) quarantine(h *host, t *task) {
	span := firstQuarantine * s.cfg.HostTimeout << min(h.strikes, maxStrikes)
	s.setAside(h, hostQuarantined, h.strikes+1, span,
		fmt.Sprintf("it fails tasks that run well on other hosts, such as %s, and is tried again after %s", t.id, api.Duration(span)))
	h.streak, h.doubted = nil, false
	s.dropDoubts(h)
}

// reviewStanding looks at the hosts that are aside or in doubt.
func (s *State) reviewStanding() {
	s.reviewDoubts()
	for _, h := range slices.SortedFunc(maps.Keys(s.watched), func(a, b *host) int { return cmp.Compare(a.ID(), b.ID()) }) {
		if h.doubted && len(h.streak) > 0 {
			s.judge(h)
		}
		if h.Aside != "" && !h.Lost && !s.now.Before(h.asideUntil) {
			passed := h.doubted && len(h.streak) == 0 && len(h.active) > 0
			s.letIn(h, h.strikes*oneIf(!passed))
			h.streak, h.doubted = nil, false
		}
	}
}
