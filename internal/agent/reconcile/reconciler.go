// Package reconcile owns an agent's decisions: which orders to take, what to start
// and stop, and what to report. It is pure. The caller feeds it orders, the state of
// processes and ticks, and then carries out what Effects returns.
package reconcile

import (
	"maps"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	// repeatTicks is how many ticks a final report waits for its confirmation.
	repeatTicks = 3
	// maxDeclined is how many declined replicas gather before a full order is asked to clear them.
	maxDeclined = 64
)

// Reconciler reconciles one host's attempts with the pool's orders. It is not safe for concurrent use.
type Reconciler struct {
	// Replicas takes its orders from the reconciler, and hands it its effects. The rest
	// of its input, from Begin on, is the caller's to give.
	Replicas *replica.Reconciler

	host     api.Host
	instance string
	// capacity holds a claim for each entry that has not ended, and the replicas' claims.
	capacity *fleet.Host
	// token and number are those of the last order taken.
	token  protocol.FencingToken
	number uint64
	// resync means that heartbeats ask for a full order.
	resync   bool
	interval time.Duration
	entries  map[string]*entry
	// history has the latest attempts that were dropped, oldest first.
	history []protocol.InventoryEntry
	// shortage names what the host lacks to take new work, if anything.
	shortage string
	// auditRequest names the page of the inventory that the next heartbeat carries.
	auditRequest *protocol.InventoryRequest

	// orderTaken, changed and newHistory say what the next Change must hold.
	orderTaken bool
	changed    map[string]bool
	newHistory []protocol.InventoryEntry
	// flushNow keeps the next Change from being deferred.
	flushNow bool
	effects  Effects
}

type entry struct {
	Entry
	// ticks counts from the last sending of its report.
	ticks int
	// transfer describes the transfer that it is waiting for, if any.
	transfer string
	// interrupted means that the last agent ended while it fetched the inputs or the image, and no order has come since.
	interrupted bool
	// resolved is what its image's tag stands for, while it waits for the pool's digest.
	resolved string
}

// awaitsOrder reports whether nothing is being done for the attempt until an order brings it again.
func (e *entry) awaitsOrder() bool { return e.interrupted || e.resolved != "" }

// New returns the reconciler of an agent that has just started. For each of stored's
// entries that has not ended, the caller must then call Observe or Missing.
func New(host api.Host, instance string, stored State) *Reconciler {
	rc := &Reconciler{
		host:     host,
		instance: instance,
		capacity: fleet.NewHost(host),
		token:    stored.Token,
		number:   stored.Number,
		interval: protocol.DefaultInterval,
		entries:  map[string]*entry{},
		changed:  map[string]bool{},
		history:  slices.Clone(stored.Past),
	}
	rc.Replicas = replica.New(rc.capacity, stored.Replicas)
	for _, key := range slices.Sorted(maps.Keys(stored.Entries)) {
		e := &entry{Entry: stored.Entries[key]}
		rc.entries[key] = e
		if e.Ended() {
			continue
		}
		rc.capacity.Take(e.claim())
		if e.Stopping {
			rc.effects.Stop = append(rc.effects.Stop, key)
		}
	}
	rc.Resync()
	return rc
}

// Effects returns the work that has built up since the last call.
//
// To save syncs, storing a process's exit, or the pool's confirmation of it, is deferred until the
// next Change. Meanwhile the supervisor keeps the result and the stored entry bars a second start,
// so a crash is no worse than one just before the exit.
func (rc *Reconciler) Effects() Effects {
	effects := rc.effects
	replicas := rc.Replicas.Effects()
	effects.Actions = replicas.Actions
	effects.ReplicaReports = replicas.Reports
	effects.Heartbeat = effects.Heartbeat || replicas.Heartbeat

	replicasChanged := len(replicas.Put)+len(replicas.Drop) > 0
	if rc.HasUnstored() && !rc.flushNow && !replicasChanged && !effects.needStore() {
		// A result may be released only once it is stored.
		rc.effects = Effects{Release: effects.Release}
		effects.Release = nil
		return effects
	}
	if rc.HasUnstored() || replicasChanged {
		effects.Store = rc.pendingChange(replicas)
	}
	rc.effects = Effects{}
	rc.orderTaken = false
	rc.newHistory = nil
	rc.flushNow = false
	clear(rc.changed)
	return effects
}

