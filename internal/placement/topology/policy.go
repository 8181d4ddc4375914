package topology

import (
	"cmp"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Policy is what a pool's settings come to for one cluster.
type Policy struct {
	thresholds, overcommit api.Ratios
	// disabled says which of the cluster, its pod and its zone are.
	disabled [fleet.Levels]bool
}

// Apply sets a host's overcommit, and whether it is in something disabled.
func (p Policy) Apply(h *fleet.Host) {
	h.Overcommit(p.overcommit)
	h.DisabledBy = ""
	if l := slices.Index(p.disabled[:], true); l >= 0 {
		h.DisabledBy = disabledCode(fleet.Level(l))
	}
}

func disabledCode(l fleet.Level) activity.Code {
	return [...]activity.Code{activity.ZoneDisabled, activity.PodDisabled, activity.ClusterDisabled}[l]
}

// Policies works out each cluster's policy once.
type Policies struct {
	settings  api.Settings
	byCluster map[fleet.Location]Policy
}

// NewPolicies takes settings that have their defaults filled in.
func NewPolicies(settings api.Settings) *Policies {
	return &Policies{settings: settings, byCluster: map[fleet.Location]Policy{}}
}

// Of returns a cluster's policy. A narrower group in the settings overrides a wider one, and a later an earlier.
func (ps *Policies) Of(cluster fleet.Location) Policy {
	if p, known := ps.byCluster[cluster]; known {
		return p
	}
	p := Policy{thresholds: ps.settings.Topology.Thresholds, overcommit: ps.settings.Overcommit}
	for l := range fleet.Levels {
		for _, g := range ps.settings.Groups {
			pattern := fleet.Location{g.Zone, g.Pod, g.Cluster}
			if narrowestLevel(pattern) != l || !pattern.Matches(cluster, l) {
				continue
			}
			p.disabled[l] = p.disabled[l] || g.Disabled
			p.thresholds = override(p.thresholds, g.Thresholds)
			p.overcommit = override(p.overcommit, g.Overcommit)
		}
	}
	ps.byCluster[cluster] = p
	return p
}

// narrowestLevel returns the last level that has a name, or -1.
func narrowestLevel(pattern fleet.Location) fleet.Level {
	l := fleet.Cluster
	for l >= 0 && pattern[l] == "" {
		l--
	}
	return l
}

func override(r api.Ratios, with *api.Ratios) api.Ratios {
	if with == nil {
		return r
	}
	return api.Ratios{CPU: cmp.Or(with.CPU, r.CPU), Memory: cmp.Or(with.Memory, r.Memory)}
}
