// Package placement decides where one task goes: the filters that refuse a host,
// the choice among the rest, the indexes that keep both quick, and the words
// that explain them. It is pure, and equal input gives equal choices.
package placement

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// Demand is what a task asks of a host.
type Demand struct {
	// Claim is what the task will hold. Set GPUs to check particular devices.
	fleet.Claim
	// Timeout is zero for none. backfills lets it onto a host that is reserved for another.
	Timeout   time.Duration
	backfills bool
	where     *constraint
	// avoided lists the hosts that the task names, and failed those that it failed on.
	avoided, failed []string
	planner         api.Planner
	// bypass lets it into what is disabled. bound holds it to the thresholds of index's clusters.
	bypass, bound bool
	index         *Index
}

// NewDemand reads a task whose ID and Context are filled in. The demand suits the
// filters; to choose a host under a pool's settings, use Index.Demand.
func NewDemand(t api.Task) *Demand { return newDemand(&t, nil) }

func newDemand(t *api.Task, needs []string) *Demand {
	d := &Demand{
		Claim: fleet.Claim{
			Task: t.ID, Context: t.Context, Exclusivity: cmp.Or(t.Exclusivity, api.Shared),
			Need: requestOf(t),
		},
		Timeout: time.Duration(t.Timeout), where: newConstraint(t, needs),
	}
	if t.Avoid != nil {
		d.avoided = sortedSet(t.Avoid.Hosts)
	}
	return d
}

// requestOf is Task.Request as amounts. Most tasks name only the usual resources, which needs no walk over a map.
func requestOf(t *api.Task) fleet.Amounts {
	cpu, hasCPU := t.Resources[api.CPU]
	memory, hasMemory := t.Resources[api.Memory]
	gpu, hasGPU := t.Resources[api.GPU]
	need := fleet.Amounts{CPU: cpu, Memory: memory, GPU: gpu}
	if len(t.Resources) > int(oneIf(hasCPU)+oneIf(hasMemory)+oneIf(hasGPU)) {
		need = fleet.AmountsOf(t.Resources)
	}
	if !hasCPU {
		need.CPU = api.Core
	}
	return need
}

