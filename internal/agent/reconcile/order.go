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
func (rc *Reconciler) Order(o protocol.Order) Verdict {
	verdict := rc.classify(o)
	switch {
	case verdict == Gap && !rc.resync:
		rc.Resync()
	case verdict == Refused:
		// Its heartbeats are still acknowledged, but the pool no longer counts them.
		// If the refusal is an old one, a full order gives the roles back.
		rc.Replicas.Withdraw()
		rc.resync = true
	case verdict == Asked && o.WantInventory != nil:
		rc.beginAudit(o.WantInventory)
	case verdict == Asked:
		rc.effects.Heartbeat = true
	}
	if verdict != Taken {
		return verdict
	}
	// An order that only confirms results need not be synced to the journal at once.
	confirmsOnly := len(o.Forget) > 0 && len(o.Start)+len(o.Resume)+len(o.Keep)+len(o.Stop)+len(o.Replicas)+len(o.Drop) == 0
	rc.flushNow = rc.flushNow || !confirmsOnly || o.Full || o.Token.Writer != rc.token.Writer
	rc.token = o.Token
	rc.number = o.Number
	rc.orderTaken = true
	rc.auditRequest = nil
	if len(o.Start)+len(o.Replicas) > 0 {
		rc.setCapacity(o.Capacity)
	}
	if o.Full {
		rc.compareWithFull(o)
	}
	rc.apply(o)
	return Taken
}

// setCapacity takes the capacity that the pool placed the work against. Without one, that is the host's own.
func (rc *Reconciler) setCapacity(ordered api.Resources) {
	effective := rc.host
	if len(ordered) > 0 {
		effective.Capacity = ordered
	}
	if !maps.Equal(effective.Capacity, rc.capacity.Spec().Capacity) {
		rc.capacity.Describe(effective)
	}
}

// apply carries out the lists of an order that has been taken.
func (rc *Reconciler) apply(o protocol.Order) {
	// Stops and keeps come first, so that a key also listed in Start never starts.
	for _, key := range o.Stop {
		if e := rc.entries[key]; e != nil {
			rc.stop(e)
		} else {
			rc.endUnstarted(key, protocol.Stopped, reasonNeverStarted)
		}
	}
	for _, key := range o.Keep {
		if rc.entries[key] == nil {
			rc.endUnstarted(key, protocol.Lost, "its host has no record of it")
		}
	}
	rc.Replicas.Order(o, rc.check)
	for _, a := range o.Start {
		if e := rc.entries[a.Key]; e != nil {
			rc.resume(e, a)
			continue
		}
		if o.Full && rc.reportFromHistory(a.Key) {
			continue
		}
		rc.admit(a)
	}
	for _, a := range o.Resume {
		if e := rc.entries[a.Key]; e != nil {
			rc.resume(e, a)
		}
	}
	for _, key := range o.Forget {
		if e := rc.entries[key]; e != nil {
			rc.disown(e)
		}
	}
	if o.Full {
		rc.declineInterrupted()
	}
}

func (rc *Reconciler) classify(o protocol.Order) Verdict {
	follows := *cmp.Or(o.Follows, &protocol.FencingToken{}) == rc.token
	switch {
	case o.Host != rc.host.ID || o.Instance != rc.instance:
		return Foreign
	case o.Version > protocol.Version:
		return TooNew
	case o.Refusal != "":
		return Refused
	case o.WantHeartbeat || o.WantInventory != nil:
		return Asked
	case o.Token.Compare(rc.token) < 0 && (!o.Overrules || !follows) && !mutation.On(mutation.ObeyStaleOrders):
		return Stale
	case o.Token.Writer != rc.token.Writer && !follows:
		return Gap
	case o.Full:
		return Taken
	case o.Token.Incarnation != rc.token.Incarnation || o.Number > rc.number+1:
		return Gap
	case o.Number <= rc.number:
		return Repeat
	}
	return Taken
}

