package task

import (
	"math"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/pkg/api"
)

// Apply applies a change, and reports false if it does not fit the state. It trusts a
// change as a decision, and checks only what would otherwise make it panic.
func (s *Store) Apply(c change.OfTasks) bool {
	switch c := c.(type) {
	case *change.Accepted:
		return s.accept(c)
	case *change.Queued:
		t := s.Find(c.Task)
		return t != nil && t.Pending()
	case *change.RemainderCancelled:
		return s.cancelRemainder(s.arrays[c.Task], c.Reason)
	case *change.RemainderAnnounced:
		a := s.arrays[c.Task]
		if a == nil || c.Count <= 0 || c.Index < 0 || c.Count > a.Size()-c.Index {
			return false
		}
		s.announceUpTo(a, int32(c.Index+c.Count))
	case *change.CancellationBegun:
		s.cancellations = append(s.cancellations, c.Cancellation)
	case *change.CancellationEnded:
		at := s.cancellationAt(c.Request)
		if at < 0 {
			return false
		}
		s.cancellations = slices.Delete(s.cancellations, at, at+1)
	case *change.Forgotten:
		return s.forgetOldest(c.Count, c.Counted)
	case *change.ForgottenEarly:
		s.forgetListed(c.Tasks)
	case *change.OutputsExpired:
		return s.expireOutputs(c.Tasks)
	case *change.ContextForgotten:
		return s.forgetContext(s.contexts[c.Context])
	case ofOneTask:
		t := s.getOrCreate(c.Subject())
		return t != nil && s.applyTo(t, c)
	default:
		return false
	}
	return true
}

type ofOneTask interface {
	change.OfTasks
	Subject() string
}

func (s *Store) applyTo(t *Task, c ofOneTask) bool {
	switch c := c.(type) {
	case *change.Created:
		return t.Pending()
	case *change.Reserved:
		return s.reserve(t, s.hosts.Get(c.Host), c.Preempts)
	case *change.Unreserved:
		s.unreserveTask(t)
		return t.Pending()
	case *change.Preempting:
		return t.Active() && !c.StopAt.IsZero() && s.warn(t, s.byID[c.For], c.StopAt)
	case *change.Assigned:
		return s.assign(t, c)
	case *change.ImagePinned:
		return s.pinImage(t, c.Digest)
	case *change.Started:
		return s.start(t)
	case *change.Stopping:
		return s.stop(t, c)
	case *change.Retrying:
		return s.retry(t, c)
	case *change.RetryDue:
		return s.endDelay(t)
	case *change.Forgiven:
		return s.forgive(t)
	case *change.Reclaimed:
		return s.reclaim(t)
	case *change.MemberDone:
		return s.finishMember(t, c)
	case *change.Ended:
		return s.end(t, c)
	}
	return false
}

func (s *Store) accept(c *change.Accepted) bool {
	if s.Find(c.Task) != nil || !s.queues.HasLeaf(c.Queue) {
		return false
	}
	size := max(1, c.Spec.Count)
	t := &Task{
		origin: s.interned.origin(c.Spec, c.Context, c.Owner, c.Trace, s.at.Now, s.pinFor(c)),
		id:     c.Task, anonymous: c.Spec.ID == "", command: c.Spec.Command, env: c.Spec.Env,
		serial: s.serial + 1, fingerprint: c.Fingerprint, queue: s.queues.Get(c.Queue), state: api.Pending,
	}
	s.serial += uint64(size)
	if c.Gang != "" {
		s.joinGang(t, c.Gang, size)
	}
	s.enterContext(c)
	if c.Spec.Count > 0 {
		t.array = &Array{id: t.id, remainder: t, early: map[int32]struct{}{}}
	}
	s.register(t)
	s.countIn(t, size)
	switch {
	case t.array == nil:
		s.hosts.Index().Observe(t.spec)
		s.observer.TaskWaiting(t)
		if t.gang != nil {
			t.gang.members = append(t.gang.members, t)
		}
	case t.gang != nil:
		s.deferToGang(t.array)
	}
	s.await(t)
	for a := t.array; a != nil && !c.Lazy && a.next < a.size(); {
		s.getOrCreate(api.MemberID(a.id, int(a.next)))
	}
	return true
}