func oneIf(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

// History is what a pool knows of a task beyond what it says of itself.
type History struct {
	// Owner is the client that submitted it.
	Owner string
	// Started means that an attempt of it has run, and Failed lists hosts to stay off.
	Started bool
	Failed  []string
	// Needs lists the features that a host's agent must have.
	Needs []string
}

// Demand reads a task under the index's settings.
func (x *Index) Demand(t api.Task, history History) *Demand {
	planner := cmp.Or(t.Planner, x.settings.Planner)
	if byTopology(planner) && t.Cluster != "" {
		t.Pod = ""
	}
	d := newDemand(&t, history.Needs)
	d.Owner, d.failed, d.planner, d.index = history.Owner, sortedSet(history.Failed), planner, x
	d.bypass = slices.Contains(x.settings.Administrators, history.Owner)
	d.bound = byTopology(planner) && (!history.Started || !x.settings.Topology.RetriesSkipThresholds)
	return d
}

func byTopology(p api.Planner) bool {
	return p == api.FirstFit || p == api.UserDispersing || p == api.UserConcentrated
}

func sortedSet(values []string) []string {
	if len(values) == 0 {
		return nil
	}
	set := slices.Clone(values)
	slices.Sort(set)
	return slices.Compact(set)
}

// unbound returns d without its regard for thresholds.
func (d *Demand) unbound() *Demand {
	free := *d
	free.bound = false
	return &free
}

// Shape is equal for two demands of one owner and context exactly when they ask the same. It is a key, and not text.
func (d *Demand) Shape() string {
	shape := appendText(appendText(make([]byte, 0, 128), string(d.Exclusivity)), string(d.planner))
	shape = append(shape, byte(oneIf(d.bypass)), byte(oneIf(d.bound)))
	for _, n := range [...]int64{
		int64(d.Need.CPU), int64(d.Need.Memory), int64(d.Need.GPU), int64(len(d.Need.Other)), int64(len(d.avoided)), int64(len(d.failed)),
	} {
		shape = binary.AppendVarint(shape, n)
	}
	for _, other := range d.Need.Other {
		shape = binary.AppendVarint(appendText(shape, other.Name), int64(other.Quantity))
	}
	for _, hosts := range [...][]string{d.avoided, d.failed} {
		for _, host := range hosts {
			shape = appendText(shape, host)
		}
	}
	if byTopology(d.planner) {
		shape = appendText(shape, d.Owner)
	}
	return string(append(shape, d.where.key...))
}

func appendText(key []byte, text string) []byte {
	return append(binary.AppendUvarint(key, uint64(len(text))), text...)
}

// bySize reports whether, of the open hosts in a cluster that d may enter, those fit whose room covers its need.
func (d *Demand) bySize() bool {
	return len(d.Need.Other)+len(d.avoided)+len(d.failed)+len(d.where.tags)+len(d.where.labels)+len(d.where.needs) == 0 && d.GPUs == nil
}

// needsEmpty reports whether the task may enter an open host only if it is empty.
func (d *Demand) needsEmpty() bool { return d.Exclusivity != api.Shared }

// constraint is the part of a demand that only a host's description can satisfy.
type constraint struct {
	// key is equal for equal constraints, and empty for none.
	key    string
	pins   place
	avoid  [levels][]string
	tags   []string
	labels []labelTest
	// needs lists what the host's agent must have among its api.Host.Features.
	needs []string
}

type labelTest struct {
	name string
	api.Requirement
}

var anywhere = new(constraint)

func newConstraint(t *api.Task, needs []string) *constraint {
	if t.Zone == "" && t.Pod == "" && t.Cluster == "" && len(t.Tags) == 0 && len(t.Require) == 0 && len(needs) == 0 &&
		(t.Avoid == nil || len(t.Avoid.Zones)+len(t.Avoid.Pods)+len(t.Avoid.Clusters) == 0) {
		return anywhere
	}
	c := &constraint{pins: place{t.Zone, t.Pod, t.Cluster}, tags: sortedSet(t.Tags), needs: sortedSet(needs)}
	if a := t.Avoid; a != nil {
		c.avoid = [levels][]string{sortedSet(a.Zones), sortedSet(a.Pods), sortedSet(a.Clusters)}
	}
	var key strings.Builder
	fmt.Fprintf(&key, "%q%q%q%q", c.pins, c.avoid, c.tags, c.needs)
	for _, name := range slices.Sorted(maps.Keys(t.Require)) {
		r := t.Require[name]
		c.labels = append(c.labels, labelTest{name, r})
		fmt.Fprintf(&key, "%q%q%q%q", name, r.In, r.Not, r.String())
	}
	c.key = key.String()
	return c
}

// feature is one fact in a host's description.
type feature struct {
	kind        featureKind
	name, value string
}

type featureKind uint8

const (
	anyFeature featureKind = iota // every host has it
	placeFeature
	tagFeature
	labelFeature
)

func featuresOf(spec *api.Host) []feature {
	features := []feature{{kind: anyFeature}}
	for l, name := range placeOf(spec) {
		features = append(features, feature{placeFeature, levelNames[l], name})
	}
	for _, tag := range spec.Tags {
		features = append(features, feature{kind: tagFeature, value: tag})
	}
	for name, value := range spec.Labels {
		features = append(features, feature{labelFeature, name, value})
	}
	return features
}

// clauses lists sets of features. A host that satisfies c has one from each set.
func (c *constraint) clauses() [][]feature {
	clauses := [][]feature{{{kind: anyFeature}}}
	for l, pin := range c.pins {
		if pin != "" {
			clauses = append(clauses, []feature{{placeFeature, levelNames[l], pin}})
		}
	}
	for _, tag := range c.tags {
		clauses = append(clauses, []feature{{kind: tagFeature, value: tag}})
	}
	for _, label := range c.labels {
		var clause []feature
		for _, value := range label.In {
			clause = append(clause, feature{labelFeature, label.name, value})
		}
		if clause != nil {
			clauses = append(clauses, clause)
		}
	}
	return clauses
}
