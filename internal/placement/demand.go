package placement

import (
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement/constraint"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/pkg/api"
)

// Demand is what a task asks of a host.
type Demand struct {
	// Claim is what the task will hold. Set GPUs to check particular devices.
	fleet.Claim
	// Timeout is zero for none.
	Timeout time.Duration

	where *constraint.Constraint
	// avoided lists the hosts that the task names, and failed those that it failed on. Both are sorted.
	avoided, failed []string
	planner         api.Planner
	// entersReserved lets it onto a host that is reserved for another task, and
	// entersDisabled into a disabled zone, pod or cluster.
	entersReserved, entersDisabled bool
	// thresholds means that the thresholds of the clusters in index apply to it.
	thresholds bool
	index      *Index
}

// History is what the scheduler knows of a task beyond its spec.
type History struct {
	// Owner is the client that submitted it.
	Owner string
	// Started means that an attempt of it has run, and Failed lists hosts to stay off.
	Started bool
	Failed  []string
	// Needs lists the features that a host's agent must have.
	Needs []string
}

// NewDemand reads a task whose ID and Context are filled in. The demand suits the
// filters; to choose a host under a pool's settings, use Index.Demand.
func NewDemand(t api.Task) *Demand { return newDemand(&t, nil) }

// Demand reads a task under the index's settings.
func (x *Index) Demand(t api.Task, history History) *Demand {
	planner := cmp.Or(t.Planner, x.settings.Planner)
	if usesTopology(planner) && t.Cluster != "" {
		t.Pod = "" // For these planners, a cluster's pin overrides a pod's.
	}
	exempt := history.Started && x.settings.Topology.RetriesSkipThresholds

	d := newDemand(&t, history.Needs)
	d.Owner = history.Owner
	d.failed = constraint.SortedSet(history.Failed)
	d.planner = planner
	d.entersDisabled = slices.Contains(x.settings.Administrators, history.Owner)
	d.thresholds = usesTopology(planner) && !exempt
	d.index = x
	return d
}

func newDemand(t *api.Task, features []string) *Demand {
	d := &Demand{
		Claim: fleet.Claim{
			Task:        t.ID,
			Context:     t.Context,
			Exclusivity: cmp.Or(t.Exclusivity, api.Shared),
			Need:        fleet.RequestOf(t),
			Dedicated:   t.DedicatedCores,
		},
		Timeout: time.Duration(t.Timeout),
		where:   constraint.New(t, features),
	}
	if t.Avoid != nil {
		d.avoided = constraint.SortedSet(t.Avoid.Hosts)
	}
	return d
}

func usesTopology(p api.Planner) bool {
	return p == api.FirstFit || p == api.UserDispersing || p == api.UserConcentrated
}

func (d *Demand) withoutThresholds() *Demand {
	changed := *d
	changed.thresholds = false
	return &changed
}

func (d *Demand) ignoringReservations() *Demand {
	changed := *d
	changed.entersReserved = true
	return &changed
}

// WithoutPack returns d with least-tasks in place of pack, whose every choice affects its next.
func (d *Demand) WithoutPack() *Demand {
	changed := *d
	if changed.planner == api.Pack {
		changed.planner = api.LeastTasks
	}
	return &changed
}

// needsEmpty reports whether the task may enter an open host only if it is empty.
func (d *Demand) needsEmpty() bool { return d.Exclusivity != api.Shared }

func (d *Demand) claimOn(devices []int) fleet.Claim {
	claim := d.Claim
	claim.GPUs = devices
	return claim
}

// leastRoom returns the least fleet.Host.Room with which a host can fit.
func (d *Demand) leastRoom(empty bool) rangetree.Point {
	p := d.Need.Point()
	if d.Dedicated {
		p[fleet.DedicatedAxis] = int64(d.Need.CPU)
	}
	if !d.entersDisabled {
		p[fleet.EnabledAxis] = 1
	}
	if empty {
		p[fleet.EmptyAxis] = 1
	}
	return p
}

// Shape is equal for two demands of one owner and context exactly when they ask the same. It is a key, and not text.
func (d *Demand) Shape() string {
	key := make([]byte, 0, 128)
	key = appendText(key, string(d.Exclusivity))
	key = appendText(key, string(d.planner))
	key = appendBool(key, d.entersDisabled)
	key = appendBool(key, d.thresholds)
	key = appendBool(key, d.Dedicated)
	for _, q := range [...]api.Quantity{d.Need.CPU, d.Need.Memory, d.Need.GPU} {
		key = binary.AppendVarint(key, int64(q))
	}
	for _, n := range [...]int{len(d.Need.Other), len(d.avoided), len(d.failed)} {
		key = binary.AppendVarint(key, int64(n))
	}
	for _, other := range d.Need.Other {
		key = appendText(key, other.Name)
		key = binary.AppendVarint(key, int64(other.Quantity))
	}
	for _, hosts := range [...][]string{d.avoided, d.failed} {
		for _, host := range hosts {
			key = appendText(key, host)
		}
	}
	if usesTopology(d.planner) {
		key = appendText(key, d.Owner)
	}
	return string(append(key, d.where.Key()...))
}

func appendText(key []byte, text string) []byte {
	return append(binary.AppendUvarint(key, uint64(len(text))), text...)
}

func appendBool(key []byte, b bool) []byte {
	if b {
		return append(key, 1)
	}
	return append(key, 0)
}
