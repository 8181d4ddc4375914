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

// Desk reconciles one host's attempts with the pool's orders. It is not safe for concurrent use.
type Desk struct {
	// Replicas takes its orders from the reconciler, and hands it its effects. The rest
	// of its input, from Begin on, is the caller's to give.
	Replicas *replica.Reconciler

	host     api.Host
	instance string
	// capacity holds a claim for each entry that has not ended, and the replicas' claims.
	capacity *fleet.Host
	// stamp and number are those of the last order taken.
	stamp  protocol.Stamp
	number uint64
	// resync means that heartbeats ask for a full order.
	resync   bool
	interval time.Duration
	entries  map[string]*entry
	// history has the latest attempts that were dropped, oldest first.
	history []protocol.Holding
	// shortage names what the host lacks to take new work, if anything.
	shortage string
	// auditRequest names the page of the inventory that the next heartbeat carries.
	auditRequest *protocol.Audit

	// orderTaken, changed and newHistory say what the next Change must hold.
	orderTaken bool
	changed    map[string]bool
	newHistory []protocol.Holding
	// flushNow keeps the next Change from being deferred.
	flushNow bool
	effects  Effects
}

type entry struct {
	Entry
	// ticks counts from the last sending of the final report.
	ticks int
}

// New returns the reconciler of an agent that has just started. For each of stored's
// entries that has not ended, the caller must then call Observe or Missing.
func New(host api.Host, instance string, stored State) *Desk {
	d := &Desk{
		host:     host,
		instance: instance,
		capacity: fleet.NewHost(host),
		stamp:    stored.Stamp,
		number:   stored.Number,
		interval: protocol.DefaultInterval,
		entries:  map[string]*entry{},
		changed:  map[string]bool{},
		history:  slices.Clone(stored.Past),
	}
	d.Replicas = replica.New(d.capacity, stored.Replicas)
	for _, key := range slices.Sorted(maps.Keys(stored.Entries)) {
		e := &entry{Entry: stored.Entries[key]}
		d.entries[key] = e
		if e.Ended() {
			continue
		}
		d.capacity.Take(e.claim())
		if e.Stopping {
			d.effects.Stop = append(d.effects.Stop, key)
		}
	}
	d.Resync()
	return d
}

// Effects returns the work that has built up since the last call.
//
// To save syncs, storing a process's exit, or the pool's confirmation of it, is deferred until the
// next Change. Meanwhile the supervisor keeps the result and the stored entry bars a second start,
// so a crash is no worse than one just before the exit.
func (d *Desk) Effects() Effects {
	effects := d.effects
	replicas := d.Replicas.Effects()
	effects.Actions = replicas.Actions
	effects.ReplicaReports = replicas.Reports
	effects.Beat = effects.Beat || replicas.Beat

	replicasChanged := len(replicas.Put)+len(replicas.Drop) > 0
	if d.Owing() && !d.flushNow && !replicasChanged && !effects.needStore() {
		// A result may be released only once it is stored.
		d.effects = Effects{Release: effects.Release}
		effects.Release = nil
		return effects
	}
	if d.Owing() || replicasChanged {
		effects.Store = d.pendingChange(replicas)
	}
	d.effects = Effects{}
	d.orderTaken = false
	d.newHistory = nil
	d.flushNow = false
	clear(d.changed)
	return effects
}

func (d *Desk) pendingChange(replicas replica.Effects) *Change {
	change := &Change{
		Stamp:        d.stamp,
		Number:       d.number,
		Past:         d.newHistory,
		PutReplicas:  replicas.Put,
		DropReplicas: replicas.Drop,
	}
	for _, key := range slices.Sorted(maps.Keys(d.changed)) {
		if e := d.entries[key]; e != nil {
			change.Put = append(change.Put, e.Entry)
		} else {
			change.Drop = append(change.Drop, key)
		}
	}
	return change
}

// Owing reports whether there are changes that have not been stored yet.
func (d *Desk) Owing() bool { return d.orderTaken || len(d.changed) > 0 }

// Settle makes the next Effects store everything that was deferred. So does any heartbeat.
func (d *Desk) Settle() { d.flushNow = true }

// Heartbeat returns the heartbeat to send now.
func (d *Desk) Heartbeat() protocol.Heartbeat {
	return protocol.Heartbeat{
		Version:   protocol.Version,
		Host:      d.host,
		Instance:  d.instance,
		Stamp:     d.stamp,
		Number:    d.number,
		Resync:    d.resync,
		Term:      d.Replicas.Lease().Term,
		Running:   d.Running() + d.Replicas.Orphans(),
		Memory:    d.capacity.Measured,
		Interval:  d.interval,
		Inventory: d.inventory(),
		Short:     d.shortage,
	}
}

// Running counts the attempts that have not ended, orphans included.
func (d *Desk) Running() int { return d.capacity.Tasks() - d.capacity.Replicas() }

