package core

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

var errMisfit = errors.New("it does not fit the state before it")

// apply is the only place where stored state changes. It trusts a change as a
// decision, and checks only what would otherwise make it panic.
func (s *State) apply(c *Change) error {
	t, h := s.subject(c), s.hosts[c.Host]
	pending := t != nil && t.state == api.Pending
	active := t != nil && t.active()
	done := t != nil && t.done()
	var fits bool
	var do func()
	switch c.Kind {
	case accepted:
		fits, do = t == nil && c.Spec != nil && s.isLeaf(c.Queue), func() { s.applyAccepted(c) }
	case rejected:
		fits, do = c.Refused != nil, func() { s.rejections.add(*c.Refused, c.Reason, c.Code) }
	case queued, created:
		fits, do = pending, func() {}
	case reserved:
		fits, do = pending && t.line != nil && t.reservation == nil && h != nil, func() { s.applyReserved(t, h, c.Preempts) }
	case unreserved:
		fits, do = pending, func() { s.unreserveTask(t) }
	case preemptionDue:
		by := s.tasks[c.For]
		fits, do = active && by != nil && by.preempts && c.Deadline != nil, func() { s.applyWarning(t, by, *c.Deadline) }
	case assigned:
		fits, do = pending && (t.line != nil || c.Key != "") && h != nil && c.Why != nil, func() { s.applyAssigned(t, h, c) }
	case started:
		fits, do = active, func() { s.applyStarted(t) }
	case stopping:
		fits, do = active, func() { s.applyStopping(t, c) }
	case retrying:
		fits, do = active || done, func() { s.applyRetrying(t, c) }
	case memberDone:
		fits, do = active && t.gang != nil, func() { s.applyMemberDone(t, c) }
	case succeeded, failed, cancelled, lost:
		fits, do = active || pending || done, func() { s.applyEnded(t, c) }
	case forgiven:
		fits, do = pending && t.line != nil, func() { t.own().failedOn = nil; s.refile(t) }
	case retryDue:
		fits, do = pending && t.delayed(), func() { s.undelay(t); s.enqueue(t) }
	case reclaimed:
		fits, do = pending && t.givenUp, func() { s.applyReclaimed(t) }
	case restCancelled:
		fits, do = pending && (t.gang == nil || len(t.gang.members) == 0), func() { s.applyRestCancelled(t.array, c.Reason) }
	case restAnnounced:
		fits, do = t != nil && c.Count > 0, func() { s.applyAnnounced(t.array, int32(c.Index+c.Count)) }
	case cancellationBegun:
		fits, do = c.Cancellation != nil, func() { s.cancellations = append(s.cancellations, &cancelling{Cancellation: *c.Cancellation}) }
	case cancellationEnded:
		at := s.cancellationAt(cmp.Or(c.Cancellation, new(Cancellation)).Request)
		fits, do = at >= 0, func() { s.cancellations = slices.Delete(s.cancellations, at, at+1) }
	case forgottenEarly:
		fits, do = true, func() { s.applyForgottenEarly(c.Tasks) }
	case contextForgotten:
		context := s.contexts[c.Context]
		fits, do = context != nil && context.place != nil, func() { s.applyContextForgotten(context) }
	case forgotten:
		fits, do = c.Count >= 0 && c.Count <= len(s.ended), func() { s.applyForgotten(c.Count, c.Counted) }
	case hostDescribed:
		fits, do = c.Agent != nil && c.Agent.Spec != nil, func() { s.applyDescribed(h, c.Agent) }
	case hostCondition:
		fits, do = h != nil && c.Agent != nil, func() { s.applyCondition(h, c.Agent) }
	case hostUp, hostLost:
		fits, do = h != nil, func() { s.applyContact(h, c) }
	case hostAbandoned:
		fits, do = h != nil, func() { h.sparedUntil = time.Time{} }
	case hostForgotten:
		fits, do = h != nil && h.forgettable(), func() { s.applyHostForgotten(h) }
	case hostQuarantined, hostReleased, hostHeld:
		fits, do = h != nil, func() { s.applyStanding(h, c) }
	case poolRewound:
		fits, do = true, func() { s.epochLift = c.Lift }
	case hostTerm:
		fits, do = h != nil && c.Agent != nil, func() { h.term = c.Agent.Term; s.touch(h) }
	case hostDraining, hostUndrained:
		fits, do = h != nil, func() { s.applyDrain(h, c) }
	case hostDrained:
		fits, do = h != nil, func() { h.emptied = true }
	case settingsChanged:
		fits, do = c.Settings != nil, func() { s.applySettings(c.Settings) }
	case serviceUpdated:
		fits, do = c.Definition != nil, func() { s.applyService(c) }
	case serviceDeleted:
		fits, do = s.services[c.Service] != nil, func() { s.applyDeleted(s.services[c.Service]) }
	case rebalancing:
		fits, do = true, func() {}
	case replicaAdded, replicaReady, replicaFailing, replicaNoted, replicaUpdated, roleChanged, roleTaken, replicaStopping, replicaDropped,
		partitionWaiting, partitionResumed:
		fits, do = s.applyReplica(h, c), func() {}
	default:
		return fmt.Errorf("unknown change %q: a newer Billet wrote this ledger", c.Kind)
	}
	if !fits {
		return fmt.Errorf("%s, task %q, host %q: %w", c.Kind, c.Task, c.Host, errMisfit)
	}
	do()
	s.nextEvent += uint64(c.events())
	return nil
}

