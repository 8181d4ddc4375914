package replica

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
)

// plainText leaves the length to plainName.
// Compiling a counted repeat would cost every program a millisecond at its start.
var plainText = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// plainName admits what is safe as the name of a directory.
func plainName(name string) bool { return len(name) <= 255 && plainText.MatchString(name) }

// Order takes the replicas of an order that the host has accepted. check returns
// the host's reasons for refusing a new claim.
func (rc *Reconciler) Order(o protocol.Order, check func(fleet.Claim) []string) {
	if o.Term != rc.ordered {
		rc.Withdraw()
		rc.ordered = o.Term
	}
	if o.Full {
		for _, r := range rc.all {
			r.dropping = true
			r.orphan = true
			r.reported = protocol.ReplicaReport{}
		}
	}
	// A lost host returns with a full order under a new number, even if its clock stood still meanwhile.
	if o.Full && o.Number != rc.number {
		rc.expireReadiness()
	}
	rc.number = o.Number
	// Known replicas come first, as one that shrinks may make room for a new one.
	var fresh []protocol.Replica
	for _, spec := range o.Replicas {
		if r := rc.byKey[spec.Key]; r != nil {
			rc.update(r, spec, o.Term)
		} else {
			fresh = append(fresh, spec)
		}
	}
	for _, key := range o.Drop {
		if r := rc.byKey[key]; r != nil {
			r.dropping = true
			r.orphan = false
		} else {
			rc.reportGone(key)
		}
	}
	if o.Full || len(o.Drop) > 0 {
		for _, r := range rc.all {
			if r.dropping && r.idle() && rc.byKey[r.Key] == r {
				rc.remove(r)
			}
		}
	}
	for _, spec := range fresh {
		if rc.byKey[spec.Key] == nil && !slices.Contains(o.Drop, spec.Key) {
			rc.admit(spec, o.Term, check)
		}
	}
	for _, spec := range o.Replicas {
		if r := rc.byKey[spec.Key]; r != nil {
			rc.updateReadinessOrder(r, spec.Recheck, o.Full)
		}
	}
}

// updateReadinessOrder sets which order a listed replica's next report of readiness dates from.
func (rc *Reconciler) updateReadinessOrder(r *replica, recheck uint64, full bool) {
	switch {
	case rc.cfg.Calls:
		// Numbers fall when the pool's store is rolled back.
		r.asOf = min(r.asOf, rc.number)
	case r.asOf < recheck:
		r.expireReadiness()
		r.asOf = rc.number
	case full:
		r.asOf = rc.number
	}
	if recheck != 0 {
		// A worker that has taken over has not seen the last report.
		r.reported = protocol.ReplicaReport{}
	}
}

// Withdraw withholds each top role until an order gives it again.
func (rc *Reconciler) Withdraw() {
	for _, r := range rc.all {
		r.term = ""
	}
}

// Declined counts the refused replicas, which are kept until an order drops them
// or a full one leaves them out.
func (rc *Reconciler) Declined() int {
	return rc.count(func(r *replica) bool { return r.Declined != "" })
}

func (rc *Reconciler) admit(spec protocol.Replica, term string, check func(fleet.Claim) []string) {
	record := Record{
		Key:       spec.Key,
		Service:   spec.Service,
		Partition: spec.Partition,
		Resources: spec.Resources,
		GPUs:      spec.GPUs,
	}
	switch {
	case !plainName(spec.Key) || !plainName(spec.Service) || spec.Partition < 0:
		record.Declined = fmt.Sprintf("key %.200q, service %.200q or partition %d is not valid", spec.Key, spec.Service, spec.Partition)
	case rc.cfg.Calls && !slices.Contains(rc.capacity.Spec().Serves, spec.Service):
		record.Declined = "this program does not serve " + spec.Service
	case !rc.cfg.Calls && len(spec.Command) == 0 && spec.Image == "":
		record.Declined = "the service has no command"
	case spec.Known:
		record.Declined = "it was dropped here, so its data may be out of date"
	default:
		record.Declined = strings.Join(check(record.claim()), "; ")
	}
	r := rc.add(record)
	r.spec = &spec
	r.term = term
	rc.changed[r.Key] = true
	r.fresh = true
	// The heartbeat shows the worker the state of the host that caused a decline.
	rc.effects.Heartbeat = rc.effects.Heartbeat || r.Declined != ""
}

func (rc *Reconciler) update(r *replica, spec protocol.Replica, term string) {
	if r.Service == "" {
		// Only its process was found. It is stopped, and an order can then bring it anew.
		return
	}
	if r.spec != nil && r.spec.Version != spec.Version && !rc.cfg.Calls {
		// The failures were another command's.
		r.backoff = 0
		r.retry = 0
		r.note = ""
		rc.setFailure(r, "")
	}
	if r.main != nil && spec.Owner != "" && (r.spec == nil || r.spec.Owner == "") {
		rc.effects.Actions = append(rc.effects.Actions, Action{Op: Claim, Run: *r.main, Replica: spec})
	}
	r.followRollback(spec)
	r.spec = &spec
	r.term = term
	r.dropping = false
	r.orphan = false
	if r.Declined == "" && (!maps.Equal(r.Resources, spec.Resources) || !slices.Equal(r.GPUs, spec.GPUs)) {
		rc.capacity.Release(r.claim().Task)
		r.Resources = spec.Resources
		r.GPUs = spec.GPUs
		rc.changed[r.Key] = true
		rc.capacity.Take(r.claim())
	}
}

func (rc *Reconciler) add(record Record) *replica {
	r := &replica{Record: record}
	rc.byKey[r.Key] = r
	rc.all = append(rc.all, r)
	if r.Declined == "" {
		rc.capacity.Take(r.claim())
	}
	return r
}

func (rc *Reconciler) remove(r *replica) {
	delete(rc.byKey, r.Key)
	rc.changed[r.Key] = true
	rc.capacity.Release(r.claim().Task)
	if !r.orphan {
		rc.reportGone(r.Key)
	} else if !rc.effects.Heartbeat {
		// A lost host takes work again once a heartbeat shows no orphans.
		rc.effects.Heartbeat = rc.Orphans() == 0
	}
}

func (rc *Reconciler) reportGone(key string) {
	rc.effects.Reports = append(rc.effects.Reports, protocol.ReplicaReport{Key: key, State: protocol.ReplicaGone})
}
