package core

import (
	"maps"
	"math/bits"
	"reflect"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/pkg/api"
)

// A pool has many tasks and few kinds of them, so tasks share what they can. What is shared
// never changes, and whether two tasks happen to share it makes no difference to any decision.

// source is what the like tasks of one document have in common.
type source struct {
	kind
	context, owner, trace string
	submitted             time.Time
}

// kind is a spec without its id, command and environment.
type kind struct {
	spec *api.Task
	// resources is the spec's Request.
	resources api.Resources
	shelf     int
}

// shelves remembers, for each hash of a kind, the last source and the last demand.
type shelves struct {
	sources [shelfCount]*source
	demands [shelfCount]shelvedDemand
}

const shelfCount = 1024

type shelvedDemand struct {
	of     *source
	demand *placement.Demand
	shape  string
}

// shelfOf hashes the fields that most often tell kinds apart. It is the same in every process.
func shelfOf(spec *api.Task) int {
	var hash uint64
	mix := func(n uint64) { hash = (bits.RotateLeft64(hash, 29) ^ n) * 0x9e3779b97f4a7c15 }
	for _, resource := range [...]string{api.CPU, api.Memory, api.GPU} {
		mix(uint64(spec.Resources[resource]))
	}
	mix(uint64(spec.Priority))
	for _, requirement := range spec.Require {
		mix(uint64(len(requirement.In)))
	}
	for _, name := range [...]string{spec.Context, spec.Zone, spec.Queue} {
		for i := range len(name) {
			mix(uint64(name[i]))
		}
	}
	shelf, _ := bits.Mul64(hash, shelfCount)
	return int(shelf)
}

func (v *shelves) sourceOf(spec *api.Task, context, owner, trace string, submitted time.Time) *source {
	shelf := shelfOf(spec)
	last := v.sources[shelf]
	next := source{context: context, owner: owner, trace: trace, submitted: submitted}
	if last != nil && sameKind(last.spec, spec) {
		if next.kind = last.kind; context == last.context && owner == last.owner && trace == last.trace && submitted.Equal(last.submitted) {
			return last
		}
	} else {
		own := *spec
		own.ID, own.Command, own.Env = "", nil, nil
		next.kind = kind{&own, own.Request(), shelf}
	}
	v.sources[shelf] = new(next)
	return v.sources[shelf]
}

func sameKind(a, b *api.Task) bool {
	return a.Context == b.Context && a.Exclusivity == b.Exclusivity && a.Zone == b.Zone && a.Pod == b.Pod && a.Cluster == b.Cluster &&
		a.Planner == b.Planner && a.Queue == b.Queue && a.Priority == b.Priority && a.Retries == b.Retries && a.Timeout == b.Timeout &&
		a.AfterFailure == b.AfterFailure && a.Count == b.Count && a.Gang == b.Gang && a.Preemptible == b.Preemptible &&
		reflect.DeepEqual(a.RetryDelay, b.RetryDelay) && reflect.DeepEqual(a.LostAfter, b.LostAfter) &&
		maps.Equal(a.Resources, b.Resources) && slices.Equal(a.Tags, b.Tags) && slices.Equal(a.After, b.After) &&
		(a.Avoid == b.Avoid || reflect.DeepEqual(a.Avoid, b.Avoid)) && (len(a.Require)+len(b.Require) == 0 || reflect.DeepEqual(a.Require, b.Require))
}

// whole returns the spec as it was submitted.
func (t *task) whole() api.Task {
	spec := *t.spec
	if spec.Command, spec.Env = t.command, t.env; !t.anonymous {
		spec.ID = t.request()
	}
	return spec
}

// shaped returns a demand that asks what t does, perhaps under another task's name, and its shape.
func (s *State) shaped(t *task) (*placement.Demand, string) {
	if t.ran || t.spent > 0 || len(t.failedOn) > 0 {
		d := s.demand(t)
		return d, d.Shape()
	}
	shelved := &s.shelves.demands[t.shelf]
	if of := shelved.of; of == nil || of.spec != t.spec || of.context != t.context || of.owner != t.owner {
		d := s.demand(t)
		*shelved = shelvedDemand{t.source, d, d.Shape()}
	}
	return shelved.demand, shelved.shape
}
