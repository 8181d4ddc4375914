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
	firstCheck, urgentCheck, routineCheck = 50 * time.Millisecond, time.Second, 5 * time.Second
	checkTimeout                          = 5 * time.Second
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
}

// expireReadiness has a replica checked again before it is next reported ready. The
// host may have been frozen or out of touch, while a leader went on without it.
func (r *replica) expireReadiness() {
	r.stale, r.staleCheck, r.nextCheck = true, r.check != nil, 0
}

func (k *Keeper) expireReadiness() {
	for _, r := range k.all {
		r.expireReadiness()
	}
}

// awaitsCheck reports whether a replica's last passed check is too old to count.
func (k *Keeper) awaitsCheck(r *replica) bool {
	return r.stale && !k.cfg.Calls && len(r.spec.Ready) > 0
}

// Adopt takes a process of an earlier Keeper, after Begin and before any order. A
// Main must be followed by Started if it has started, and any run by Ended if it
// has ended, but only once all have been adopted. Of two in one place, the earlier
// must have ended.
func (k *Keeper) Adopt(run Run) {
	r := k.byKey[run.Key]
	if r == nil {
		r = k.add(Record{Key: run.Key})
		r.dropping, r.stray = true, true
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
		delete(k.owners, (*place).ID)
	}
	*place, k.owners[run.ID], k.occupants[r.slot()] = &run, r, r
	if run.Kind == Main {
		r.role = run.Role
	}
	r.expireReadiness()
	if run.Stopping {
		// The earlier Keeper's caller may have died between Amend and Stop.
		k.act(Stop, &run)
	}
}

// Started takes the start of a run's process. Repeats are harmless.
func (k *Keeper) Started(now Time, id string, pid int) {
	if r := k.owners[id]; r != nil && r.main != nil && r.main.ID == id && r.pid == 0 {
		r.pid, r.since, r.nextCheck = pid, now, now
		r.fresh = false
	}
}

func (k *Keeper) stepCommand(r *replica) {
	if r.main == nil {
		k.revive(r)
		return
	}
	if r.helper != nil && r.helper.Role.Top() && !r.killed && !k.lease.grants(r.helper.Role.Term) {
		// The promotion could take effect at any moment, even after its hook is dead.
		r.killed = true
		k.stop(r, Kill)
	}
	switch {
	case r.main.Stopping:
	case r.dropping || k.halted:
		k.stop(r, Stop)
	case r.spec == nil:
		// Nothing can be run without its environment. The old fence still holds.
	case r.main.Version != r.spec.Version || !slices.Equal(r.main.GPUs, r.GPUs):
		k.stop(r, Stop)
	case r.helper != nil:
	case k.inLine(r):
		k.watch(r)
	case r.main.Up && len(r.spec.OnRoleChange) > 0:
		if k.due(r.nextChange) {
			k.change(r)
		}
	default:
		// A process that is still starting may miss the hook, or read its environment after it.
		k.stop(r, Stop)
	}
}

// revive starts a replica that has no process, once nothing is left of the last.
func (k *Keeper) revive(r *replica) {
	k.killHelpers(r)
	if r.idle() && r.spec != nil && !r.dropping && !k.halted && k.vacant(r) && k.due(r.retry) {
		r.role = k.wanted(r)
		r.main = k.start(r, Main, r.role, 0)
	}
}

func (k *Keeper) change(r *replica) {
	want := k.wanted(r)
	if want.Top() && r.main.Fence == "" {
		r.main.Fence = want.Term
		k.act(Amend, r.main)
	}
	r.helper = k.start(r, Change, want, changeTimeout)
}

func (k *Keeper) stop(r *replica, how Op) {
	k.killHelpers(r)
	r.main.Stopping = true
	k.act(Amend, r.main)
	k.act(how, r.main)
}

func (k *Keeper) killHelpers(r *replica) {
	for _, run := range []*Run{r.helper, r.check} {
		if run != nil && !run.Stopping {
			run.Stopping = true
			k.act(Kill, run)
		}
	}
}

// watch finds out whether a process is ready.
func (k *Keeper) watch(r *replica) {
	switch {
	case r.pid == 0 || r.check != nil:
	case len(r.spec.Ready) > 0:
		if k.due(r.nextCheck) {
			r.check = k.start(r, Check, r.main.Role, checkTimeout)
			r.staleCheck = false
		}
	case r.main.Up || k.due(r.since+settleTime):
		k.ready(r)
	}
}

func (k *Keeper) ready(r *replica) {
	r.note = ""
	k.fail(r, "")
	if !r.main.Up {
		r.main.Up = true
		k.act(Amend, r.main)
	}
}

func (k *Keeper) exited(r *replica, id string, end End) {
	// A helper's result means nothing once the process is on its way out.
	counts := r.main != nil && !r.main.Stopping
	switch {
	case r.helper != nil && r.helper.ID == id:
		role := r.helper.Role
		if r.helper = nil; counts {
			k.changeEnded(r, role, end)
		}
	case r.check != nil && r.check.ID == id:
		if r.check = nil; counts {
			k.checkEnded(r, end)
		}
	default:
		k.mainEnded(r, end)
	}
}

func (k *Keeper) changeEnded(r *replica, role Role, end End) {
	if end.HostFault {
		// A restart would fail in the same way. The fence still ends a leader that is not demoted in time.
		r.nextChange = k.now + firstBackoff
		r.main.Fence = r.main.Role.Term
		k.act(Amend, r.main)
		return
	}
	if !end.OK {
		r.note = "restarted in its new role, as on_role_change failed: " + end.Reason
		k.stop(r, Stop)
		return
	}
	r.role, r.main.Role, r.main.Fence = role, role, role.Term
	r.lowered = !role.Top() && role.Epoch != 0
	k.act(Amend, r.main)
}

func (k *Keeper) checkEnded(r *replica, end End) {
	if end.OK {
		r.failedChecks = 0
		if !r.staleCheck {
			r.stale, r.lowered, r.nextCheck = false, false, k.now+routineCheck
		}
		k.ready(r)
		return
	}
	if end.HostFault {
		// A check that did not run says nothing about the replica.
		r.nextCheck = k.now + urgentCheck
		return
	}
	r.failedChecks++
	pause := urgentCheck
	if !r.main.Up {
		pause = min(max(firstCheck, (k.now-r.since)/4), urgentCheck)
	}
	r.nextCheck = k.now + pause
	switch reason := "the ready check failed: " + end.Reason; {
	case r.failedChecks < checkFailures:
	case r.main.Up:
		k.fail(r, reason)
	default:
		r.note = reason
	}
}

func (k *Keeper) mainEnded(r *replica, end End) {
	if r.pid != 0 && k.now-r.since >= stableTime {
		r.backoff = 0
	}
	switch {
	case r.main.Stopping:
	case end.HostFault && r.fresh:
		k.account.Release(r.claim().Task)
		r.Declined, k.changed[r.Key] = end.Reason, true
		k.effects.Beat = true
	case end.HostFault:
		// It may have data here, so it stays, and waits for the host to recover.
		r.note = end.Reason
		k.backOff(r)
	case end.Stopped:
		r.note, r.retry = end.Reason, k.now+firstBackoff
	default:
		r.Restarts++
		r.Failure, r.note, k.changed[r.Key] = cmp.Or(end.Reason, "exited with code 0"), "", true
		k.backOff(r)
	}
	r.main, r.command = nil, command{}
}
