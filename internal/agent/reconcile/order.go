package reconcile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// Verdict says what became of an order.
type Verdict string

// The verdicts. Only Taken changes what runs.
const (
	Taken Verdict = "taken"
	// Foreign orders are for another host or instance.
	Foreign Verdict = "foreign"
	// TooNew orders are in a format that this agent does not know.
	TooNew Verdict = "too-new"
	// Refused orders only say why the pool does not accept this instance.
	Refused Verdict = "refused"
	// Asked orders only call for a heartbeat.
	Asked Verdict = "asked"
	// Stale orders have an older stamp than one already taken.
	Stale  Verdict = "stale"
	Repeat Verdict = "repeat"
	// Gap orders follow one that never came. The desk asks for a full order.
	Gap Verdict = "gap"
)

// Order takes an order, if the rules of wire.Order allow.
func (d *Desk) Order(o protocol.Order) Verdict {
	verdict := d.judge(o)
	switch {
	case verdict == Gap && !d.resync:
		d.Resync()
	case verdict == Refused:
		// Its heartbeats are still acknowledged, but the pool no longer counts them.
		// If the refusal is an old one, a full order gives the roles back.
		d.Replicas.Withdraw()
		d.resync = true
	case verdict == Asked && o.Audit != nil:
		d.audit(o.Audit)
	case verdict == Asked:
		d.effects.Beat = true
	}
	if verdict != Taken {
		return verdict
	}
	confirmsOnly := len(o.Forget) > 0 && len(o.Start)+len(o.Keep)+len(o.Stop)+len(o.Replicas)+len(o.Drop) == 0
	d.pressing = d.pressing || !confirmsOnly || o.Full || o.Stamp.Writer != d.stamp.Writer
	d.stamp, d.number, d.moved, d.asked = o.Stamp, o.Number, true, nil
	if len(o.Capacity) == 0 {
		o.Capacity = d.host.Capacity
	}
	if len(o.Start)+len(o.Replicas) > 0 && !maps.Equal(o.Capacity, d.account.Spec().Capacity) {
		effective := d.host
		effective.Capacity = o.Capacity
		d.account.Describe(effective)
	}
	if o.Full {
		d.reconcile(o)
	}

	// Stops and keeps come first, so that a key also listed in Start never starts.
	for _, key := range o.Stop {
		if e := d.entries[key]; e != nil {
			d.stop(e)
		} else {
			d.bury(key, protocol.Stopped, reasonNeverStarted)
		}
	}
	for _, key := range o.Keep {
		if d.entries[key] == nil {
			d.bury(key, protocol.Lost, "its host has no record of it")
		}
	}
	d.Replicas.Order(o, d.check)
	for _, a := range o.Start {
		if d.entries[a.Key] == nil && (!o.Full || !d.recall(a.Key)) {
			d.admit(a)
		}
	}
	for _, key := range o.Forget {
		if e := d.entries[key]; e != nil {
			d.disown(e)
		}
	}
	return Taken
}

func (d *Desk) judge(o protocol.Order) Verdict {
	follows := *cmp.Or(o.Follows, &protocol.Stamp{}) == d.stamp
	switch {
	case o.Host != d.host.ID || o.Instance != d.instance:
		return Foreign
	case o.Version > protocol.Version:
		return TooNew
	case o.Refusal != "":
		return Refused
	case o.Call || o.Audit != nil:
		return Asked
	case o.Stamp.Compare(d.stamp) < 0 && (!o.Overrules || !follows):
		return Stale
	case o.Stamp.Writer != d.stamp.Writer && !follows:
		return Gap
	case o.Full:
		return Taken
	case o.Stamp.Incarnation != d.stamp.Incarnation || o.Number > d.number+1:
		return Gap
	case o.Number <= d.number:
		return Repeat
	}
	return Taken
}

// reconcile sets the entries against a full order.
func (d *Desk) reconcile(o protocol.Order) {
	d.resync, d.effects.Beat = false, true
	if o.Interval > 0 {
		d.interval = o.Interval
	}
	// listed is true for the attempts that the pool has not yet seen start.
	listed := map[string]bool{}
	for _, key := range slices.Concat(o.Keep, o.Stop) {
		listed[key] = false
	}
	for _, a := range o.Start {
		listed[a.Key] = true
	}
	for _, e := range d.sorted() {
		awaited, ok := listed[e.Key]
		if !ok {
			d.disown(e)
			continue
		}
		if e.Stray {
			// A pool that went back in time wants it after all, but it is being stopped.
			e.Stray, d.changed[e.Key] = false, true
		}
		if e.Ended() || awaited && e.Started {
			d.report(e)
		}
	}
}

// bury ends an attempt without starting it. The entry keeps it from starting later.
func (d *Desk) bury(key string, outcome protocol.Outcome, reason string) {
	d.end(d.add(Entry{Holding: protocol.Holding{Report: protocol.Report{Key: key}}}), protocol.Report{Outcome: outcome, Reason: reason})
}

func (d *Desk) admit(a protocol.Attempt) {
	e := Entry{Holding: protocol.Holding{
		Report: protocol.Report{Key: a.Key}, Task: a.Task, Number: a.Number, Print: a.Print, Seal: a.Seal, Stamp: d.stamp, Owner: a.Owner, Context: a.Context,
		Exclusivity: cmp.Or(a.Exclusivity, api.Shared), Resources: a.Resources, GPUs: a.GPUs,
	}}
	if objections := d.check(e.claim()); len(objections) > 0 {
		d.bury(a.Key, protocol.Declined, strings.Join(objections, "; "))
		return
	}
	d.account.Take(d.add(e).claim())
	d.effects.Start = append(d.effects.Start, a)
}

// check repeats the worker's check against what really runs here.
func (d *Desk) check(claim fleet.Claim) (objections []string) {
	if d.short != "" {
		return []string{"the host is short of " + d.short}
	}
	for _, device := range claim.GPUs {
		if device < 0 || device >= d.account.Devices() {
			return []string{fmt.Sprintf("the host has no GPU %d", device)}
		}
	}
	demand := placement.NewDemand(api.Task{})
	demand.Claim = claim
	// The worker hears of an end late, so a context's hold can last there when it
	// has lapsed here. Among its own context, the attempt has what it was promised.
	if claim.Exclusivity == api.ContextExclusive && d.account.Replicas() == 0 &&
		!d.any(func(other *entry) bool {
			return !other.Ended() && (other.Context != claim.Context || other.Owner != claim.Owner)
		}) {
		demand.Exclusivity = api.Shared
	}
	for _, blocker := range placement.Refusals(d.account, demand) {
		objections = append(objections, blocker.Detail)
	}
	return objections
}