// register enters a single task or an array under its id.
func (s *Store) register(t *Task) {
	if t.array != nil {
		s.arrays[t.id] = t.array
	} else {
		s.byID[t.id] = t
	}
	s.arrivals = append(s.arrivals, t)
	if t.namesFiles() {
		s.withFiles[t] = struct{}{}
	}
	s.countMemberLike(t.id, 1)
	s.adjustAccount(t.owner, Account{Bytes: t.Bytes(), WithOutputs: t.withOutputs()})
}

func (s *Store) unregister(t *Task) {
	delete(s.withFiles, t)
	s.countMemberLike(t.id, -1)
	s.adjustAccount(t.owner, Account{Bytes: -t.Bytes(), WithOutputs: -t.withOutputs()})
}

func (s *Store) countMemberLike(id string, n int) {
	array, _, ok := SplitMemberID(id)
	if !ok {
		return
	}
	s.memberLike[array] += n
	if s.memberLike[array] == 0 {
		delete(s.memberLike, array)
	}
}

// await has a new task or array wait for those in its After, or else for a host.
func (s *Store) await(t *Task) {
	for _, id := range t.spec.After {
		// One that is still unknown comes later in the same document.
		if !s.StateOf(id).Final() {
			s.getOrCreate(id)
			t.blockers++
			s.dependents[id] = append(s.dependents[id], t)
		}
	}
	switch {
	case t.blockers == 0:
		s.unblocked(t)
	case t.array != nil:
		s.fill(t.array, nil)
	}
}

// unblockDependents tells those that wait for a task or an array that it has ended.
func (s *Store) unblockDependents(id string) {
	for _, next := range s.dependents[id] {
		next.blockers--
		if next.blockers == 0 {
			s.unblocked(next)
		}
	}
	delete(s.dependents, id)
}

func (s *Store) unblocked(t *Task) {
	if t.array != nil {
		s.unblockArray(t.array)
	} else {
		s.enqueueIfIdle(t)
	}
}

// enqueueIfIdle puts a pending task in its class, unless it is there or is delayed, and reports whether it did.
func (s *Store) enqueueIfIdle(t *Task) bool {
	if !t.Pending() || t.class != nil || t.Delayed() {
		return false
	}
	s.enqueue(t, s.at.Now)
	s.observer.TaskWaiting(t)
	return true
}

func (s *Store) assign(t *Task, c *change.Assigned) bool {
	h := s.hosts.Get(c.Host)
	adopted := c.AdoptedKey != ""
	if !t.Pending() || t.class == nil && !adopted || h == nil {
		return false
	}
	claim := s.claimOf(t)
	s.leaveWaiting(t)
	a := Attempt{Host: h, Key: c.AdoptedKey, event: s.at.NextEvent, Since: s.at.Now, GPUs: c.GPUs, Why: *c.Why}
	if !adopted {
		a.Key = s.at.NextKey()
	}
	// Lost history may have had attempts that no host remembers.
	for adopted && len(t.attempts)+1 < min(c.Attempt, math.MaxUint16) {
		t.attempts = append(t.attempts, Attempt{Host: h, Key: "unknown", Why: a.Why})
		t.editRetry().used++
		s.hostStore.RememberAttempt(h, t.owner)
	}
	s.setState(t, api.Assigned)
	t.attempts = append(t.attempts, a)
	t.exitCode = nil
	t.setReason("")
	s.occupy(t, claim)
	s.hostStore.NumberOrder(h)
	return true
}

// leaveWaiting takes a pending task out of wherever it waits.
func (s *Store) leaveWaiting(t *Task) {
	s.forfeit(t)
	// The array's next member joins the class first, so that the class lasts.
	if a := t.array; a != nil && len(t.attempts) == 0 {
		a.untried--
		s.fill(a, t.class)
	}
	if t.Delayed() {
		s.undelay(t)
	}
	if t.class != nil {
		s.dequeue(t)
	}
}

func (s *Store) start(t *Task) bool {
	if !t.Active() {
		return false
	}
	s.setState(t, api.Running)
	t.started = s.at.Now
	t.ran = true
	if a := t.array; a != nil && a.started.IsZero() {
		a.started = s.at.Now
	}
	return true
}