func (rc *Reconciler) pendingChange(replicas replica.Effects) *Change {
	change := &Change{
		Token:        rc.token,
		Number:       rc.number,
		Past:         rc.newHistory,
		PutReplicas:  replicas.Put,
		DropReplicas: replicas.Drop,
	}
	for _, key := range slices.Sorted(maps.Keys(rc.changed)) {
		if e := rc.entries[key]; e != nil {
			change.Put = append(change.Put, e.Entry)
		} else {
			change.Drop = append(change.Drop, key)
		}
	}
	return change
}

// HasUnstored reports whether there are changes that have not been stored yet.
func (rc *Reconciler) HasUnstored() bool { return rc.orderTaken || len(rc.changed) > 0 }

// Flush makes the next Effects store everything that was deferred. So does any heartbeat.
func (rc *Reconciler) Flush() { rc.flushNow = true }

// Heartbeat returns the heartbeat to send now.
func (rc *Reconciler) Heartbeat() protocol.Heartbeat {
	return protocol.Heartbeat{
		Version:   protocol.Version,
		Host:      rc.host,
		Instance:  rc.instance,
		Token:     rc.token,
		Number:    rc.number,
		Resync:    rc.resync,
		Term:      rc.Replicas.Lease().Term,
		Running:   rc.Running() + rc.Replicas.Orphans(),
		Memory:    rc.capacity.Measured,
		Interval:  rc.interval,
		Inventory: rc.inventory(),
		ShortOf:   rc.shortage,
	}
}

// Running counts the attempts that have not ended, orphans included.
func (rc *Reconciler) Running() int { return rc.capacity.Tasks() - rc.capacity.Replicas() }

// Measure sets the memory use that checks and heartbeats go by. Nil is unknown.
func (rc *Reconciler) Measure(use *fleet.MemoryUse) { rc.capacity.Measured = use }

// SetShortage names what the host has run short of, or clears that with "". New work is declined during a shortage.
func (rc *Reconciler) SetShortage(what string) {
	if what != rc.shortage {
		rc.shortage = what
		rc.effects.Heartbeat = true
	}
}

// Resync asks for a full order, because some orders may have been missed.
func (rc *Reconciler) Resync() {
	rc.resync = true
	rc.effects.Heartbeat = true
	rc.auditRequest = nil
}

// Tick marks one heartbeat interval. It asks for a heartbeat, and repeats the
// reports that have waited too long for their answer.
func (rc *Reconciler) Tick() {
	rc.effects.Heartbeat = true
	rc.auditRequest = nil
	rc.resync = rc.resync || rc.Replicas.Declined() > maxDeclined
	for _, e := range rc.sorted() {
		if !e.Ended() && e.resolved == "" {
			continue
		}
		e.ticks++
		if e.ticks >= repeatTicks {
			rc.report(e)
		}
	}
}

// Observe takes the state of an attempt's process. Repeats are harmless.
func (rc *Reconciler) Observe(r protocol.Report) {
	e := rc.entries[r.Key]
	switch {
	case r.Outcome != "":
		rc.effects.Release = append(rc.effects.Release, r.Key)
		if e != nil && !e.Ended() {
			rc.end(e, r)
		}
	case e == nil:
		// The stored state was lost, so nothing is known of this but that it runs.
		e = rc.add(Entry{InventoryEntry: protocol.InventoryEntry{Report: r}})
		rc.capacity.Take(e.claim())
		rc.disown(e)
	case r.Started && !e.Started && !e.Ended():
		// This alone is not worth storing: a restarted agent observes it again.
		e.Started = true
		e.transfer = ""
		rc.report(e)
	}
}

