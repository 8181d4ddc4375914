package replica

import (
	"cmp"
	"slices"
	"time"
)

const (
	// settleTime is how long a command without a check must run to be ready.
	settleTime = 500 * time.Millisecond
	// stableTime is how long a command must run for its back-off to start afresh.
	stableTime = time.Minute
	// The pause between checks grows from firstCheck to urgentCheck until one
	// passes, and is routineCheck while they pass.
	firstCheck   = 50 * time.Millisecond
	urgentCheck  = time.Second
	routineCheck = 5 * time.Second
	checkTimeout = 5 * time.Second
	// checkFailures is how many checks in a row must fail for a ready replica to be failing.
	checkFailures = 3
	changeTimeout = 30 * time.Second
)

// command is the state of a replica's current process.
type command struct {
	// pid is zero until it has started.
	pid              int
	since, nextCheck Time
	failedChecks     int
	killed           bool
	// nextChange delays a hook that the host could not start.
	nextChange Time
	// stale means that its readiness is not reported until a new check has passed,
	// and staleCheck that the check in progress began too early to be that one.
	stale, staleCheck bool
	// lowered means that it has been ordered into a lower role since a check last passed.
	lowered bool
	// unsuitable is that of the last process's End, until another has started.
	unsuitable bool
}

// expireReadiness has a replica checked again before it is next reported ready. The
// host may have been frozen or out of touch, while a leader went on without it.
func (r *replica) expireReadiness() {
	r.stale = true
	r.staleCheck = r.check != nil
	r.nextCheck = 0
}

func (rc *Reconciler) expireReadiness() {
	for _, r := range rc.all {
		r.expireReadiness()
	}
}

// awaitsCheck reports whether a replica's last passed check is too old to count.
func (rc *Reconciler) awaitsCheck(r *replica) bool {
	return r.stale && !rc.cfg.Calls && len(r.spec.Ready) > 0
}

// Adopt takes a process of an earlier Reconciler, after Begin and before any order. A
// Main must be followed by Started if it has started, and any run by Ended if it
// has ended, but only once all have been adopted. Of two in one place, the earlier
// must have ended.
func (rc *Reconciler) Adopt(run Run) {
	r := rc.byKey[run.Key]
	if r == nil {
		r = rc.add(Record{Key: run.Key})
		r.dropping = true
		r.orphan = true
	}
	place := &r.check
	switch run.Kind {
	case Main:
		place = &r.main
	case Change:
		place = &r.helper
	default:
	}
	if *place != nil {
		delete(rc.owners, (*place).ID)
	}
	*place = &run
	rc.owners[run.ID] = r
	rc.occupants[r.slot()] = r
	if run.Kind == Main {
		r.role = run.Role
	}
	r.expireReadiness()
	if run.Stopping {
		// The earlier Reconciler's caller may have died between Amend and Stop.
		rc.emit(Stop, &run)
	}
}

// Started takes the start of a run's process. Repeats are harmless.
func (rc *Reconciler) Started(now Time, id string, pid int) {
	if r := rc.owners[id]; r != nil && r.main != nil && r.main.ID == id && r.pid == 0 {
		r.pid = pid
		r.since = now
		r.nextCheck = now
		r.fresh = false
		r.unsuitable = false
	}
}

func (rc *Reconciler) stepCommand(r *replica) {
	if r.main == nil {
		rc.restart(r)
		return
	}
	if r.helper != nil && r.helper.Role.Top() && !r.killed && !rc.lease.grants(r.helper.Role.Term) {
		// The promotion could take effect at any moment, even after its hook is dead.
		r.killed = true
		rc.stop(r, Kill)
	}
	switch {
	case r.main.Stopping:
	case r.dropping || rc.halted:
		rc.stop(r, Stop)
	case r.spec == nil:
		// Nothing can be run without its environment. The old fencing deadline still applies.
	case rc.awaitsInputs(r):
	case r.main.Version != r.spec.Version || !slices.Equal(r.main.GPUs, r.GPUs):
		rc.stop(r, Stop)
	case r.helper != nil:
	case rc.hasWantedRole(r):
		rc.checkReadiness(r)
	case r.main.Up && len(r.spec.OnRoleChange) > 0:
		if rc.due(r.nextChange) {
			rc.changeRole(r)
		}
	default:
		// A process that is still starting may miss the hook, or read its environment after it.
		rc.stop(r, Stop)
	}
}

// restart starts a replica that has no process, once nothing is left of the last.
func (rc *Reconciler) restart(r *replica) {
	rc.killHelpers(r)
	if r.idle() && r.spec != nil && !r.dropping && !rc.halted && rc.hasInputs(r) && rc.slotIsFree(r) && rc.due(r.retry) {
		r.role = rc.wanted(r)
		r.main = rc.start(r, Main, r.role, 0)
	}
}

