package topology

import (
	"fmt"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Reason is how a planner came to a host's cluster. It is stored in the ledger.
type Reason struct {
	Name string `json:"name"`
	// Load is the share of resource By that was in use.
	By    string        `json:"by"`
	Load  float64       `json:"load"`
	Order api.HostOrder `json:"order"`
	// Passed lists the first clusters that came ahead of it, without their details.
	Passed []activity.Exclusion `json:"passed,omitempty"`
}

// Excluded is Passed with the details in words.
func (r *Reason) Excluded() (list []activity.Exclusion) {
	for _, e := range r.Passed {
		e.Detail = exclusionPhrases[e.Code]
		list = append(list, e)
	}
	return list
}

// Text gives the reason in words. The arguments are those of the Choice.
func (r *Reason) Text(code activity.Code, ownTasks int) string {
	text := fmt.Sprintf("cluster %s came first of those that could take it, with %.0f%% of its %s in use", r.Name, 100*r.Load, r.By)
	switch code { //nolint:exhaustive // Load says it all for the rest.
	case activity.Dispersed:
		text += fmt.Sprintf(" and %d of the owner's active tasks", ownTasks)
	case activity.Concentrated:
		text += fmt.Sprintf(" and %d of the owner's tasks in its pod", ownTasks)
	}
	text += ", and there " + orderPhrases[r.Order]
	for _, e := range r.Excluded() {
		text += fmt.Sprintf("; %s was passed over, as %s", e.Name, e.Detail)
	}
	return text
}

// maxExclusions is how many zones, pods and clusters a diagnosis names.
const maxExclusions = 20

// Exclusions lists what the planner rules out on its way, in its order. Only candidates are listed:
// nothing outside the task's pins, and a cluster for its threshold only if it has a host with room.
func (t *Tree) Exclusions(r *Request) (list []activity.Exclusion) {
	s := t.newScan(r)
	if e, found := s.impossiblePin(); found {
		return []activity.Exclusion{e}
	}
	// entered means that the scan got past some cluster's zone and pod.
	var entered, anyFits bool
	for c := range s.clusters() {
		if len(list) == maxExclusions {
			return list
		}
		e, excluded := s.exclusionOf(c)
		if !excluded || e.Level == fleet.Cluster.String() {
			entered = true
		}
		if !excluded {
			anyFits = true
		} else if !slices.Contains(list, e) {
			list = append(list, e)
		}
	}
	if r.Where.Pins()[fleet.Pod] != "" && entered && !anyFits {
		list = append(list, exclusion(fleet.Pod, s.pinned(fleet.Pod)[0].path, activity.NoCluster))
	}
	return list
}

// impossiblePin finds a pin that the task itself avoids, or that names nothing.
func (s *scan) impossiblePin() (activity.Exclusion, bool) {
	pins := s.Where.Pins()
	if zone := pins[fleet.Zone]; s.Where.Avoids(fleet.Zone, zone) {
		return exclusion(fleet.Zone, zone, activity.ZoneAvoided), true
	}
	unknownCodes := [...]activity.Code{activity.UnknownZone, activity.UnknownPod, activity.UnknownCluster}
	for l := range fleet.Levels {
		if pins[l] != "" && len(s.pinned(l)) == 0 {
			return exclusion(l, pins[l], unknownCodes[l]), true
		}
	}
	return activity.Exclusion{}, false
}

// exclusionOf says what rules out a cluster, if anything does. That may be its pod or its zone.
func (s *scan) exclusionOf(c *Group) (activity.Exclusion, bool) {
	if code, l := s.keptOutOf(c); code != "" {
		return exclusion(l, c.location.Path(l), code), true
	}
	if m, _ := s.bestHostIn(c); m == nil {
		return exclusion(fleet.Cluster, c.path, activity.NoRoom), true
	}
	if !s.overThreshold(c) {
		return activity.Exclusion{}, false
	}
	code, resource := c.thresholdCause(CPUMemoryOf(s.Need))
	e := exclusion(fleet.Cluster, c.path, code)
	e.Detail = c.ThresholdDetail(s.Need, resource)
	return e, true
}

func exclusion(l fleet.Level, name string, code activity.Code) activity.Exclusion {
	return activity.Exclusion{Level: l.String(), Name: name, Code: code, Detail: exclusionPhrases[code]}
}

// exclusionPhrases say why a zone, pod or cluster is passed over.
var exclusionPhrases = map[activity.Code]string{
	activity.ZoneAvoided:     "the task avoids the zone",
	activity.PodAvoided:      "the task avoids the pod",
	activity.ClusterAvoided:  "the task avoids the cluster",
	activity.ZoneDisabled:    "the zone is disabled",
	activity.PodDisabled:     "the pod is disabled",
	activity.ClusterDisabled: "the cluster is disabled",
	activity.OverThreshold:   "it would pass its threshold",
	activity.BeyondThreshold: "the task alone would take it past its threshold",
	activity.NoRoom:          "none of its hosts can take the task",
	activity.ScarceHosts:     "its scarce hosts are kept for tasks that need them",
	activity.NoCluster:       "none of its clusters can take the task",
	activity.UnknownZone:     "no host is in it",
	activity.UnknownPod:      "no host is in it",
	activity.UnknownCluster:  "no host is in it",
}

var orderPhrases = map[api.HostOrder]string{
	api.InTurn:    "it was the host's turn",
	api.ByID:      "the host came first by id",
	api.MostFree:  "the host had the most free",
	api.FewestOwn: "the host had the fewest of the owner's tasks",
}