// Missing ends a stored attempt of which no process or result can be found. If
// it is certain never to have run, the pool may place it again for free.
func (rc *Reconciler) Missing(key string, neverRan bool) {
	switch e := rc.entries[key]; {
	case e == nil || e.Ended():
	case !neverRan:
		rc.end(e, protocol.Report{
			Outcome: protocol.Lost,
			Reason:  "the host restarted or lost its files, and has no record of the result",
		})
	case e.Stopping:
		rc.end(e, protocol.Report{Outcome: protocol.Stopped, Reason: reasonNeverStarted})
	case e.Files != nil && (e.Files.Inputs || e.Files.Image):
		// This host may have most of them, so it keeps the attempt.
		e.interrupted = true
	default:
		rc.end(e, protocol.Report{Outcome: protocol.Declined, Reason: reasonRestarted})
	}
}

const (
	reasonNeverStarted = "stopped before it started"
	reasonRestarted    = "the agent restarted before it could start the task"
)

func (rc *Reconciler) add(stored Entry) *entry {
	e := &entry{Entry: stored}
	rc.entries[e.Key] = e
	rc.changed[e.Key] = true
	return e
}

func (rc *Reconciler) drop(e *entry) {
	rc.archive(e)
	delete(rc.entries, e.Key)
	rc.changed[e.Key] = true
}

func (rc *Reconciler) end(e *entry, r protocol.Report) {
	r.Key = e.Key
	r.Started = r.Started || e.Started
	e.Report = r
	e.transfer = ""
	e.interrupted = false
	e.resolved = ""
	rc.changed[e.Key] = true
	rc.capacity.Release(e.claimName())
	if e.Orphan {
		rc.drop(e)
		rc.effects.Heartbeat = rc.effects.Heartbeat || !rc.any(func(e *entry) bool { return e.Orphan })
		return
	}
	// The heartbeat shows the worker the state of the host that caused a decline.
	rc.effects.Heartbeat = rc.effects.Heartbeat || r.Outcome == protocol.Declined
	rc.report(e)
}

func (rc *Reconciler) report(e *entry) {
	e.ticks = 0
	if !e.Orphan {
		report := e.Report
		report.Transfer = e.transfer
		report.ImageDigest = e.resolved
		rc.effects.Reports = append(rc.effects.Reports, report)
	}
}

func (rc *Reconciler) stop(e *entry) {
	if e.awaitsOrder() {
		rc.end(e, protocol.Report{Outcome: protocol.Stopped, Reason: reasonNeverStarted})
	}
	if !e.Ended() && !e.Stopping {
		e.Stopping = true
		rc.changed[e.Key] = true
		rc.effects.Stop = append(rc.effects.Stop, e.Key)
	}
}

// disown lets go of an attempt that the pool has no more use for. One that still
// runs is stopped as an orphan, and keeps its claim until it has ended.
func (rc *Reconciler) disown(e *entry) {
	if e.Ended() {
		rc.drop(e)
		return
	}
	e.Orphan = true
	rc.changed[e.Key] = true
	rc.stop(e)
}

// addBare adds an entry of which only the key is known.
func (rc *Reconciler) addBare(key string) *entry {
	return rc.add(Entry{InventoryEntry: protocol.InventoryEntry{Report: protocol.Report{Key: key}}})
}

func (rc *Reconciler) any(match func(*entry) bool) bool {
	for _, e := range rc.entries {
		if match(e) {
			return true
		}
	}
	return false
}

func (rc *Reconciler) sorted() []*entry {
	entries := make([]*entry, 0, len(rc.entries))
	for _, key := range slices.Sorted(maps.Keys(rc.entries)) {
		entries = append(entries, rc.entries[key])
	}
	return entries
}
