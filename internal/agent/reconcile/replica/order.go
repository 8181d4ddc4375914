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

// A counted repeat here would cost every program a millisecond at its start.
var plainText = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// plainName admits what is safe as the name of a directory.
func plainName(name string) bool { return len(name) <= 255 && plainText.MatchString(name) }

// Order takes the replicas of an order that the host has accepted. check returns
// the host's objections to a new claim.
func (k *Keeper) Order(o protocol.Order, check func(fleet.Claim) []string) {
	if o.Term != k.ordered {
		k.Withdraw()
		k.ordered = o.Term
	}
	if o.Full {
		for _, r := range k.all {
			r.dropping, r.stray, r.reported = true, true, protocol.ReplicaReport{}
		}
	}
	// A lost host returns with a full order under a new number, even if its clock stood still meanwhile.
	if o.Full && o.Number != k.number {
		k.expireReadiness()
	}
	k.number = o.Number
	// Known replicas come first, as one that shrinks may make room for a new one.
	var fresh []protocol.Replica
	for _, spec := range o.Replicas {
		if r := k.byKey[spec.Key]; r != nil {
			k.update(r, spec, o.Term)
		} else {
			fresh = append(fresh, spec)
		}
	}
	for _, key := range o.Drop {
		if r := k.byKey[key]; r != nil {
			r.dropping, r.stray = true, false
		} else {
			k.gone(key)
		}
	}
	if o.Full || len(o.Drop) > 0 {
		for _, r := range k.all {
			if r.dropping && r.idle() && k.byKey[r.Key] == r {
				k.remove(r)
			}
		}
	}
	for _, spec := range fresh {
		if k.byKey[spec.Key] == nil && !slices.Contains(o.Drop, spec.Key) {
			k.admit(spec, o.Term, check)
		}
	}
	for _, spec := range o.Replicas {
		if r := k.byKey[spec.Key]; r != nil {
			k.dateReadiness(r, spec.Recheck, o.Full)
		}
	}
}

// dateReadiness sets which order a listed replica's next report of readiness dates from.
func (k *Keeper) dateReadiness(r *replica, recheck uint64, full bool) {
	switch {
	case k.cfg.Calls:
		// Numbers fall when the pool's store goes back in time.
		r.asOf = min(r.asOf, k.number)
	case r.asOf < recheck:
		r.expireReadiness()
		r.asOf = k.number
	case full:
		r.asOf = k.number
	}
	if recheck != 0 {
		// A worker that has taken over has not seen the last report.
		r.reported = protocol.ReplicaReport{}
	}
}

// Withdraw withholds each top role until an order gives it again.
func (k *Keeper) Withdraw() {
	for _, r := range k.all {
		r.term = ""
	}
}

// Declined counts the refused replicas, which are kept until an order drops them
// or a full one leaves them out.
func (k *Keeper) Declined() int { return k.count(func(r *replica) bool { return r.Declined != "" }) }

func (k *Keeper) admit(spec protocol.Replica, term string, check func(fleet.Claim) []string) {
	record := Record{Key: spec.Key, Service: spec.Service, Partition: spec.Partition, Resources: spec.Resources, GPUs: spec.GPUs}
	switch {
	case !plainName(spec.Key) || !plainName(spec.Service) || spec.Partition < 0:
		record.Declined = fmt.Sprintf("key %.200q, service %.200q or partition %d is not valid", spec.Key, spec.Service, spec.Partition)
	case k.cfg.Calls && !slices.Contains(k.account.Spec().Serves, spec.Service):
		record.Declined = "this program does not serve " + spec.Service
	case !k.cfg.Calls && len(spec.Command) == 0:
		record.Declined = "the service has no command"
	case spec.Known:
		record.Declined = "it was dropped here, so its data may be out of date"
	default:
		record.Declined = strings.Join(check(record.claim()), "; ")
	}
	r := k.add(record)
	r.spec, r.term, k.changed[r.Key] = &spec, term, true
	r.fresh = true
	// The heartbeat shows the worker the state of the host that caused a decline.
	k.effects.Beat = k.effects.Beat || r.Declined != ""
}

func (k *Keeper) update(r *replica, spec protocol.Replica, term string) {
	if r.Service == "" {
		// Only its process was found. It is stopped, and an order can then bring it anew.
		return
	}
	if r.spec != nil && r.spec.Version != spec.Version && !k.cfg.Calls {
		// The failures were another command's.
		r.backoff, r.retry, r.note = 0, 0, ""
		k.fail(r, "")
	}
	if r.main != nil && spec.Owner != "" && (r.spec == nil || r.spec.Owner == "") {
		k.effects.Actions = append(k.effects.Actions, Action{Op: Claim, Run: *r.main, Replica: spec})
	}
	r.spec, r.term, r.dropping, r.stray = &spec, term, false, false
	if r.Declined == "" && (!maps.Equal(r.Resources, spec.Resources) || !slices.Equal(r.GPUs, spec.GPUs)) {
		k.account.Release(r.claim().Task)
		r.Resources, r.GPUs, k.changed[r.Key] = spec.Resources, spec.GPUs, true
		k.account.Take(r.claim())
	}
}

func (k *Keeper) add(record Record) *replica {
	r := &replica{Record: record}
	k.byKey[r.Key], k.all = r, append(k.all, r)
	if r.Declined == "" {
		k.account.Take(r.claim())
	}
	return r
}

func (k *Keeper) remove(r *replica) {
	delete(k.byKey, r.Key)
	k.changed[r.Key] = true
	k.account.Release(r.claim().Task)
	if !r.stray {
		k.gone(r.Key)
	} else if !k.effects.Beat {
		// A lost host takes work again once a heartbeat shows no strays.
		k.effects.Beat = k.Strays() == 0
	}
}

func (k *Keeper) gone(key string) {
	k.effects.Reports = append(k.effects.Reports, protocol.ReplicaReport{Key: key, State: protocol.ReplicaGone})
}