// subject returns the task that a change is about, if there is one. A member of an array is created for it.
func (s *State) subject(c *Change) *task {
	switch {
	case c.Task == "":
		return nil
	case c.Kind == restCancelled || c.Kind == restAnnounced:
		if a := s.arrays[c.Task]; a != nil {
			return a.rest
		}
		return nil
	case c.Kind == accepted || c.Kind == queued:
		return s.find(c.Task)
	}
	if s.tasks[c.Task] == nil {
		s.createNamed(c.Task)
	}
	return s.tasks[c.Task]
}

func (s *State) applyStarted(t *task) {
	s.setTaskState(t, api.Running)
	t.started, t.ran = s.now, true
	if a := t.array; a != nil && a.started.IsZero() {
		a.started = s.now
	}
}

func (s *State) applyRestCancelled(a *array, reason string) {
	s.setTaskState(a.rest, api.Cancelled)
	a.rest.ended = s.now
	a.rest.setReason(reason)
	s.ended = append(s.ended, a.rest)
	s.unannounced = append(s.unannounced, a)
	s.applyAnnounced(a, 0)
	if g := a.rest.gang; g != nil {
		s.partial[g] = slices.DeleteFunc(s.partial[g], func(other *array) bool { return other == a })
		if len(s.partial[g]) == 0 {
			s.dropPartial(g)
		}
	}
	s.noteEnd(a.rest)
}

func (s *State) applyAssigned(t *task, h *host, c *Change) {
	var claim fleet.Claim
	if t.line != nil && t.gang == nil {
		claim = t.line.demand.Claim
	} else {
		claim = s.claim(t)
	}
	s.leaveWaiting(t)
	a := attempt{host: h, key: c.Key, event: s.nextEvent, since: s.now, gpus: c.GPUs, why: *c.Why}
	if a.key == "" {
		a.key = keyOf(s.stamp.Writer, a.event)
	}
	// Lost history may have had attempts that no host remembers.
	for c.Key != "" && len(t.attempts)+1 < min(c.Attempt, math.MaxUint16) {
		t.attempts, t.own().spent = append(t.attempts, attempt{host: h, key: "unknown", why: a.why}), t.spent+1
		s.remember(t, h)
	}
	s.setTaskState(t, api.Assigned)
	t.exitCode, t.attempts = nil, append(t.attempts, a)
	t.setReason("")
	s.occupy(t, claim)
	s.touch(h)
}

// leaveWaiting takes a pending task out of wherever it waits.
func (s *State) leaveWaiting(t *task) {
	t.clearGivenUp()
	// Its successor joins the line first, so that the line lasts.
	if a := t.array; a != nil && len(t.attempts) == 0 {
		a.fresh--
		s.fill(a, t.line)
	}
	if t.delayed() {
		s.undelay(t)
	}
	if t.line != nil {
		s.dequeue(t)
	}
}

func (s *State) claim(t *task) fleet.Claim {
	demand, _ := s.shaped(t)
	return demand.Claim
}

