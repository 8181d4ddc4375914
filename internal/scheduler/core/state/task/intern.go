package task

import (
	"maps"
	"math/bits"
	"reflect"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// A pool has many tasks and few different specs, so tasks share what they can. What is shared,
// but for an image's pin, never changes, and whether two tasks happen to share it makes no difference to any decision.

// origin is what the like tasks of one document have in common.
type origin struct {
	*sharedSpec
	context, owner, trace string
	submitted             time.Time
	// pin is nil without an image.
	pin *imagePin
}

// sharedSpec is a spec without its id, command and environment, and what follows from it.
type sharedSpec struct {
	spec      *api.Task
	resources api.Resources
	need      fleet.Amounts
	// textBytes is the spec's part of Bytes.
	textBytes int
	bucket    int
}

// internTable remembers the last origin and the last demand for each hash of a spec. It is a
// cache of fixed size, so nothing has to be removed from it.
//
// Both halves earn their lines in BenchmarkAcceptPlaceAndEncode. Without the origins a task holds
// 1,592 bytes rather than 601, and takes 16% more CPU time. Without the demands it takes 7% more.
type internTable struct {
	origins [internBuckets]*origin
	demands [internBuckets]cachedDemand
	// scratch keeps the spec that is being compared off the heap.
	scratch api.Task
}

const internBuckets = 1024

type cachedDemand struct {
	of     *origin
	demand *placement.Demand
	shape  string
}

// bucketOf hashes the fields that most often differ, in the same way in every process.
// Specs that differ only in other fields share a bucket, which costs sharing and nothing else.
func bucketOf(spec *api.Task) int {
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
	bucket, _ := bits.Mul64(hash, internBuckets)
	return int(bucket)
}

func (x *internTable) origin(spec *api.Task, context, owner, trace string, submitted time.Time, pin *imagePin) *origin {
	bucket := bucketOf(spec)
	last := x.origins[bucket]
	var shared *sharedSpec
	if last != nil && x.sameSpec(last.spec, spec) {
		if context == last.context && owner == last.owner && trace == last.trace && submitted.Equal(last.submitted) && pin == last.pin {
			return last
		}
		shared = last.sharedSpec
	} else {
		own := withoutOwnFields(*spec)
		resources := own.Request()
		shared = &sharedSpec{spec: &own, resources: resources, need: fleet.AmountsOf(resources), textBytes: specBytes(&own), bucket: bucket}
	}
	x.origins[bucket] = &origin{sharedSpec: shared, context: context, owner: owner, trace: trace, submitted: submitted, pin: pin}
	return x.origins[bucket]
}

// withoutOwnFields clears the fields that each task keeps for itself, since they rarely repeat.
func withoutOwnFields(spec api.Task) api.Task {
	spec.ID = ""
	spec.Command = nil
	spec.Env = nil
	return spec
}

// sameSpec reports whether a spec is identical to a shared one, apart from the task's own fields. It
// follows the declaration of api.Task. Task.Equal will not do, since it ignores defaults and the order of lists.
func (x *internTable) sameSpec(shared, spec *api.Task) bool {
	if !maps.Equal(shared.Resources, spec.Resources) {
		return false
	}
	x.scratch = withoutOwnFields(*spec)
	x.scratch.Resources = shared.Resources // Reflection is slow on maps, unless both are the same one.
	a, b := reflect.ValueOf(shared).Elem(), reflect.ValueOf(&x.scratch).Elem()
	for i := range a.NumField() {
		if !identical(a.Field(i), b.Field(i)) {
			return false
		}
	}
	return true
}

// identical is reflect.DeepEqual that allocates nothing for what most fields hold.
func identical(a, b reflect.Value) bool {
	switch a.Kind() {
	case reflect.String:
		return a.String() == b.String()
	case reflect.Bool:
		return a.Bool() == b.Bool()
	case reflect.Int, reflect.Int64:
		return a.Int() == b.Int()
	case reflect.Slice:
		return a.Len()+b.Len() == 0 || reflect.DeepEqual(a.Interface(), b.Interface())
	case reflect.Map, reflect.Pointer:
		return a.UnsafePointer() == b.UnsafePointer() || reflect.DeepEqual(a.Interface(), b.Interface())
	default:
		return reflect.DeepEqual(a.Interface(), b.Interface())
	}
}

// Demand returns what a task asks of a host.
func (x *Table) Demand(t *Task) *placement.Demand { return x.DemandAvoiding(t, t.FailedOn()) }

// DemandAvoiding is Demand with other hosts to stay off than those that the task has failed on.
func (x *Table) DemandAvoiding(t *Task, hosts []string) *placement.Demand {
	spec := *t.spec
	spec.ID = t.id
	spec.Context = t.context
	history := placement.History{Owner: t.owner, Started: t.ran || t.RetriesUsed() > 0, Failed: hosts, Needs: protocol.NeededFeatures(t.spec)}
	return x.hosts.Index().Demand(spec, history)
}

// DemandsAvoiding is DemandAvoiding for each of some tasks.
func (x *Table) DemandsAvoiding(tasks []*Task, hosts []string) []*placement.Demand {
	demands := make([]*placement.Demand, len(tasks))
	for i, t := range tasks {
		demands[i] = x.DemandAvoiding(t, hosts)
	}
	return demands
}

// SharedDemand returns a demand that asks what t does, perhaps under another task's id, and its shape.
// The caller must not change it.
func (x *Table) SharedDemand(t *Task) (*placement.Demand, string) {
	if t.ran || t.RetriesUsed() > 0 || len(t.FailedOn()) > 0 {
		d := x.Demand(t)
		return d, d.Shape()
	}
	cached := &x.interned.demands[t.bucket]
	if of := cached.of; of == nil || of.spec != t.spec || of.context != t.context || of.owner != t.owner {
		d := x.Demand(t)
		*cached = cachedDemand{of: t.origin, demand: d, shape: d.Shape()}
	}
	return cached.demand, cached.shape
}
