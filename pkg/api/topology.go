package api

import "cmp"

// DefaultGroup is the zone, pod and cluster of a host that names none.
const DefaultGroup = "default"

// Place returns the host's zone, pod and cluster. A pod's name need only be unique
// in its zone, and a cluster's in its pod.
func (h *Host) Place() (zone, pod, cluster string) {
	return cmp.Or(h.Zone, DefaultGroup), cmp.Or(h.Pod, DefaultGroup), cmp.Or(h.Cluster, DefaultGroup)
}

// Avoid names what a task must stay out of. An entry covers everything beneath it.
type Avoid struct {
	// Zones are zones to stay out of.
	//schema:group
	Zones []string `json:"zones,omitempty"`
	// Pods are pods to stay out of.
	//schema:group
	Pods []string `json:"pods,omitempty"`
	// Clusters are clusters to stay out of.
	//schema:group
	Clusters []string `json:"clusters,omitempty"`
	// Hosts are hosts to stay off.
	//schema:host
	Hosts []string `json:"hosts,omitempty"`
}

// Ratios has a factor for each resource that load is measured in. Zero inherits.
type Ratios struct {
	// CPU is the factor for cpu.
	CPU float64 `json:"cpu,omitempty"`
	// Memory is the factor for memory.
	Memory float64 `json:"memory,omitempty"`
}

func (r Ratios) or(inherited Ratios) Ratios {
	return Ratios{cmp.Or(r.CPU, inherited.CPU), cmp.Or(r.Memory, inherited.Memory)}
}

// Topology tunes the planners that go by zones, pods and clusters.
type Topology struct {
	// OrderBy is the resource whose load orders zones, pods and clusters: cpu, the default, or memory.
	//schema:enum=cpu,memory
	OrderBy string `json:"order_by,omitempty"`
	// PodsFirst orders a zone's pods, and then each pod's clusters, rather than all its clusters at once.
	PodsFirst bool `json:"pods_first,omitempty"`
	// HostOrder is how to choose within a cluster, by default in-turn.
	HostOrder HostOrder `json:"host_order,omitempty"`
	// Thresholds are the loads, from above 0 to 1, that a task may bring a cluster up
	// to. The default is 0.85.
	//schema:range=0.000001..1
	Thresholds Ratios `json:"thresholds"`
	// RetriesSkipThresholds exempts a task that has started before from the thresholds.
	RetriesSkipThresholds bool `json:"retries_skip_thresholds,omitempty"`
	// Dispersion is the weight for user-dispersing: from 0, for load alone, to 1, the
	// default, for the owner's share of tasks alone.
	//schema:range=0..1
	Dispersion *float64 `json:"dispersion,omitempty"`
	// ScarceTags names the tags and resources whose hosts are kept for the tasks that
	// ask for them. The default is just GPU, and an empty list means none.
	//schema:word
	ScarceTags *[]string `json:"scarce_tags,omitempty"`
}

func (Topology) fieldOptions() optionsByName {
	return optionsByName{
		"order_by":    {read: readChoice},
		"thresholds":  thresholdsOptions(),
		"dispersion":  {read: reads(readFactor)},
		"scarce_tags": {read: reads(readScarceTags)},
	}
}

// DefaultThreshold is the default of Topology.Thresholds.
const DefaultThreshold = 0.85

// maxScarceTags bounds Topology.ScarceTags.
const maxScarceTags = 16

// HostOrder names a way to choose among the hosts of one cluster.
type HostOrder string

// The orders. Each breaks ties by id.
const (
	// InTurn takes the host that has gone longest without a new task.
	InTurn HostOrder = "in-turn"
	ByID   HostOrder = "by-id"
	// MostFree takes the host with the largest free share of Topology.OrderBy.
	MostFree HostOrder = "most-free"
	// FewestOwn takes the host with the fewest of the owner's tasks.
	FewestOwn HostOrder = "fewest-own"
)

// Group holds settings for the zones, pods or clusters that match every name that
// it gives. They apply at the narrowest of the levels that it names.
type Group struct {
	// Zone is the zone to match.
	//schema:group
	Zone string `json:"zone,omitempty"`
	// Pod is the pod to match.
	//schema:group
	Pod string `json:"pod,omitempty"`
	// Cluster is the cluster to match.
	//schema:group
	Cluster string `json:"cluster,omitempty"`
	// Disabled keeps out new work, except for administrators' tasks.
	Disabled bool `json:"disabled,omitempty"`
	// Thresholds are the loads, such as 0.85, that a task may bring a cluster up to.
	//schema:range=0.000001..1
	Thresholds *Ratios `json:"thresholds,omitempty"`
	// Overcommit multiplies each host's capacity. 1 is no overcommit.
	//schema:range=0.01..100
	Overcommit *Ratios `json:"overcommit,omitempty"`
}

func (Group) fieldOptions() optionsByName {
	return optionsByName{"thresholds": thresholdsOptions(), "overcommit": overcommitOptions()}
}

// Matches reports whether the group covers a host.
func (g Group) Matches(h *Host) bool {
	zone, pod, cluster := h.Place()
	return cmp.Or(g.Zone, zone) == zone && cmp.Or(g.Pod, pod) == pod && cmp.Or(g.Cluster, cluster) == cluster
}
