// Package reconcile owns an agent's decisions: which orders to take, what to start
// and stop, and what to report. It is pure. The caller feeds it orders, news of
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

// Desk is the state of one host's agent. It is not safe for concurrent use.
type Desk struct {
	// Replicas takes its orders from the desk, and hands it its effects. The rest
	// of its input, from Begin on, is the caller's to give.
	Replicas *replica.Keeper

	host     api.Host
	instance string
	// account holds a claim for each entry that has not ended, and the replicas' claims.
	account  *fleet.Host
	stamp    protocol.Stamp
	number   uint64
	resync   bool
	interval time.Duration
	entries  map[string]*entry
	past     []protocol.Holding
	short    string
	// asked is the page of the inventory that the next heartbeat carries.
	asked *protocol.Audit

	// moved, changed and retired say what the next Change must hold.
	moved   bool
	changed map[string]bool
	retired []protocol.Holding
	// pressing keeps the next Change from being put off.
	pressing bool
	effects  Effects
}

type entry struct {
	Entry
	// ticks counts from the last sending of the final report.
	ticks int
}

// New returns the desk of an agent that has just started. For each of stored's
// entries that has not ended, the caller must then call Observe or Missing.
func New(host api.Host, instance string, stored State) *Desk {
	d := &Desk{
		host: host, instance: instance, account: fleet.NewHost(host),
		stamp: stored.Stamp, number: stored.Number, interval: protocol.DefaultInterval,
		entries: map[string]*entry{}, changed: map[string]bool{}, past: slices.Clone(stored.Past),
	}
	d.Replicas = replica.New(d.account, stored.Replicas)
	for _, key := range slices.Sorted(maps.Keys(stored.Entries)) {
		e := &entry{Entry: stored.Entries[key]}
		d.entries[key] = e
		if e.Ended() {
			continue
		}
		d.account.Take(e.claim())
		if e.Stopping {
			d.effects.Stop = append(d.effects.Stop, key)
		}
	}
	d.Resync()
	return d
}

// Effects returns the work that has built up since the last call.
//
// A process's exit and the pool's confirmation of it are put off, to share the next
// Change. Until then the runner keeps the result and the stored entry bars a second
// start, so a crash is no worse than one just before they came.
func (d *Desk) Effects() Effects {
	effects, replicas := d.effects, d.Replicas.Effects()
	effects.Actions, effects.ReplicaReports, effects.Beat = replicas.Actions, replicas.Reports, effects.Beat || replicas.Beat
	replicasChanged := len(replicas.Put)+len(replicas.Drop) > 0
	if d.Owing() && !d.pressing && !replicasChanged && !effects.relyOnStore() {
		d.effects, effects.Release = Effects{Release: effects.Release}, nil
		return effects
	}
	if d.Owing() || replicasChanged {
		effects.Store = &Change{Stamp: d.stamp, Number: d.number, Past: d.retired, PutReplicas: replicas.Put, DropReplicas: replicas.Drop}
		for _, key := range slices.Sorted(maps.Keys(d.changed)) {
			if e := d.entries[key]; e != nil {
				effects.Store.Put = append(effects.Store.Put, e.Entry)
			} else {
				effects.Store.Drop = append(effects.Store.Drop, key)
			}
		}
	}
	d.effects, d.moved, d.retired, d.pressing = Effects{}, false, nil, false
	clear(d.changed)
	return effects
}

// Owing reports whether there are changes that no Effects has had stored.
func (d *Desk) Owing() bool { return d.moved || len(d.changed) > 0 }

// Settle has the next Effects put nothing off. So does any heartbeat.
func (d *Desk) Settle() { d.pressing = true }

// Heartbeat returns the heartbeat to send now.
func (d *Desk) Heartbeat() protocol.Heartbeat {
	return protocol.Heartbeat{
		Version: protocol.Version, Host: d.host, Instance: d.instance,
		Stamp: d.stamp, Number: d.number, Resync: d.resync, Term: d.Replicas.Lease().Term,
		Running: d.Running() + d.Replicas.Strays(), Memory: d.account.Measured, Interval: d.interval, Inventory: d.inventory(),
		Short: d.short,
	}
}

// Running counts the attempts that have not ended, strays included.
func (d *Desk) Running() int { return d.account.Tasks() - d.account.Replicas() }

// Measure sets the memory use that checks and heartbeats go by. Nil is unknown.
func (d *Desk) Measure(use *fleet.MemoryUse) { d.account.Measured = use }

// SetShort names what the host has run short of, or with "" that it lacks nothing. New work is declined meanwhile.
func (d *Desk) SetShort(what string) {
	if what != d.short {
		d.short, d.effects.Beat = what, true
	}
}

// Resync asks for a full order, because some orders may have been missed.
func (d *Desk) Resync() { d.resync, d.effects.Beat, d.asked = true, true, nil }

// Tick marks one heartbeat interval. It asks for a heartbeat, and repeats the
// final reports that have waited too long.
func (d *Desk) Tick() {
	d.effects.Beat, d.asked = true, nil
	d.resync = d.resync || d.Replicas.Declined() > maxDeclined
	for _, e := range d.sorted() {
		if !e.Ended() {
			continue
		}
		if e.ticks++; e.ticks >= repeatTicks {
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
		d.account.Take(e.claim())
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
		d.end(e, protocol.Report{Outcome: protocol.Lost, Reason: "the host restarted or lost its files, and has no record of the result"})
	case e.Stopping:
		d.end(e, protocol.Report{Outcome: protocol.Stopped, Reason: reasonNeverStarted})
	default:
		d.end(e, protocol.Report{Outcome: protocol.Declined, Reason: "the agent restarted before it could start the task"})
	}
}

const reasonNeverStarted = "stopped before it started"

func (d *Desk) add(stored Entry) *entry {
	e := &entry{Entry: stored}
	d.entries[e.Key], d.changed[e.Key] = e, true
	return e
}

func (d *Desk) drop(e *entry) {
	d.retire(e)
	delete(d.entries, e.Key)
	d.changed[e.Key] = true
}

func (d *Desk) end(e *entry, r protocol.Report) {
	r.Key, r.Started = e.Key, r.Started || e.Started
	e.Report, d.changed[e.Key] = r, true
	d.account.Release(e.holder())
	if e.Stray {
		d.drop(e)
		d.effects.Beat = d.effects.Beat || !d.any(func(e *entry) bool { return e.Stray })
		return
	}
	// The heartbeat shows the worker the state of the host that caused a decline.
	d.effects.Beat = d.effects.Beat || r.Outcome == protocol.Declined
	d.report(e)
}

func (d *Desk) report(e *entry) {
	if e.ticks = 0; !e.Stray {
		d.effects.Reports = append(d.effects.Reports, e.Report)
	}
}

func (d *Desk) stop(e *entry) {
	if !e.Ended() && !e.Stopping {
		e.Stopping, d.changed[e.Key] = true, true
		d.effects.Stop = append(d.effects.Stop, e.Key)
	}
}

// disown lets go of an attempt that the pool has no more use for. One that still
// runs keeps its claim until it has ended.
func (d *Desk) disown(e *entry) {
	if e.Ended() {
		d.drop(e)
		return
	}
	e.Stray, d.changed[e.Key] = true, true
	d.stop(e)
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