// compareWithFull compares the entries with a full order, which lists all that should be here.
func (rc *Reconciler) compareWithFull(o protocol.Order) {
	rc.resync = false
	rc.effects.Heartbeat = true
	if o.Interval > 0 {
		rc.interval = o.Interval
	}
	// listed has the order's attempts, with true for those that the pool has not yet seen start.
	listed := map[string]bool{}
	for _, key := range slices.Concat(o.Keep, o.Stop) {
		listed[key] = false
	}
	for _, a := range slices.Concat(o.Start, o.Resume) {
		listed[a.Key] = true
	}
	for _, e := range rc.sorted() {
		awaited, ok := listed[e.Key]
		if !ok {
			rc.disown(e)
			continue
		}
		if e.Orphan {
			// A pool whose store was rolled back wants it after all. The stop goes on, and is reported.
			e.Orphan = false
			rc.changed[e.Key] = true
		}
		if !awaited && e.resolved != "" && !slices.Contains(o.Stop, e.Key) {
			rc.end(e, protocol.Report{Outcome: protocol.Declined, Reason: "the pool gave no digest for its image"})
			continue
		}
		if e.Ended() || awaited && e.Started || e.transfer != "" || e.resolved != "" {
			rc.report(e)
		}
	}
}

// endUnstarted ends an attempt without starting it. The entry keeps it from starting later.
func (rc *Reconciler) endUnstarted(key string, outcome protocol.Outcome, reason string) {
	rc.end(rc.addBare(key), protocol.Report{Outcome: outcome, Reason: reason})
}

// admit has an attempt started, or declines it if it fails the host's own check.
func (rc *Reconciler) admit(a protocol.Attempt) {
	e := Entry{InventoryEntry: protocol.InventoryEntry{
		Report:         protocol.Report{Key: a.Key},
		Task:           a.Task,
		Number:         a.Number,
		Fingerprint:    a.Fingerprint,
		MAC:            a.MAC,
		Token:          rc.token,
		Owner:          a.Owner,
		Context:        a.Context,
		Exclusivity:    cmp.Or(a.Exclusivity, api.Shared),
		Resources:      a.Resources,
		GPUs:           a.GPUs,
		DedicatedCores: a.DedicatedCores,
	}, Files: filesOf(a)}
	if refusals := slices.Concat(rc.missingFeatures(a), rc.check(e.claim())); len(refusals) > 0 {
		rc.endUnstarted(a.Key, protocol.Declined, strings.Join(refusals, "; "))
		return
	}
	rc.capacity.Take(rc.add(e).claim())
	rc.effects.Start = append(rc.effects.Start, a)
}

// missingFeatures refuses an attempt that was placed before the agent restarted without the means to run it.
func (rc *Reconciler) missingFeatures(a protocol.Attempt) (refusals []string) {
	if a.Image != "" && !fleet.HasFeature(&rc.host, fleet.FeatureImages) {
		refusals = append(refusals, "the host can no longer run images")
	}
	if a.DedicatedCores && !fleet.HasFeature(&rc.host, fleet.FeatureDedicatedCores) {
		refusals = append(refusals, "the host can no longer dedicate cores")
	}
	return refusals
}

// check repeats the worker's check against what really runs here.
func (rc *Reconciler) check(claim fleet.Claim) (refusals []string) {
	if rc.shortage != "" {
		return []string{"the host is short of " + rc.shortage}
	}
	for _, device := range claim.GPUs {
		if device < 0 || device >= rc.capacity.Devices() {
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
	if claim.Exclusivity == api.ContextExclusive && rc.capacity.Replicas() == 0 && !rc.any(inOtherContext) {
		demand.Exclusivity = api.Shared
	}
	for _, blocker := range placement.Refusals(rc.capacity, demand) {
		refusals = append(refusals, blocker.Detail)
	}
	return refusals
}
