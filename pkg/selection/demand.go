// Package selection decides where one task goes: the filters that refuse a host,
// the choice among the rest, the indexes that keep both quick, and the words
// that explain them. It is pure, and equal input gives equal choices.
package selection

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/fleet"
)

// Demand is what a task asks of a host.
type Demand struct {
	// Claim is what the task will hold. Set GPUs to check particular devices.
	fleet.Claim
	where *constraint
}

// NewDemand reads a task whose ID and Context are filled in.
func NewDemand(t api.Task) *Demand {
	return &Demand{
		Claim: fleet.Claim{
			Task: t.ID, Context: t.Context, Exclusivity: cmp.Or(t.Exclusivity, api.Shared),
			Need: fleet.AmountsOf(t.Request()),
		},
		where: newConstraint(t),
	}
}

// Shape is equal for two demands of one context exactly when they ask the same.
func (d *Demand) Shape() string {
	shape := []byte(d.Exclusivity)
	for name, q := range d.Need.All() {
		shape = strconv.AppendInt(strconv.AppendQuote(shape, name), int64(q), 10)
	}
	return string(shape) + d.where.key
}

// needsEmpty reports whether the task may enter an open host only if it is empty.
func (d *Demand) needsEmpty() bool { return d.Exclusivity != api.Shared }

// constraint is the part of a demand that only a host's description can satisfy.
type constraint struct {
	// key is equal for equal constraints, and empty for none.
	key                string
	zone, pod, cluster string
	tags               []string
	labels             []labelTest
}

type labelTest struct {
	name string
	api.Requirement
}

var anywhere = new(constraint)

func newConstraint(t api.Task) *constraint {
	if t.Zone == "" && t.Pod == "" && t.Cluster == "" && len(t.Tags) == 0 && len(t.Require) == 0 {
		return anywhere
	}
	c := &constraint{zone: t.Zone, pod: t.Pod, cluster: t.Cluster}
	c.tags = slices.Compact(slices.Sorted(slices.Values(t.Tags)))
	var key strings.Builder
	fmt.Fprintf(&key, "%q%q%q%q", c.zone, c.pod, c.cluster, c.tags)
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
	zoneFeature
	podFeature
	clusterFeature
	tagFeature
	labelFeature
)

func featuresOf(spec *api.Host) []feature {
	features := []feature{
		{kind: anyFeature}, {kind: zoneFeature, value: spec.Zone},
		{kind: podFeature, value: spec.Pod}, {kind: clusterFeature, value: spec.Cluster},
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
	for _, f := range []feature{
		{kind: zoneFeature, value: c.zone}, {kind: podFeature, value: c.pod}, {kind: clusterFeature, value: c.cluster},
	} {
		if f.value != "" {
			clauses = append(clauses, []feature{f})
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
