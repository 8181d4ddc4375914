package api

import (
	"cmp"
	"maps"
	"slices"
)

// Request returns a copy of what the task asks for, with one core where it
// names no cpu. An explicit zero stays zero.
func (t Task) Request() Resources {
	request := Resources{CPU: Core}
	maps.Copy(request, t.Resources)
	return request
}

// Equal reports whether t and u mean the same task. A default equals its
// explicit value, and only the command's order matters among the lists.
func (t Task) Equal(u Task) bool {
	return t.ID == u.ID && t.Context == u.Context &&
		t.Zone == u.Zone && t.Pod == u.Pod && t.Cluster == u.Cluster &&
		t.Priority == u.Priority && t.Retries == u.Retries && t.Timeout == u.Timeout &&
		sameWait(t.RetryDelay, u.RetryDelay) && sameWait(t.LostAfter, u.LostAfter) &&
		t.AfterFailure == u.AfterFailure && t.Count == u.Count && t.Gang == u.Gang && t.Preemptible == u.Preemptible &&
		cmp.Or(t.Exclusivity, Shared) == cmp.Or(u.Exclusivity, Shared) &&
		t.Planner == u.Planner && cmp.Or(t.Avoid, new(Avoid)).equal(cmp.Or(u.Avoid, new(Avoid))) &&
		cmp.Or(t.Queue, DefaultQueue) == cmp.Or(u.Queue, DefaultQueue) &&
		slices.Equal(t.Command, u.Command) && maps.Equal(t.Env, u.Env) &&
		sameSet(t.Tags, u.Tags) && sameSet(t.After, u.After) &&
		maps.EqualFunc(t.Require, u.Require, Requirement.equal) &&
		maps.Equal(withoutZeros(t.Request()), withoutZeros(u.Request()))
}

func sameWait(a, b *Duration) bool { return a == b || a != nil && b != nil && *a == *b }

func (a *Avoid) equal(b *Avoid) bool {
	return sameSet(a.Zones, b.Zones) && sameSet(a.Pods, b.Pods) && sameSet(a.Clusters, b.Clusters) && sameSet(a.Hosts, b.Hosts)
}

func withoutZeros(r Resources) Resources {
	maps.DeleteFunc(r, func(_ string, q Quantity) bool { return q == 0 })
	return r
}

func sameSet(a, b []string) bool {
	return slices.Equal(a, b) || slices.Equal(sortedSet(a), sortedSet(b))
}

func sortedSet(values []string) []string {
	set := slices.Clone(values)
	slices.Sort(set)
	return slices.Compact(set)
}
