package fleet

import (
	"strings"

	"github.com/billet-sched/billet/pkg/api"
)

// Level is a step of the topology, from the widest to the narrowest.
type Level int

// The levels, and their number.
const (
	Zone Level = iota
	Pod
	Cluster
	Levels
)

func (l Level) String() string { return [Levels]string{"zone", "pod", "cluster"}[l] }

// Location names a cluster or, with its last names empty, a pod or a zone.
type Location [Levels]string

// LocationOf returns a host's zone, pod and cluster.
func LocationOf(spec *api.Host) (at Location) {
	at[Zone], at[Pod], at[Cluster] = spec.Place()
	return at
}

// Path joins the names down to a level, as in "eu/p1".
func (l Location) Path(level Level) string { return strings.Join(l[:level+1], "/") }

// Matches treats l as a pattern, in which an empty name matches any, and compares it with at down to a level.
func (l Location) Matches(at Location, down Level) bool {
	for level := range down + 1 {
		if l[level] != "" && l[level] != at[level] {
			return false
		}
	}
	return true
}
