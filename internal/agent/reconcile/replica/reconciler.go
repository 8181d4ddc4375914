package replica

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// The pause before a new try doubles with each failure in a row.
const (
	firstBackoff = 100 * time.Millisecond
	maxBackoff   = 30 * time.Second
)

// repeatAfter is when a report is sent a second time. An earlier report that timed out may
// have been stored after it, and would otherwise stay the pool's latest for good.
const repeatAfter = 20 * time.Second

// Config sets up a Reconciler.
type Config struct {
	// Seed must be random and not empty. Terms and runs are named after it.
	Seed string
	// Calls means that replicas live in the caller's program, and runs are calls.
	Calls bool
}

// Reconciler reconciles one host's replicas with the pool's orders. It is not safe for concurrent use.
type Reconciler struct {
	cfg      Config
	capacity *fleet.Host
	lease    lease
	// ordered is the term that the last order named, and number is that order's.
	ordered string
	number  uint64
	byKey   map[string]*replica
	// all is in order of arrival, and may hold removed replicas until the next Step.
	all []*replica
	// owners maps the ids of runs that have not ended to their replicas.
	owners map[string]*replica
	// occupants keeps two replicas of a partition from running at once, as they share its data.
	occupants map[slot]*replica
	runs      uint64
	halted    bool

	now Time
	// wake is when Step should be called next, or zero.
	wake    Time
	changed map[string]bool
	effects Effects
}

type slot struct {
	service   string
	partition int
}

type replica struct {
	Record
	// spec is nil from a restart until an order lists the replica.
	spec *protocol.Replica
	// term is that of the order which gave spec, while later orders name it too.
	term string
	// dropping means that it is to be removed, and orphan that the pool does not know of it.
	dropping, orphan bool
	// fresh is set from its admission until its first process starts. Until then it
	// holds no data, and can still be declined.
	fresh bool

	// For a command, main is its process and helper its role-change hook. With Config.Calls,
	// main is set once the replica has been added, and helper is the call in progress.
	main, helper, check *Run
	// asOf is the order that its readiness dates from, as in protocol.ReplicaReport.
	asOf uint64
	// role is the last that is known to be in effect.
	role    Role
	backoff time.Duration
	retry   Time
	fetch   fetch
	// note explains a state that is not a failure.
	note     string
	reported protocol.ReplicaReport
	// repeatAt is when to send that report once more, or zero.
	repeatAt Time

	command
	calls
}

func (r *replica) slot() slot { return slot{r.Service, r.Partition} }

func (r *replica) idle() bool { return r.main == nil && r.helper == nil && r.check == nil }

// orderedTop reports whether the pool wants the replica in a top role.
func (r *replica) orderedTop() bool {
	return r.spec != nil && r.spec.Fallback != "" && !r.dropping && r.Declined == ""
}

// mayLead reports whether one of the replica's runs may be acting in a top role.
func (r *replica) mayLead() bool {
	return r.main != nil && r.main.Fence != "" || r.helper != nil && r.helper.Fence != ""
}

// New returns a Reconciler that holds its claims in capacity. Begin must come before Step.
func New(capacity *fleet.Host, stored map[string]Record) *Reconciler {
	rc := &Reconciler{
		capacity:  capacity,
		byKey:     map[string]*replica{},
		owners:    map[string]*replica{},
		occupants: map[slot]*replica{},
		changed:   map[string]bool{},
	}
	for _, key := range slices.Sorted(maps.Keys(stored)) {
		rc.add(stored[key])
	}
	return rc
}

// Begin starts the first term.
func (rc *Reconciler) Begin(now Time, cfg Config) {
	rc.cfg = cfg
	rc.now = now
	rc.lease = lease{seed: cfg.Seed, interval: protocol.DefaultInterval}
	rc.lease.beginTerm(now)
}

// Step decides what follows from the input so far. It returns when to call it
// again if nothing else happens, or zero for never.
func (rc *Reconciler) Step(now Time) Time {
	rc.now = now
	rc.wake = 0
	rc.stepLease()
	for _, r := range rc.all {
		if rc.byKey[r.Key] != r {
			continue
		}
		switch {
		case r.Declined != "":
		case rc.cfg.Calls:
			rc.stepCalls(r)
		default:
			rc.stepCommand(r)
		}
		if r.dropping && r.idle() {
			rc.remove(r)
		} else {
			rc.report(r)
		}
	}
	rc.all = slices.DeleteFunc(rc.all, func(r *replica) bool { return rc.byKey[r.Key] != r })
	return rc.wake
}

// Ended takes the end of a run. For a process, its whole group must be gone.
func (rc *Reconciler) Ended(now Time, id string, end End) {
	rc.now = now
	r := rc.owners[id]
	delete(rc.owners, id)
	switch {
	case r == nil:
	case rc.cfg.Calls:
		rc.callEnded(r, end)
	default:
		rc.processEnded(r, id, end)
	}
	if r != nil && r.idle() && rc.occupants[r.slot()] == r {
		delete(rc.occupants, r.slot())
	}
	rc.emit(Release, &Run{ID: id})
}

// Halt ends every replica and starts none again. They stay on record.
func (rc *Reconciler) Halt() { rc.halted = true }

// Effects returns the work that has built up since the last call.
func (rc *Reconciler) Effects() Effects {
	effects := rc.effects
	for _, key := range slices.Sorted(maps.Keys(rc.changed)) {
		if r := rc.byKey[key]; r != nil {
			effects.Put = append(effects.Put, r.Record)
		} else {
			effects.Drop = append(effects.Drop, key)
		}
	}
	rc.effects = Effects{}
	clear(rc.changed)
	return effects
}

