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
const firstBackoff, lastBackoff = 100 * time.Millisecond, 30 * time.Second

// repeatAfter is when a report is sent a second time. An earlier one that timed out may have
// been stored after it, and the pool would otherwise believe that one for good.
const repeatAfter = 20 * time.Second

// Config sets up a Keeper.
type Config struct {
	// Seed must be random and not empty. Terms and runs are named after it.
	Seed string
	// Calls means that replicas live in the caller's program, and runs are calls.
	Calls bool
}

// Keeper is the state of one host's replicas. It is not safe for concurrent use.
type Keeper struct {
	cfg     Config
	account *fleet.Host
	lease   lease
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

	now, wake Time
	changed   map[string]bool
	effects   Effects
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
	term            string
	dropping, stray bool
	// fresh is set from its admission until its first process starts. Until then it
	// holds no data, and can still be declined.
	fresh bool

	// main is a process, or in a program the fact of having been added. helper is
	// a role change or, in a program, any call.
	main, helper, check *Run
	// asOf is the order that its readiness dates from, as in wire.ReplicaReport.
	asOf uint64
	// role is the last that is known to be in effect.
	role    Role
	backoff time.Duration
	retry   Time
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
func (r *replica) orderedTop() bool {
	return r.spec != nil && r.spec.Fallback != "" && !r.dropping && r.Declined == ""
}

func (r *replica) mayLead() bool {
	return r.main != nil && r.main.Fence != "" || r.helper != nil && r.helper.Fence != ""
}

// New returns a Keeper that holds its claims in account. Begin must come before Step.
func New(account *fleet.Host, stored map[string]Record) *Keeper {
	k := &Keeper{
		account: account, byKey: map[string]*replica{}, owners: map[string]*replica{},
		occupants: map[slot]*replica{}, changed: map[string]bool{},
	}
	for _, key := range slices.Sorted(maps.Keys(stored)) {
		k.add(stored[key])
	}
	return k
}

// Begin starts the first term.
func (k *Keeper) Begin(now Time, cfg Config) {
	k.cfg, k.now = cfg, now
	k.lease = lease{seed: cfg.Seed, interval: protocol.DefaultInterval}
	k.lease.beginTerm(now)
}

// Step decides what follows from the input so far. It returns when to call it
// again if nothing else happens, or zero for never.
func (k *Keeper) Step(now Time) Time {
	k.now, k.wake = now, 0
	k.stepLease()
	for _, r := range k.all {
		if k.byKey[r.Key] != r {
			continue
		}
		switch {
		case r.Declined != "":
		case k.cfg.Calls:
			k.stepCalls(r)
		default:
			k.stepCommand(r)
		}
		if r.dropping && r.idle() {
			k.remove(r)
		} else {
			k.report(r)
		}
	}
	k.all = slices.DeleteFunc(k.all, func(r *replica) bool { return k.byKey[r.Key] != r })
	return k.wake
}

// Ended takes the end of a run. For a process, its whole group must be gone.
func (k *Keeper) Ended(now Time, id string, end End) {
	k.now = now
	r := k.owners[id]
	delete(k.owners, id)
	switch {
	case r == nil:
	case k.cfg.Calls:
		k.returned(r, end)
	default:
		k.exited(r, id, end)
	}
	if r != nil && r.idle() && k.occupants[r.slot()] == r {
		delete(k.occupants, r.slot())
	}
	k.act(Release, &Run{ID: id})
}

// Halt ends every replica and starts none again. They stay on record.
func (k *Keeper) Halt() { k.halted = true }

// Effects returns the work that has built up since the last call.
func (k *Keeper) Effects() Effects {
	effects := k.effects
	for _, key := range slices.Sorted(maps.Keys(k.changed)) {
		if r := k.byKey[key]; r != nil {
			effects.Put = append(effects.Put, r.Record)
		} else {
			effects.Drop = append(effects.Drop, key)
		}
	}
	k.effects = Effects{}
	clear(k.changed)
	return effects
}

// Leading reports whether any replica may be acting in a top role.
func (k *Keeper) Leading() bool { return k.any((*replica).mayLead) }

// Entrusted reports whether any replica is ordered to a top role, acting in it or not.
func (k *Keeper) Entrusted() bool { return k.any((*replica).orderedTop) }

// Running counts the replicas of which something runs.
func (k *Keeper) Running() int { return k.count(func(r *replica) bool { return !r.idle() }) }

// Strays counts the replicas that the pool does not know of.
func (k *Keeper) Strays() int { return k.count(func(r *replica) bool { return r.stray }) }

// wanted returns the role that a listed replica may act in now.
func (k *Keeper) wanted(r *replica) Role {
	switch s := r.spec; {
	case s.Fallback == "":
		return Role{Name: s.Role, Epoch: s.Epoch}
	case k.lease.grants(r.term):
		return Role{Name: s.Role, Epoch: s.Epoch, Term: r.term}
	default:
		return Role{Name: s.Fallback}
	}
}

// inLine reports whether a running replica has the wanted role. One that is in
// its fallback already need not be told that a top role is withheld.
func (k *Keeper) inLine(r *replica) bool {
	want := k.wanted(r)
	if has := r.main.Role; has != want && want.Epoch == 0 && !has.Top() && has.Name == want.Name {
		r.main.Role, r.role = want, want
		k.act(Amend, r.main)
	}
	return r.main.Role == want
}

// vacant reports whether a replica may begin to run.
func (k *Keeper) vacant(r *replica) bool { return cmp.Or(k.occupants[r.slot()], r) == r }

func (k *Keeper) start(r *replica, kind Kind, role Role, timeout time.Duration) *Run {
	k.runs++
	run := &Run{
		ID: k.cfg.Seed + "-run-" + strconv.FormatUint(k.runs, 10), Key: r.Key, Kind: kind,
		Role: role, Version: r.spec.Version, GPUs: r.GPUs,
	}
	if kind != Check {
		run.Fence = role.Term
	}
	k.owners[run.ID], k.occupants[r.slot()] = r, r
	k.effects.Actions = append(k.effects.Actions, Action{Op: Start, Run: *run, Replica: *r.spec, PID: r.pid, Timeout: timeout})
	return run
}

func (k *Keeper) act(op Op, run *Run) {
	k.effects.Actions = append(k.effects.Actions, Action{Op: op, Run: *run})
}

// due reports whether t has come, and otherwise asks to be woken then.
func (k *Keeper) due(t Time) bool {
	if t > k.now && (k.wake == 0 || t < k.wake) {
		k.wake = t
	}
	return t <= k.now
}

func (k *Keeper) backOff(r *replica) {
	r.backoff = min(max(2*r.backoff, firstBackoff), lastBackoff)
	r.retry = k.now + r.backoff
}

// fail sets or clears the failure.
func (k *Keeper) fail(r *replica, reason string) {
	if r.Failure != reason {
		r.Failure, k.changed[r.Key] = reason, true
	}
}

func (k *Keeper) report(r *replica) {
	if r.spec == nil || r.stray || r.dropping && r.Failure == "" {
		return
	}
	if r.main == nil && r.helper == nil {
		r.role = k.wanted(r)
	}
	report := protocol.ReplicaReport{
		Key: r.Key, State: api.ReplicaStarting, Epoch: r.role.Epoch, Version: r.spec.Version, Restarts: r.Restarts, Reason: r.note,
	}
	switch {
	case r.Declined != "":
		report = protocol.ReplicaReport{Key: r.Key, State: protocol.ReplicaDeclined, Reason: r.Declined}
	case r.Failure != "":
		report.State, report.Reason = api.ReplicaFailing, r.Failure
	case r.main == nil || !r.main.Up || r.main.Stopping:
	case !k.awaitsCheck(r):
		report.State, report.Reason, report.AsOf = api.ReplicaReady, "", r.asOf
	case r.lowered:
		// A handover may be waiting for this epoch, so it is reported as starting.
	default:
		// The pool keeps what it has: ready if it never lost the host, and otherwise starting.
		return
	}
	switch {
	case report != r.reported:
		r.reported, r.repeatAt = report, k.now+repeatAfter
	case r.repeatAt != 0 && k.now >= r.repeatAt:
		r.repeatAt = 0
	default:
		return
	}
	k.effects.Reports = append(k.effects.Reports, report)
}

func (k *Keeper) any(match func(*replica) bool) bool { return slices.ContainsFunc(k.all, match) }

func (k *Keeper) count(match func(*replica) bool) (n int) {
	for _, r := range k.all {
		if k.byKey[r.Key] == r && match(r) {
			n++
		}
	}
	return n
}
