package reconcile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/platform/mutation"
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
	// Stale orders have an older fencing token than one already taken.
	Stale  Verdict = "stale"
	Repeat Verdict = "repeat"
	// Gap orders follow one that never came. The reconciler asks for a full order.
	Gap Verdict = "gap"
)

// Order takes an order, if the rules of protocol.Order allow.
func (d *Desk) Order(o protocol.Order) Verdict {
	verdict := d.classify(o)
	switch {
	case verdict == Gap && !d.resync:
		d.Resync()
	case verdict == Refused:
		// Its heartbeats are still acknowledged, but the pool no longer counts them.
		// If the refusal is an old one, a full order gives the roles back.
		d.Replicas.Withdraw()
		d.resync = true
	case verdict == Asked && o.Audit != nil:
		d.beginAudit(o.Audit)
	case verdict == Asked:
		d.effects.Beat = true
	}
	if verdict != Taken {
		return verdict
	}
	confirmsOnly := len(o.Forget) > 0 && len(o.Start)+len(o.Keep)+len(o.Stop)+len(o.Replicas)+len(o.Drop) == 0
	d.flushNow = d.flushNow || !confirmsOnly || o.Full || o.Stamp.Writer != d.stamp.Writer
	d.stamp = o.Stamp
	d.number = o.Number
	d.orderTaken = true
	d.auditRequest = nil
	if len(o.Start)+len(o.Replicas) > 0 {
		d.setCapacity(o.Capacity)
	}
	if o.Full {
		d.reconcile(o)
	}
	d.apply(o)
	return Taken
}

// setCapacity takes the capacity that the pool placed the work against. Without one, that is the host's own.
func (d *Desk) setCapacity(ordered api.Resources) {
	effective := d.host
	if len(ordered) > 0 {
		effective.Capacity = ordered
	}
	if !maps.Equal(effective.Capacity, d.capacity.Spec().Capacity) {
		d.capacity.Describe(effective)
	}
}

// apply carries out the lists of an order that has been taken.
func (d *Desk) apply(o protocol.Order) {
	// Stops and keeps come first, so that a key also listed in Start never starts.
	for _, key := range o.Stop {
		if e := d.entries[key]; e != nil {
			d.stop(e)
		} else {
			d.endUnstarted(key, protocol.Stopped, reasonNeverStarted)
		}
	}
	for _, key := range o.Keep {
		if d.entries[key] == nil {
			d.endUnstarted(key, protocol.Lost, "its host has no record of it")
		}
	}
	d.Replicas.Order(o, d.check)
	for _, a := range o.Start {
		if d.entries[a.Key] != nil {
			continue
		}
		if o.Full && d.reportFromHistory(a.Key) {
			continue
		}
		d.admit(a)
	}
	for _, key := range o.Forget {
		if e := d.entries[key]; e != nil {
			d.disown(e)
		}
	}
}

func (d *Desk) classify(o protocol.Order) Verdict {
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
	case o.Stamp.Compare(d.stamp) < 0 && (!o.Overrules || !follows) && !mutation.On(mutation.ObeyStaleOrders):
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

// reconcile compares the entries with a full order, which lists all that should be here.
func (d *Desk) reconcile(o protocol.Order) {
	d.resync = false
	d.effects.Beat = true
	if o.Interval > 0 {
		d.interval = o.Interval
	}
	// listed has the order's attempts, with true for those that the pool has not yet seen start.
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
		if e.Orphan {
			// A pool whose store was rolled back wants it after all. The stop goes on, and is reported.
			e.Orphan = false
			d.changed[e.Key] = true
		}
		if e.Ended() || awaited && e.Started {
			d.report(e)
		}
	}
}

// endUnstarted ends an attempt without starting it. The entry keeps it from starting later.
func (d *Desk) endUnstarted(key string, outcome protocol.Outcome, reason string) {
	d.end(d.addBare(key), protocol.Report{Outcome: outcome, Reason: reason})
}

func (d *Desk) admit(a protocol.Attempt) {
	e := Entry{Holding: protocol.Holding{
		Report:      protocol.Report{Key: a.Key},
		Task:        a.Task,
		Number:      a.Number,
		Print:       a.Print,
		Seal:        a.Seal,
		Stamp:       d.stamp,
		Owner:       a.Owner,
		Context:     a.Context,
		Exclusivity: cmp.Or(a.Exclusivity, api.Shared),
		Resources:   a.Resources,
		GPUs:        a.GPUs,
	}}
	if refusals := d.check(e.claim()); len(refusals) > 0 {
		d.endUnstarted(a.Key, protocol.Declined, strings.Join(refusals, "; "))
		return
	}
	d.capacity.Take(d.add(e).claim())
	d.effects.Start = append(d.effects.Start, a)
}

// check repeats the worker's check against what really runs here.
func (d *Desk) check(claim fleet.Claim) (refusals []string) {
	if d.shortage != "" {
		return []string{"the host is short of " + d.shortage}
	}
	for _, device := range claim.GPUs {
		if device < 0 || device >= d.capacity.Devices() {
			return []string{fmt.Sprintf("the host has no GPU %d", device)}
		}
	}
	demand := placement.NewDemand(api.Task{})
	demand.Claim = claim
	// The worker hears of an end late, so it may count the host as still exclusive to a context
	// when here it no longer is. If only that context's attempts run, the promise is kept all the same.
	inOtherContext := func(other *entry) bool {
		return !other.Ended() && (other.Context != claim.Context || other.Owner != claim.Owner)
	}
	if claim.Exclusivity == api.ContextExclusive && d.capacity.Replicas() == 0 && !d.any(inOtherContext) {
		demand.Exclusivity = api.Shared
	}
	for _, blocker := range placement.Refusals(d.capacity, demand) {
		refusals = append(refusals, blocker.Detail)
	}
	return refusals
}