// Measure sets the memory use that checks and heartbeats go by. Nil is unknown.
func (d *Desk) Measure(use *fleet.MemoryUse) { d.capacity.Measured = use }

// SetShortage names what the host has run short of, or clears that with "". New work is declined during a shortage.
func (d *Desk) SetShortage(what string) {
	if what != d.shortage {
		d.shortage = what
		d.effects.Beat = true
	}
}

// Resync asks for a full order, because some orders may have been missed.
func (d *Desk) Resync() {
	d.resync = true
	d.effects.Beat = true
	d.auditRequest = nil
}

// Tick marks one heartbeat interval. It asks for a heartbeat, and repeats the
// final reports that have waited too long.
func (d *Desk) Tick() {
	d.effects.Beat = true
	d.auditRequest = nil
	d.resync = d.resync || d.Replicas.Declined() > maxDeclined
	for _, e := range d.sorted() {
		if !e.Ended() {
			continue
		}
		e.ticks++
		if e.ticks >= repeatTicks {
			d.report(e)
		}
	}
}

// Observe takes the state of an attempt's process. Repeats are harmless.
func (d *Desk) Observe(r protocol.Report) {
	e := d.entries[r.Key]
	switch {
	case r.Outcome != "":
		d.effects.Release = append(d.effects.Release, r.Key)
		if e != nil && !e.Ended() {
			d.end(e, r)
		}
	case e == nil:
		// The stored state was lost, so nothing is known of this but that it runs.
		e = d.add(Entry{Holding: protocol.Holding{Report: r}})
		d.capacity.Take(e.claim())
		d.disown(e)
	case r.Started && !e.Started && !e.Ended():
		// This alone is not worth storing: a restarted agent observes it again.
		e.Started = true
		d.report(e)
	}
}

// Missing ends a stored attempt of which no process or result can be found. If
// it is certain never to have run, the pool may place it again for free.
func (d *Desk) Missing(key string, neverRan bool) {
	switch e := d.entries[key]; {
	case e == nil || e.Ended():
	case !neverRan:
		d.end(e, protocol.Report{
			Outcome: protocol.Lost,
			Reason:  "the host restarted or lost its files, and has no record of the result",
		})
	case e.Stopping:
		d.end(e, protocol.Report{Outcome: protocol.Stopped, Reason: reasonNeverStarted})
	default:
		d.end(e, protocol.Report{
			Outcome: protocol.Declined,
			Reason:  "the agent restarted before it could start the task",
		})
	}
}

const reasonNeverStarted = "stopped before it started"

func (d *Desk) add(stored Entry) *entry {
	e := &entry{Entry: stored}
	d.entries[e.Key] = e
	d.changed[e.Key] = true
	return e
}

func (d *Desk) drop(e *entry) {
	d.archive(e)
	delete(d.entries, e.Key)
	d.changed[e.Key] = true
}

func (d *Desk) end(e *entry, r protocol.Report) {
	r.Key = e.Key
	r.Started = r.Started || e.Started
	e.Report = r
	d.changed[e.Key] = true
	d.capacity.Release(e.claimName())
	if e.Orphan {
		d.drop(e)
		d.effects.Beat = d.effects.Beat || !d.any(func(e *entry) bool { return e.Orphan })
		return
	}
	// The heartbeat shows the worker the state of the host that caused a decline.
	d.effects.Beat = d.effects.Beat || r.Outcome == protocol.Declined
	d.report(e)
}

func (d *Desk) report(e *entry) {
	e.ticks = 0
	if !e.Orphan {
		d.effects.Reports = append(d.effects.Reports, e.Report)
	}
}

func (d *Desk) stop(e *entry) {
	if !e.Ended() && !e.Stopping {
		e.Stopping = true
		d.changed[e.Key] = true
		d.effects.Stop = append(d.effects.Stop, e.Key)
	}
}

// disown lets go of an attempt that the pool has no more use for. One that still
// runs is stopped as an orphan, and keeps its claim until it has ended.
func (d *Desk) disown(e *entry) {
	if e.Ended() {
		d.drop(e)
		return
	}
	e.Orphan = true
	d.changed[e.Key] = true
	d.stop(e)
}

// addBare adds an entry of which only the key is known.
func (d *Desk) addBare(key string) *entry {
	return d.add(Entry{Holding: protocol.Holding{Report: protocol.Report{Key: key}}})
}

func (d *Desk) any(match func(*entry) bool) bool {
	for _, e := range d.entries {
		if match(e) {
			return true
		}
	}
	return false
}

func (d *Desk) sorted() []*entry {
	entries := make([]*entry, 0, len(d.entries))
	for _, key := range slices.Sorted(maps.Keys(d.entries)) {
		entries = append(entries, d.entries[key])
	}
	return entries
}
