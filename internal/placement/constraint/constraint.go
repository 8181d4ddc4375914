// Package constraint owns the part of a task's request that only a host's description can satisfy:
// its zone, pod and cluster, its tags and labels, and the features of its agent. It is pure.
package constraint

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Constraint says which hosts a task may use, whatever runs on them. It never changes.
// A nil Constraint allows every host.
type Constraint struct {
	key    string
	pins   fleet.Location
	avoid  [fleet.Levels][]string
	tags   []string
	labels []labelRule
	// features lists what the host's agent must have among its api.Host.Features.
	features []string
}

type labelRule struct {
	name string
	api.Requirement
}

// New returns the constraint of a task that needs some features of its host's agent.
func New(t *api.Task, features []string) *Constraint {
	pins := fleet.Location{t.Zone, t.Pod, t.Cluster}
	avoids := t.Avoid != nil && len(t.Avoid.Zones)+len(t.Avoid.Pods)+len(t.Avoid.Clusters) > 0
	if pins == (fleet.Location{}) && !avoids && len(t.Tags)+len(t.Require)+len(features) == 0 {
		return nil
	}
	c := &Constraint{pins: pins, tags: SortedSet(t.Tags), features: SortedSet(features)}
	if avoids {
		c.avoid = [fleet.Levels][]string{SortedSet(t.Avoid.Zones), SortedSet(t.Avoid.Pods), SortedSet(t.Avoid.Clusters)}
	}
	var key strings.Builder
	fmt.Fprintf(&key, "%q%q%q%q", c.pins, c.avoid, c.tags, c.features)
	for _, name := range slices.Sorted(maps.Keys(t.Require)) {
		r := t.Require[name]
		c.labels = append(c.labels, labelRule{name, r})
		fmt.Fprintf(&key, "%q%q%q%q", name, r.In, r.Not, r.String())
	}
	c.key = key.String()
	return c
}

// SortedSet returns a sorted copy of some names, without repeats.
func SortedSet(names []string) []string {
	if len(names) == 0 {
		return nil
	}
	set := slices.Clone(names)
	slices.Sort(set)
	return slices.Compact(set)
}

// Key is equal for equal constraints, and empty for none.
func (c *Constraint) Key() string {
	if c == nil {
		return ""
	}
	return c.key
}

// Pins returns the zone, pod and cluster that the task names. Any of them may be empty.
func (c *Constraint) Pins() fleet.Location {
	if c == nil {
		return fleet.Location{}
	}
	return c.pins
}

// Avoids reports whether the task stays out of a zone, pod or cluster.
func (c *Constraint) Avoids(l fleet.Level, name string) bool {
	return c != nil && slices.Contains(c.avoid[l], name)
}

// HasTag reports whether the task asks for a tag.
func (c *Constraint) HasTag(tag string) bool { return c != nil && slices.Contains(c.tags, tag) }

// Label returns the requirement on a label. The constraint must have one.
func (c *Constraint) Label(name string) api.Requirement {
	i := slices.IndexFunc(c.labels, func(l labelRule) bool { return l.name == name })
	return c.labels[i].Requirement
}

// LocationOnly reports whether the constraint treats all the hosts of a cluster alike.
func (c *Constraint) LocationOnly() bool {
	return c == nil || len(c.tags)+len(c.labels)+len(c.features) == 0
}

// Allows reports whether a host satisfies the constraint.
func (c *Constraint) Allows(spec *api.Host) bool {
	return c.Check(spec, func(activity.Code, string) bool { return false })
}

// Check passes refuse each rule that a host breaks, with the tag, feature or label in question.
// It stops and returns false as soon as refuse does.
func (c *Constraint) Check(spec *api.Host, refuse func(code activity.Code, subject string) bool) bool {
	if c == nil {
		return true
	}
	at := fleet.LocationOf(spec)
	for l := range fleet.Levels {
		if c.pins[l] != "" && c.pins[l] != at[l] && !refuse(WrongCode(l), "") {
			return false
		}
		if c.Avoids(l, at[l]) && !refuse(AvoidedCode(l), "") {
			return false
		}
	}
	for _, tag := range c.tags {
		if !slices.Contains(spec.Tags, tag) && !refuse(activity.MissingTag, tag) {
			return false
		}
	}
	for _, feature := range c.features {
		if !fleet.HasFeature(spec, feature) && !refuse(activity.MissingFeature, feature) {
			return false
		}
	}
	for _, label := range c.labels {
		value, present := spec.Labels[label.name]
		if !label.Matches(value, present) && !refuse(activity.LabelMismatch, label.name) {
			return false
		}
	}
	return true
}

// WrongCode is the refusal of a host that is outside a task's pin at a level.
func WrongCode(l fleet.Level) activity.Code {
	return [...]activity.Code{activity.WrongZone, activity.WrongPod, activity.WrongCluster}[l]
}

// AvoidedCode is the refusal of a host that is inside what a task avoids at a level.
func AvoidedCode(l fleet.Level) activity.Code {
	return [...]activity.Code{activity.ZoneAvoided, activity.PodAvoided, activity.ClusterAvoided}[l]
}
