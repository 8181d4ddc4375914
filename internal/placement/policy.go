package placement

import (
	"cmp"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// level is a step of the topology.
type level int

const (
	zoneLevel level = iota
	podLevel
	clusterLevel
	levels
)

// place names a cluster, or with its last names empty a pod or a zone.
type place [levels]string

func placeOf(spec *api.Host) (p place) {
	p[zoneLevel], p[podLevel], p[clusterLevel] = spec.Place()
	return p
}

var (
	levelNames    = [levels]string{"zone", "pod", "cluster"}
	wrongCodes    = [levels]activity.Code{activity.WrongZone, activity.WrongPod, activity.WrongCluster}
	unknownCodes  = [levels]activity.Code{activity.UnknownZone, activity.UnknownPod, activity.UnknownCluster}
	avoidedCodes  = [levels]activity.Code{activity.ZoneAvoided, activity.PodAvoided, activity.ClusterAvoided}
	disabledCodes = [levels]activity.Code{activity.ZoneDisabled, activity.PodDisabled, activity.ClusterDisabled}
)

func (p place) path(l level) string { return strings.Join(p[:l+1], "/") }

// policy is what the settings come to for one cluster.
type policy struct {
	thresholds, overcommit api.Ratios
	// disabled says which of the cluster, its pod and its zone are.
	disabled [levels]bool
}

// Configure replaces the settings. Demands made before must be made again.
func (x *Index) Configure(settings api.Settings) {
	x.settings, x.topology = settings.WithDefaults(), nil
	clear(x.policies)
	for _, h := range x.Hosts() {
		x.entries[h].spec = nil
		x.Update(h)
	}
}

// policyOf lets a narrower group override a wider one, and a later an earlier.
func (x *Index) policyOf(at place) policy {
	p, known := x.policies[at]
	if known {
		return p
	}
	p = policy{thresholds: x.settings.Topology.Thresholds, overcommit: x.settings.Overcommit}
	for l := range levels {
		for _, g := range x.settings.Groups {
			names := place{g.Zone, g.Pod, g.Cluster}
			if names[l] == "" || slices.ContainsFunc(names[l+1:], func(name string) bool { return name != "" }) || !names.admits(at, l) {
				continue
			}
			p.disabled[l] = p.disabled[l] || g.Disabled
			p.thresholds, p.overcommit = override(p.thresholds, g.Thresholds), override(p.overcommit, g.Overcommit)
		}
	}
	x.policies[at] = p
	return p
}

func override(r api.Ratios, with *api.Ratios) api.Ratios {
	if with == nil {
		return r
	}
	return api.Ratios{CPU: cmp.Or(with.CPU, r.CPU), Memory: cmp.Or(with.Memory, r.Memory)}
}

// admits reports whether at has every name that p gives, down to a level.
func (p place) admits(at place, down level) bool {
	for l := range down + 1 {
		if p[l] != "" && p[l] != at[l] {
			return false
		}
	}
	return true
}

func (p policy) apply(h *fleet.Host) {
	h.Overcommit(p.overcommit)
	if h.Off = ""; slices.Contains(p.disabled[:], true) {
		h.Off = disabledCodes[slices.Index(p.disabled[:], true)]
	}
}

// scarceIn returns a bit for each scarce name that is among the tags or the resources.
func (x *Index) scarceIn(tags []string, amounts fleet.Amounts) (mask uint) {
	for i, name := range *x.settings.Topology.ScarceTags {
		if slices.Contains(tags, name) || amounts.Of(name) > 0 || strings.EqualFold(name, api.GPU) && amounts.GPU > 0 {
			mask |= 1 << i
		}
	}
	return mask
}