func (s *Store) stop(t *Task, c *change.Stopping) bool {
	if !t.Active() {
		return false
	}
	t.editRetry().setStop(c.Reason, c.Evicted, c.Free)
	s.warned = without(s.warned, t)
	s.hostStore.NumberOrder(t.Host())
	return true
}

func (r *retryState) setStop(reason string, evicted, free bool) {
	r.stopping = reason
	r.evicted = evicted
	r.free = free
}

func (s *Store) retry(t *Task, c *change.Retrying) bool {
	if !t.Active() && !t.Done() {
		return false
	}
	r := t.editRetry()
	if c.Declined {
		s.hostStore.Declined(t.Host())
	} else if !c.Free {
		r.used++
	}
	if t.Active() {
		s.release(t)
	}
	started, ended := measured(t.started, s.at.Now, c.RunTime)
	t.last().end = &attemptEnd{started: started, ended: ended, exitCode: c.ExitCode, reason: c.Reason}
	t.keepOutputs(c.Outputs)
	if oldest := len(t.attempts) - 1 - maxRetried; oldest >= 0 {
		t.attempts[oldest].end = nil
		t.attempts[oldest].outputs = ""
	}
	s.setState(t, api.Pending)
	t.started = time.Time{}
	t.runTime = 0
	t.exitCode = c.ExitCode
	r.setStop("", false, false)
	r.reason = c.Reason
	r.failedOn = c.Avoid
	if c.GivenUp {
		s.markGivenUp(t)
	}
	if c.RetryAt.IsZero() {
		s.enqueue(t, s.at.Now)
	} else {
		s.delay(t, c.RetryAt)
	}
	return true
}

// measured returns the start and end of an attempt that ran for runTime, given when the pool
// learned of them. News is only ever late, so the earlier of the two possible starts is the closer.
func measured(started, ended time.Time, runTime time.Duration) (time.Time, time.Time) {
	if runTime <= 0 || started.IsZero() || ended.IsZero() {
		return started, ended
	}
	if byEnd := ended.Add(-runTime); byEnd.Before(started) {
		started = byEnd
	}
	return started, started.Add(runTime)
}

func (s *Store) finishMember(t *Task, c *change.MemberDone) bool {
	if !t.Active() || t.gang == nil {
		return false
	}
	s.release(t)
	t.editRetry().setStop("", false, false)
	s.setState(t, api.Running)
	t.exitCode = new(0)
	t.runTime = c.RunTime
	t.keepOutputs(c.Outputs)
	t.setReason("it has exited with code 0, and succeeds unless its gang starts again")
	return true
}

func (s *Store) end(t *Task, c *change.Ended) bool {
	switch {
	case t.state.Final():
		return false
	case t.Active():
		s.release(t)
	default:
		s.leaveWaiting(t)
	}
	t.exitCode = c.ExitCode
	t.runTime = c.RunTime
	t.keepOutputs(c.Outputs)
	s.setFinal(t, c.State, c.Reason)
	return true
}

// setFinal ends a task or a remainder, and tells its groups and those that wait for it.
func (s *Store) setFinal(t *Task, state api.TaskState, reason string) {
	s.setState(t, state)
	t.ended = s.at.Now
	t.setReason(reason)
	if t.NamesOutputs() {
		s.endedWithOutputs = append(s.endedWithOutputs, t)
	} else {
		s.ended = append(s.ended, t)
	}
	s.adjustAccount(t.owner, Account{Open: -t.represents()})
	s.contexts[t.context].eachVerdict(t.owner, func(v *Verdict) { v.noteEnd(t) })
	if !t.IsRemainder() {
		s.unblockDependents(t.id)
	}
	if a := t.array; a != nil {
		a.noteTimes(t)
		if t.state != api.Succeeded && a.failure == nil {
			a.failure = t
		}
		if a.Open() == 0 {
			s.unblockDependents(a.id)
		}
	}
	if g := t.gang; g != nil {
		g.open -= t.represents()
		if c := s.classes[t.classKey()]; c != nil {
			s.observer.ClassChanged(c)
		}
	}
}
