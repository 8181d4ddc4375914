package placement

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/text/spelling"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// A name that no host has may be misspelt, or be that of a host that is yet to join. Where a task
// asks for the name, it waits, and its explanation suggests another. Where it asks to stay off the
// name, it would run in the very place that it meant, so a near miss is refused.

// names returns, in order, the names of one kind that the hosts have.
func (x *Index) names(kind featureKind, name string) []string {
	var values []string
	for f := range x.having {
		if f.kind == kind && f.name == name {
			values = append(values, f.value)
		}
	}
	return sortedSet(values)
}

func (x *Index) labelNames() []string {
	var names []string
	for f := range x.having {
		if f.kind == labelFeature {
			names = append(names, f.name)
		}
	}
	return sortedSet(names)
}

func (x *Index) resourceNames() []string {
	names := map[string]bool{api.CPU: true, api.Memory: true, api.GPU: true}
	for _, h := range x.sorted {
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
		return suggest("has tag", r.subject, x.names(tagFeature, ""))
	case activity.WrongZone, activity.WrongPod, activity.WrongCluster:
		l := slices.Index(wrongCodes[:], r.code)
		return suggest("is in "+levelNames[l], d.where.pins[l], x.names(placeFeature, levelNames[l]))
	case activity.LabelMismatch:
		values := x.names(labelFeature, r.subject)
		if len(values) == 0 {
			return suggest("has label", r.subject, x.labelNames())
		}
		i := slices.IndexFunc(d.where.labels, func(l labelTest) bool { return l.name == r.subject })
		if wanted := d.where.labels[i].In; len(wanted) > 0 {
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
	meant, slips := []string{nearest}, spelling.Distance(typed, nearest)
	for _, name := range names {
		if len(meant) < maxSuggested && name != nearest && spelling.Distance(typed, name) == slips {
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
	// meant has the unknown names so far, each with the one that it is a slip for, or "".
	meant map[feature]string
}

// NewNameCheck returns a check against the hosts that the index has now.
func (x *Index) NewNameCheck() *NameCheck { return &NameCheck{x, map[feature]string{}} }

// Faults lists the names in a task that would not keep it off what they were meant to. Fields are the task's own.
func (c *NameCheck) Faults(t *api.Task) (faults api.Faults) {
	x := c.index
	check := func(field, what string, typed feature, all []string, known bool, names func() []string) {
		if known {
			return
		}
		if meant := c.slipFor(typed, names); meant != "" && !slices.Contains(all, meant) {
			faults = append(faults, api.Fault{Field: field, Message: fmt.Sprintf(
				"the pool has no %s %q, so this would not keep the task off %q: correct the name, or leave it out", what, typed.value, meant)})
		}
	}
	if a := t.Avoid; a != nil {
		for _, id := range a.Hosts {
			_, known := slices.BinarySearchFunc(x.Hosts(), id, func(h *fleet.Host, id string) int { return strings.Compare(h.ID(), id) })
			check("avoid.hosts", "host", feature{value: id}, a.Hosts, known, x.hostNames)
		}
		for l, avoided := range [levels][]string{a.Zones, a.Pods, a.Clusters} {
			for _, name := range avoided {
				f := feature{placeFeature, levelNames[l], name}
				check("avoid."+f.name+"s", f.name, f, avoided, x.having[f] != nil, func() []string { return x.names(f.kind, f.name) })
			}
		}
	}
	if len(t.Require) == 0 {
		return faults
	}
	labels := slices.Sorted(maps.Keys(t.Require))
	for _, label := range labels {
		// One that a host without the label fails makes the task wait instead.
		r := t.Require[label]
		if !r.Matches("", false) {
			continue
		}
		check("require."+label, "label", feature{labelFeature, "", label}, labels, false, x.labelNames)
		for _, value := range r.Not {
			f := feature{labelFeature, label, value}
			check("require."+label, "host with "+label, f, r.Not, x.having[f] != nil, func() []string { return x.names(f.kind, f.name) })
		}
	}
	return faults
}

func (x *Index) hostNames() []string {
	names := make([]string, len(x.sorted))
	for i, h := range x.Hosts() {
		names[i] = h.ID()
	}
	return names
}

func (c *NameCheck) slipFor(typed feature, names func() []string) string {
	meant, seen := c.meant[typed]
	if seen || len(c.meant) == maxUnknownNames {
		return meant
	}
	if known := names(); !slices.Contains(known, typed.value) {
		meant = nearMiss(typed.value, known)
	}
	c.meant[typed] = meant
	return meant
}

// nearMiss returns the name that typed is almost certainly a slip for, or "". It is stricter than a
// suggestion: node7 is no slip for node8, nor rack-a for rack-b, since such names come in series.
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
		l, s := splitName(name)
		if s == serial && (l == letters || max(len(l), len(letters)) >= minLetters && spelling.Distance(l, letters) == 1) {
			return name
		}
	}
	return ""
}

// serialPart matches what counts the names of a series: a number without its leading zeros and perhaps with a last letter, or a last letter alone.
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