// Leading reports whether any replica may be acting in a top role.
func (rc *Reconciler) Leading() bool { return rc.any((*replica).mayLead) }

// OrderedToLead reports whether any replica is ordered to a top role, acting in it or not.
func (rc *Reconciler) OrderedToLead() bool { return rc.any((*replica).orderedTop) }

// Running counts the replicas of which something runs.
func (rc *Reconciler) Running() int { return rc.count(func(r *replica) bool { return !r.idle() }) }

// Orphans counts the replicas that the pool does not know of.
func (rc *Reconciler) Orphans() int { return rc.count(func(r *replica) bool { return r.orphan }) }

// wanted returns the role that a listed replica may act in now.
func (rc *Reconciler) wanted(r *replica) Role {
	switch s := r.spec; {
	case s.Fallback == "":
		return Role{Name: s.Role, Epoch: s.Epoch}
	case rc.lease.grants(r.term):
		return Role{Name: s.Role, Epoch: s.Epoch, Term: r.term}
	default:
		return Role{Name: s.Fallback}
	}
}

// hasWantedRole reports whether a running replica has the wanted role. If a top role is withheld from
// one that is in its fallback already, it only updates the run, since the replica need not be told.
func (rc *Reconciler) hasWantedRole(r *replica) bool {
	want := rc.wanted(r)
	if has := r.main.Role; has != want && want.Epoch == 0 && !has.Top() && has.Name == want.Name {
		r.main.Role = want
		r.role = want
		rc.emit(Update, r.main)
	}
	return r.main.Role == want
}

// slotIsFree reports whether no other replica of the partition runs here.
func (rc *Reconciler) slotIsFree(r *replica) bool { return cmp.Or(rc.occupants[r.slot()], r) == r }

func (rc *Reconciler) start(r *replica, kind Kind, role Role, timeout time.Duration) *Run {
	rc.runs++
	run := &Run{
		ID:      rc.cfg.Seed + "-run-" + strconv.FormatUint(rc.runs, 10),
		Key:     r.Key,
		Kind:    kind,
		Role:    role,
		Version: r.spec.Version,
		GPUs:    r.GPUs,
	}
	if kind != Check {
		run.Fence = role.Term
	}
	rc.owners[run.ID] = r
	rc.occupants[r.slot()] = r
	start := Action{Op: Start, Run: *run, Replica: *r.spec, PID: r.pid, Timeout: timeout}
	if r.main != nil {
		start.Main = r.main.ID
	}
	rc.effects.Actions = append(rc.effects.Actions, start)
	return run
}

func (rc *Reconciler) emit(op Op, run *Run) {
	rc.effects.Actions = append(rc.effects.Actions, Action{Op: op, Run: *run})
}

// due reports whether t has come, and otherwise asks to be woken then.
func (rc *Reconciler) due(t Time) bool {
	if t > rc.now && (rc.wake == 0 || t < rc.wake) {
		rc.wake = t
	}
	return t <= rc.now
}

func (rc *Reconciler) backOff(r *replica) {
	r.backoff = min(max(2*r.backoff, firstBackoff), maxBackoff)
	r.retry = rc.now + r.backoff
}

// setFailure sets or clears the failure.
func (rc *Reconciler) setFailure(r *replica, reason string) {
	if r.Failure != reason {
		r.Failure = reason
		rc.changed[r.Key] = true
	}
}

func (rc *Reconciler) report(r *replica) {
	if r.spec == nil || r.orphan || r.dropping && r.Failure == "" {
		return
	}
	if r.main == nil && r.helper == nil {
		r.role = rc.wanted(r)
	}
	report := protocol.ReplicaReport{
		Key:      r.Key,
		State:    api.ReplicaStarting,
		Epoch:    r.role.Epoch,
		Version:  r.spec.Version,
		Restarts: r.Restarts,
		Reason:   cmp.Or(r.fetch.progress, r.note),
	}
	if r.fetch.resolved != "" && r.spec.ImageDigest == "" {
		report.ImageDigest = r.fetch.resolved
		report.ImageVersion = r.fetch.version
	}
	switch {
	case r.Declined != "":
		report = protocol.ReplicaReport{Key: r.Key, State: protocol.ReplicaDeclined, Reason: r.Declined}
	case r.Failure != "":
		report.State = api.ReplicaFailing
		report.Reason = r.Failure
		report.Unsuitable = r.unsuitable
	case r.main == nil || !r.main.Up || r.main.Stopping:
	case !rc.cfg.Calls && r.main.Version != r.spec.Version:
	case !rc.awaitsCheck(r):
		report.State = api.ReplicaReady
		report.Reason = ""
		report.AsOf = r.asOf
		report.CheckFailed = r.failedChecks > 0
	case r.lowered:
		// A handover may be waiting for this epoch, so it is reported as starting.
	default:
		// The pool keeps what it has: ready if it never lost the host, and otherwise starting.
		return
	}
	switch {
	case report != r.reported:
		r.reported = report
		r.repeatAt = rc.now + repeatAfter
	case r.repeatAt != 0 && rc.now >= r.repeatAt:
		r.repeatAt = 0
	default:
		return
	}
	rc.effects.Reports = append(rc.effects.Reports, report)
}

func (rc *Reconciler) any(match func(*replica) bool) bool { return slices.ContainsFunc(rc.all, match) }

func (rc *Reconciler) count(match func(*replica) bool) (n int) {
	for _, r := range rc.all {
		if rc.byKey[r.Key] == r && match(r) {
			n++
		}
	}
	return n
}