// changeRole starts the hook. A check that began in the old role says nothing of the new one, so it is killed.
func (rc *Reconciler) changeRole(r *replica) {
	rc.killHelpers(r)
	want := rc.wanted(r)
	if want.Top() && r.main.Fence == "" {
		r.main.Fence = want.Term
		rc.emit(Update, r.main)
	}
	r.helper = rc.start(r, Change, want, changeTimeout)
}

func (rc *Reconciler) stop(r *replica, how Op) {
	rc.killHelpers(r)
	r.main.Stopping = true
	rc.emit(Update, r.main)
	rc.emit(how, r.main)
}

func (rc *Reconciler) killHelpers(r *replica) {
	for _, run := range []*Run{r.helper, r.check} {
		if run != nil && !run.Stopping {
			run.Stopping = true
			rc.emit(Kill, run)
		}
	}
}

// checkReadiness finds out whether a process is ready.
func (rc *Reconciler) checkReadiness(r *replica) {
	switch {
	case r.pid == 0 || r.check != nil:
	case len(r.spec.Ready) > 0:
		if rc.due(r.nextCheck) {
			r.check = rc.start(r, Check, r.main.Role, checkTimeout)
			r.staleCheck = false
		}
	case r.main.Up || rc.due(r.since+settleTime):
		rc.markReady(r)
	}
}

func (rc *Reconciler) markReady(r *replica) {
	r.note = ""
	rc.setFailure(r, "")
	if !r.main.Up {
		r.main.Up = true
		rc.emit(Update, r.main)
	}
}

func (rc *Reconciler) processEnded(r *replica, id string, end End) {
	// A helper's result means nothing once the process is on its way out.
	counts := r.main != nil && !r.main.Stopping
	switch {
	case r.helper != nil && r.helper.ID == id:
		role := r.helper.Role
		r.helper = nil
		if counts {
			rc.changeEnded(r, role, end)
		}
	case r.check != nil && r.check.ID == id:
		killed := r.check.Stopping
		r.check = nil
		if counts && !killed {
			rc.checkEnded(r, end)
		}
	default:
		rc.mainEnded(r, end)
	}
}

func (rc *Reconciler) changeEnded(r *replica, role Role, end End) {
	if end.HostFault {
		// A restart would fail in the same way. Fencing still kills a leader that is not demoted in time.
		r.nextChange = rc.now + firstBackoff
		r.main.Fence = r.main.Role.Term
		rc.emit(Update, r.main)
		return
	}
	if !end.OK {
		r.note = "restarted in its new role, as on_role_change failed: " + end.Reason
		rc.stop(r, Stop)
		return
	}
	r.role = role
	r.main.Role = role
	r.main.Fence = role.Term
	r.lowered = !role.Top() && role.Epoch != 0
	rc.emit(Update, r.main)
}

func (rc *Reconciler) checkEnded(r *replica, end End) {
	if end.OK {
		r.failedChecks = 0
		if !r.staleCheck {
			r.stale = false
			r.lowered = false
			r.nextCheck = rc.now + routineCheck
		}
		rc.markReady(r)
		return
	}
	if end.HostFault {
		// A check that did not run says nothing about the replica.
		r.nextCheck = rc.now + urgentCheck
		return
	}
	r.failedChecks++
	pause := urgentCheck
	if !r.main.Up {
		pause = min(max(firstCheck, (rc.now-r.since)/4), urgentCheck)
	}
	r.nextCheck = rc.now + pause
	switch reason := "the ready check failed: " + end.Reason; {
	case r.failedChecks < checkFailures:
	case r.main.Up:
		rc.setFailure(r, reason)
	default:
		r.note = reason
	}
}

func (rc *Reconciler) mainEnded(r *replica, end End) {
	if r.pid != 0 && rc.now-r.since >= stableTime {
		r.backoff = 0
	}
	switch {
	case r.main.Stopping:
	case end.HostFault && r.fresh:
		rc.decline(r, end.Reason)
	case end.HostFault:
		// It may have data here, so it stays, and waits for the host to recover.
		r.note = end.Reason
		rc.backOff(r)
	case end.Stopped:
		r.note = end.Reason
		r.retry = rc.now + firstBackoff
	default:
		r.Restarts++
		r.Failure = cmp.Or(end.Reason, "exited with code 0")
		r.note = ""
		rc.changed[r.Key] = true
		rc.backOff(r)
	}
	r.main = nil
	r.command = command{unsuitable: end.Unsuitable}
}

// decline gives up a replica that was admitted and has never run.
func (rc *Reconciler) decline(r *replica, reason string) {
	rc.capacity.Release(r.claim().Task)
	r.Declined = reason
	rc.changed[r.Key] = true
	rc.effects.Heartbeat = true
}
