package placement

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/placement/constraint"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/text/spelling"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// A name that no host has may be misspelt, or be that of a host that is yet to join. Where a task
// asks for the name, it waits, and its explanation suggests another. Where it asks to stay off the
// name, it would run in the very place that it meant, so a near miss is refused.

// names returns, in order, the names of one kind that the hosts have.
func (x *Index) names(kind constraint.Kind, name string) []string {
	var values []string
	for a := range x.byAttribute {
		if a.Kind == kind && a.Name == name {
			values = append(values, a.Value)
		}
	}
	return constraint.SortedSet(values)
}

func (x *Index) labelNames() []string {
	var names []string
	for a := range x.byAttribute {
		if a.Kind == constraint.Label {
			names = append(names, a.Name)
		}
	}
	return constraint.SortedSet(names)
}

func (x *Index) resourceNames() []string {
	names := map[string]bool{api.CPU: true, api.Memory: true, api.GPU: true}
	for _, h := range x.hosts {
		for _, other := range h.Capacity().Other {
			names[other.Name] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// suggestion returns a sentence about a cause that every host has, if that looks like a misspelling.
func (x *Index) suggestion(r refusal, d *Demand) string {
	switch r.code { //nolint:exhaustive // The other causes are not about a name.
	case activity.TooSmall:
		return suggest("has resource", r.subject, x.resourceNames())
	case activity.MissingTag:
		return suggest("has tag", r.subject, x.names(constraint.Tag, ""))
	case activity.WrongZone, activity.WrongPod, activity.WrongCluster:
		for l := range fleet.Levels {
			if constraint.WrongCode(l) == r.code {
				return suggest("is in "+l.String(), d.where.Pins()[l], x.names(constraint.Location, l.String()))
			}
		}
	case activity.LabelMismatch:
		values := x.names(constraint.Label, r.subject)
		if len(values) == 0 {
			return suggest("has label", r.subject, x.labelNames())
		}
		if wanted := d.where.Label(r.subject).In; len(wanted) > 0 {
			return suggest("has label "+r.subject+" with value", wanted[0], values)
		}
	}
	return ""
}

func suggest(what, typed string, names []string) string {
	const maxSuggested = 3
	nearest := spelling.Nearest(typed, names)
	if nearest == "" || slices.Contains(names, typed) {
		return ""
	}
	meant := []string{nearest}
	edits := spelling.Distance(typed, nearest)
	for _, name := range names {
		if len(meant) < maxSuggested && name != nearest && spelling.Distance(typed, name) == edits {
			meant = append(meant, name)
		}
	}
	return fmt.Sprintf("No host %s %s: did you mean %s?", what, typed, spelling.Alternatives(meant))
}

// maxUnknownNames bounds the names of one document that are compared with all of the pool's.
const maxUnknownNames = 8

// NameCheck finds the misspelt names among those that the tasks of one document stay off.
type NameCheck struct {
	index *Index
	// meant has the unknown names so far, each with the one that it is a misspelling of, or "".
	meant map[constraint.Attribute]string
}

// NewNameCheck returns a check against the hosts that the index has now.
func (x *Index) NewNameCheck() *NameCheck {
	return &NameCheck{index: x, meant: map[constraint.Attribute]string{}}
}

// Faults lists the names in a task that would not keep it off what they were meant to. Fields are the task's own.
func (c *NameCheck) Faults(t *api.Task) (faults api.Faults) {
	x := c.index
	// check takes a name that may be unknown. It is no fault if the name that it resembles is in the same list.
	check := func(field, what string, typed constraint.Attribute, list []string, known func() []string) {
		if meant := c.intended(typed, known); meant != "" && !slices.Contains(list, meant) {
			message := fmt.Sprintf("the pool has no %s %q, so this would not keep the task off %q: correct the name, or leave it out",
				what, typed.Value, meant)
			faults = append(faults, api.Fault{Field: field, Message: message})
		}
	}
	checkAttribute := func(field, what string, typed constraint.Attribute, list []string) {
		if x.byAttribute[typed] == nil {
			check(field, what, typed, list, func() []string { return x.names(typed.Kind, typed.Name) })
		}
	}
	if a := t.Avoid; a != nil {
		for _, id := range a.Hosts {
			if !x.hasHost(id) {
				check("avoid.hosts", "host", constraint.Attribute{Value: id}, a.Hosts, x.hostNames)
			}
		}
		for l, avoided := range [fleet.Levels][]string{a.Zones, a.Pods, a.Clusters} {
			level := fleet.Level(l).String()
			for _, name := range avoided {
				checkAttribute("avoid."+level+"s", level, constraint.Attribute{Kind: constraint.Location, Name: level, Value: name}, avoided)
			}
		}
	}
	if len(t.Require) == 0 {
		return faults
	}
	labels := slices.Sorted(maps.Keys(t.Require))
	for _, label := range labels {
		r := t.Require[label]
		if !r.Matches("", false) {
			continue // A host without the label fails this requirement, so a misspelt one makes the task wait.
		}
		field := "require." + label
		check(field, "label", constraint.Attribute{Kind: constraint.Label, Value: label}, labels, x.labelNames)
		for _, value := range r.Not {
			checkAttribute(field, "host with "+label, constraint.Attribute{Kind: constraint.Label, Name: label, Value: value}, r.Not)
		}
	}
	return faults
}

func (x *Index) hasHost(id string) bool {
	_, found := slices.BinarySearchFunc(x.Hosts(), id, func(h *fleet.Host, id string) int { return strings.Compare(h.ID(), id) })
	return found
}

func (x *Index) hostNames() []string {
	names := make([]string, len(x.hosts))
	for i, h := range x.Hosts() {
		names[i] = h.ID()
	}
	return names
}

// intended returns the known name that typed is a misspelling of, or "".
func (c *NameCheck) intended(typed constraint.Attribute, names func() []string) string {
	meant, seen := c.meant[typed]
	if seen || len(c.meant) == maxUnknownNames {
		return meant
	}
	if known := names(); !slices.Contains(known, typed.Value) {
		meant = nearMiss(typed.Value, known)
	}
	c.meant[typed] = meant
	return meant
}

// nearMiss returns the name that typed is almost certainly a misspelling of, or "". It is stricter than a
// suggestion: node7 is no misspelling of node8, nor rack-a of rack-b, since such names come in series.
func nearMiss(typed string, names []string) string {
	const minLetters = 4
	letters, serial := splitName(typed)
	short, _, _ := strings.Cut(typed, ".")
	for _, name := range names {
		if name == short || strings.HasPrefix(name, typed+".") {
			return name // One of them has a domain.
		}
		if max(len(name)-len(typed), len(typed)-len(name)) > 3 {
			continue
		}
		other, otherSerial := splitName(name)
		if otherSerial != serial {
			continue
		}
		if other == letters || max(len(other), len(letters)) >= minLetters && spelling.Distance(other, letters) == 1 {
			return name
		}
	}
	return ""
}

// serialPart matches what counts the names of a series: a number without its leading zeros
// and perhaps with a last letter, or a last letter alone.
var serialPart = regexp.MustCompile(`0*([0-9]+(?:[a-z]$)?)|[-_.]([a-z])$`)

var separators = strings.NewReplacer("-", "", "_", "", ".", "")

// splitName takes a name apart into its words and its place in a series. Case and separators do not count.
func splitName(name string) (letters, serial string) {
	name = strings.ToLower(name)
	end := 0
	for _, at := range serialPart.FindAllStringSubmatchIndex(name, -1) {
		letters += name[end:at[0]]
		serial += name[max(at[2], at[4]):at[1]] + " "
		end = at[1]
	}
	return separators.Replace(letters + name[end:]), serial
}