// occupy charges a task's last attempt to its host and its queue.
func (s *State) occupy(t *task, claim fleet.Claim) {
	a, h := t.last(), t.last().host
	claim.Task, claim.Owner, claim.GPUs = t.id, t.owner, a.gpus
	h.active[a.key], h.outlook, h.kept = t, nil, h.kept+1
	s.charge(t, claim.Need)
	s.index.Take(h.Host, claim)
	s.fleetVersion++
	if claim.Exclusivity == api.ContextExclusive {
		s.open(h) // The hold lets in the context's other such tasks.
	}
}

func (s *State) applyStopping(t *task, c *Change) {
	t.own()
	t.stopping, t.evicted, t.free = c.Reason, c.Evicted, c.Free
	s.warned = slices.DeleteFunc(s.warned, func(other *task) bool { return other == t })
	s.touch(t.last().host)
}

func (s *State) applyRetrying(t *task, c *Change) {
	if t.own(); c.Declined {
		h := t.last().host
		h.Paused, h.declined = true, s.now
	} else if !c.Free {
		t.spent++
	}
	if t.active() {
		s.release(t)
	}
	began, ended := measured(t.started, s.now, c.RunTime)
	t.last().end = &attemptEnd{began, ended, c.ExitCode, c.Reason}
	t.runTime = 0
	if oldest := len(t.attempts) - 1 - maxRetried; oldest >= 0 {
		t.attempts[oldest].end = nil
	}
	t.stopping, t.evicted, t.free, t.failedOn = "", false, false, c.Avoid
	s.setTaskState(t, api.Pending)
	t.exitCode, t.reason, t.started = c.ExitCode, c.Reason, time.Time{}
	if c.GivenUp {
		t.markGivenUp()
	}
	if c.Deadline != nil {
		s.delay(t, *c.Deadline)
	} else {
		s.enqueue(t)
	}
}

func (s *State) applyEnded(t *task, c *Change) {
	if t.active() {
		s.release(t)
	} else {
		s.leaveWaiting(t)
	}
	s.setTaskState(t, api.TaskState(c.Kind))
	t.exitCode, t.ended, t.runTime = c.ExitCode, s.now, c.RunTime
	t.setReason(c.Reason)
	s.ended = append(s.ended, t)
	s.noteEnd(t)
}

func (s *State) release(t *task) {
	h := t.last().host
	delete(h.active, t.last().key)
	s.unwarn(t)
	s.refund(t, h.Claim(t.id).Need)
	s.index.Release(h.Host, t.id)
	s.touch(h)
	s.freed(h)
}

func (s *State) applyDescribed(h *host, agent *Agent) {
	notedOwners := h != nil && notesOwners(h.Spec())
	if h == nil {
		h = newHost(*agent.Spec)
		h.Lost, h.lostAt = true, s.now
		s.hosts[h.ID()] = h
	}
	if before := h.Spec(); before.Zone != agent.Spec.Zone || before.Pod != agent.Spec.Pod || before.Cluster != agent.Spec.Cluster {
		s.wakeAll() // The cluster that it leaves may fall below its threshold.
	}
	if !notedOwners && notesOwners(agent.Spec) {
		h.ownersSince = s.stamp.Ledger + 1
	}
	h.Describe(*agent.Spec)
	if h.instance != agent.Instance {
		h.clearGivenUp()
	}
	h.instance = agent.Instance
	// The host may no longer suit the task.
	s.unreserve(h)
	s.changed(h)
}

func (s *State) applyCondition(h *host, agent *Agent) {
	h.Measured, h.Paused, h.left, h.interval = agent.Memory, agent.Paused, agent.Left, agent.Interval
	h.Short = agent.Short
	if h.State() != api.HostUp {
		s.unreserve(h)
	}
	s.changed(h)
}

func (s *State) applyContact(h *host, c *Change) {
	if h.sparedUntil = (time.Time{}); c.Deadline != nil {
		h.sparedUntil = *c.Deadline
	}
	if h.Lost = c.Kind == hostLost; h.Lost {
		if !c.Free {
			h.losses = append(h.losses[max(0, len(h.losses)+1-flapLosses):], s.now)
		}
		h.Measured, h.Paused, h.Short, h.left, h.lostAt = nil, false, "", false, s.now
		s.unreserve(h)
	}
	h.clearGivenUp()
	for _, r := range h.replicas {
		s.applyReach(r)
	}
	s.touch(h)
	s.changed(h)
}

// changed brings the index up to date with a host, which may now have room.
func (s *State) changed(h *host) {
	s.index.Update(h.Host)
	s.count(h)
	s.fleetVersion++
	s.open(h)
}
