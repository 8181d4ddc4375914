package core

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// An attempt on a lost host may well be running, so it stays active, as unreachable, until its
// wait ends. Then the task is lost or, with retries left, goes back to wait for a host. Until it
// gets one, the attempt can still be reclaimed: its host only has to come back or report on it.

const (
	// The default waits: longWait if nothing would replace the attempt, and at most shortWait otherwise.
	longWait  = 30 * time.Minute
	shortWait = 10 * time.Minute
	// recheckWaits is how often a lost host's waits are worked out again, since they depend on the other hosts.
	recheckWaits = time.Second
)

// absence is what a lost host's attempts add to its state.
type absence struct {
	// givenUp maps the keys of the attempts that can be reclaimed to their tasks.
	givenUp map[string]*task

	// The rest is the writer's own. staleOrder means that the host's last order keeps an
	// attempt that has since been replaced.
	staleOrder bool
	nextCheck  time.Time
}

func (t *task) unreachable() bool { return t.active() && t.last().host.Lost }

// waitEnds returns when an unreachable attempt is given up, if its host stays silent.
func (s *State) waitEnds(t *task) time.Time {
	h := t.last().host
	end := h.lostAt.Add(s.waitFor(t))
	if end.Before(h.sparedUntil) && !t.cancelling() {
		return h.sparedUntil
	}
	return end
}

func (s *State) waitFor(t *task) time.Duration {
	switch {
	case t.stopping != "":
		return 0
	case t.spec.LostAfter != nil:
		return time.Duration(*t.spec.LostAfter)
	case t.spent >= t.spec.Retries || !s.index.Elsewhere(s.demandAvoiding(t, nil)):
		return longWait
	case t.started.IsZero():
		return s.cfg.HostTimeout
	}
	ran := t.last().host.lostAt.Sub(t.started)
	return max(s.cfg.HostTimeout, min(ran, shortWait))
}

// endWaits gives up the attempts on a lost host whose waits have ended.
func (s *State) endWaits(h *host) {
	if s.now.Before(h.nextCheck) || s.stepIsFull() {
		return
	}
	h.nextCheck = s.now.Add(recheckWaits)
	silence := s.now.Sub(h.lostAt) + s.timeoutOf(h)
	for _, t := range h.sortedTasks() {
		if t.active() && !s.now.Before(s.waitEnds(t)) {
			s.giveUpOn(t, "no heartbeat for "+api.Duration(silence.Round(time.Second)).String())
		}
	}
}

// giveUpOn counts an attempt on a lost host as spent, since it may have started.
func (s *State) giveUpOn(t *task, reason string) {
	h := t.last().host
	s.orderFor(h).Full = true
	s.spend(t, lost, nil, fmt.Sprintf("host %s was lost: %s", h.ID(), reason), t.reclaimable())
}

// reclaimable reports whether an attempt that is about to be retried could still count. The rest of a gang is stopped by then.
func (t *task) reclaimable() bool {
	return t.unreachable() && !t.last().host.Draining && t.stopping == "" && t.gang == nil
}

// reclaim makes the attempts that were given up active again, now that their host is back.
func (s *State) reclaim(h *host) {
	for _, t := range slices.SortedFunc(maps.Values(h.givenUp), bySerial) {
		s.reclaimTask(t)
	}
}

func (s *State) reclaimTask(t *task) {
	c := t.change(reclaimed)
	c.Host, c.Attempt = t.last().host.ID(), len(t.attempts)
	c.Reason = "its host is back in touch, and no other attempt has begun"
	s.decide(c)
	s.orderFor(t.last().host).Full = true
}

func (t *task) markGivenUp() {
	h := t.last().host
	if h.givenUp == nil {
		h.givenUp = map[string]*task{}
	}
	h.givenUp[t.last().key] = t
	t.own().givenUp = true
}

// clearGivenUp ends the time in which a task's last attempt can be reclaimed.
func (t *task) clearGivenUp() {
	if !t.givenUp {
		return
	}
	h := t.last().host
	delete(h.givenUp, t.last().key)
	h.staleOrder = true
	t.givenUp = false
}

func (h *host) clearGivenUp() {
	for _, t := range h.givenUp {
		t.clearGivenUp()
	}
}

// applyReclaimed undoes a retry. The host has taken no work since, so it has the room.
func (s *State) applyReclaimed(t *task) {
	s.leaveWaiting(t)
	a := t.last()
	t.started = a.end.started
	if t.started.IsZero() {
		s.setTaskState(t, api.Assigned)
	} else {
		s.setTaskState(t, api.Running)
	}
	a.end = nil
	t.spent--
	t.reason, t.exitCode = "", nil
	// The attempt was counted when it was assigned, and occupy counts it again.
	s.index.Forget(a.host.Host, t.owner)
	a.host.kept--
	s.occupy(t, s.claim(t))
	s.touch(a.host)
}

// unreachableDetail says how long an unreachable attempt is waited for.
func (s *State) unreachableDetail(t *task) string {
	return fmt.Sprintf("host %s is out of touch, and is waited for until %s, or until it is drained",
		t.last().host.ID(), s.waitEnds(t).UTC().Format(time.RFC3339))
}
