package api

import (
	"cmp"
	"maps"
	"strings"
)

// Service is a set of partitions whose replicas are kept running, spread and balanced.
// A field left at zero takes its default.
type Service struct {
	// Name identifies the service in its pool. Submitting it again updates the service.
	//schema:name required
	Name string `json:"name"`
	// Partitions is how many partitions there are, by default one. They are numbered from 0.
	//schema:range=1..100000 default=1
	Partitions int `json:"partitions,omitempty"`
	// Roles lists each partition's replicas in order of priority. The first is the top
	// role, which is never held by more replicas at once than its count.
	Roles []Role `json:"roles,omitempty"`
	// Replicas is how many replicas each partition has, in place of roles where none leads.
	// Without either, there is one.
	//schema:range=1..1000 default=1
	Replicas int `json:"replicas,omitempty"`
	// Resources is the size of one replica. Nothing has a default, and gpu counts whole devices.
	Resources Resources `json:"resources,omitempty"`
	// PartitionResources replaces amounts of resources for single partitions, as in {3: {memory: 8Gi}}.
	PartitionResources map[int]Resources `json:"partition_resources,omitempty"`
	// Require is what each host's labels must be, as in {disk: nvme}.
	Require Selector `json:"require,omitempty"`
	// Tags are tags that each host must have.
	//schema:word
	Tags []string `json:"tags,omitempty"`
	// Spread is the fault domain that two replicas of a partition never share: a host,
	// a zone, a pod, a cluster, or label:NAME.
	//schema:default=host
	Spread Spread `json:"spread,omitempty"`
	// MaxPerHost is the most replicas of this service on one host. By default there is no limit.
	//schema:range=1..1000000000
	MaxPerHost int `json:"max_per_host,omitempty"`
	// Barred lists, by partition, the hosts that must not hold it, as in {3: [h1, h2]}.
	//schema:host one-or-more
	Barred map[int][]string `json:"barred,omitempty"`

	// Command is what agents keep running for each replica. Without one or an image, replicas
	// go to the Go programs that have joined the pool to serve this service.
	//schema:command
	Command []string `json:"command,omitempty"`
	// Env holds variables for the command and its hooks.
	//schema:env
	Env map[string]string `json:"env,omitempty"`
	// Image is a container image to run in, such as registry.example/tools/go:1.26.
	Image string `json:"image,omitempty"`
	// Entrypoint replaces the image's entrypoint and its default command. [""] stands for none.
	Entrypoint []string `json:"entrypoint,omitempty"`
	// Mounts are paths of the host to show in the container, each as PATH or PATH:TO, with :ro to make it read-only.
	Mounts []string `json:"mounts,omitempty"`
	// Inputs are put in each replica's directory before its command starts. Changed inputs are a new version.
	//schema:short-for-text
	Inputs []Input `json:"inputs,omitempty"`
	// Ready is a command that exits 0 while the replica can do its work. Without
	// one, a replica is ready once it has run for a moment.
	//schema:command
	Ready []string `json:"ready,omitempty"`
	// OnRoleChange is a command that exits 0 once the replica has taken a new role.
	// Without one, the replica is restarted in the new role.
	//schema:command
	OnRoleChange []string `json:"on_role_change,omitempty"`
	// Delay is how long a lost host keeps its replicas, in case it returns.
	Delay Duration `json:"delay,omitempty"`
	// MinLive ends the delay early, as far as needed for each partition to have this
	// many replicas on hosts that are not lost.
	//schema:range=0..1000
	MinLive int `json:"min_live,omitempty"`
	// OnTotalLoss is what a partition does when every copy of its data is out of reach.
	// The default is wait with roles and two or more replicas, and otherwise replace.
	OnTotalLoss TotalLossPolicy `json:"on_total_loss,omitempty"`
	// Rollout is how many replicas take a changed command at a time, by default 2.
	//schema:range=1..1000000000 default=2
	Rollout int `json:"rollout,omitempty"`
}

func (Service) fieldOptions() optionsByName {
	return optionsByName{
		"partitions": {
			ifZero: `a service needs a partition: use 1 or more, or stop it with "billet delete"`,
			equal:  compares(func(a, b int) bool { return max(1, a) == max(1, b) }),
		},
		"roles": {maxItems: maxRoles, item: Role{Count: 1}},
		"replicas": {
			ifZero: `a service needs a replica: use 1 or more, or stop it with "billet delete"`,
			equal:  comparedByCaller,
		},
		// These two have no size, because no order carries either of them whole.
		"partition_resources": {read: byPartition("a map such as {3: {memory: 8Gi}}", (*decoder).resources), equal: comparedByCaller},
		"barred":              {read: byPartition("a map such as {3: [h1, h2]}", (*decoder).oneOrMore), equal: comparedByCaller},

		"spread":         {read: reads(readSpread), equal: withDefault(SpreadHost), size: stringSize},
		"max_per_host":   {ifZero: "0 is ambiguous: omit max_per_host for no limit"},
		"command":        commandOptions(),
		"entrypoint":     commandOptions(),
		"env":            envOptions(),
		"image":          {size: optionalTextSize},
		"inputs":         inputsOptions(),
		"ready":          commandOptions(),
		"on_role_change": commandOptions(),
		"rollout":        {ifZero: "0 would never update a replica: use 1 or more", equal: withDefault(DefaultRollout)},
	}
}

// Role is a part that some replicas of each partition play.
type Role struct {
	// Name identifies the role in its service.
	//schema:name required
	Name string `json:"name"`
	// Count is how many replicas of each partition have the role. It may be zero,
	// except in the top role. A file that leaves it out means one.
	//schema:range=0..1000 default=1
	Count int `json:"count"`
}

func (Role) fieldOptions() optionsByName { return optionsByName{"count": {size: numberSize}} }

const (
	// PlainRole is the role of each replica of a service without Roles.
	PlainRole = "replica"
	// StandbyRole is for a replica that must not lead, where the top role is the only one.
	StandbyRole = "standby"
	// DefaultRollout is the default of Service.Rollout.
	DefaultRollout = 2
)

// TotalLossPolicy is a value of Service.OnTotalLoss.
type TotalLossPolicy string

const (
	// WaitForCopy lets only a replica with the partition's latest data lead, and keeps the last such replica.
	WaitForCopy TotalLossPolicy = "wait"
	// ReplaceCopies makes new replicas, which start without the data.
	ReplaceCopies TotalLossPolicy = "replace"
)

// TotalLossPolicy returns OnTotalLoss, or its default: a service with roles and
// two or more replicas waits.
func (s *Service) TotalLossPolicy() TotalLossPolicy {
	switch {
	case s.OnTotalLoss != "":
		return s.OnTotalLoss
	case len(s.Roles) > 0 && s.ReplicaCount() >= 2:
		return WaitForCopy
	}
	return ReplaceCopies
}

// PartitionCount returns Partitions, or its default.
func (s *Service) PartitionCount() int { return max(1, s.Partitions) }

// AllRoles returns Roles, or the one role that Replicas stands for.
func (s *Service) AllRoles() []Role {
	if len(s.Roles) > 0 {
		return s.Roles
	}
	return []Role{{Name: PlainRole, Count: cmp.Or(s.Replicas, 1)}}
}

// ReplicaCount returns how many replicas each partition has.
func (s *Service) ReplicaCount() int {
	n := 0
	for _, role := range s.AllRoles() {
		n += role.Count
	}
	return n
}

// Request returns what one replica of a partition asks for. It must not be changed.
func (s *Service) Request(partition int) Resources {
	own := s.PartitionResources[partition]
	if len(own) == 0 {
		return s.Resources
	}
	request := Resources{}
	maps.Copy(request, s.Resources)
	maps.Copy(request, own)
	return request
}

// Equal reports whether s and t mean the same service. A default equals its
// explicit value, except in OnTotalLoss, whose default changes as the service is
// scaled. Order matters only in roles and commands.
func (s Service) Equal(t Service) bool {
	return serviceFields.equal(valueAt(&s), valueAt(&t)) &&
		s.ReplicaCount() == t.ReplicaCount() &&
		s.partitionsHoldIn(&t) && t.partitionsHoldIn(&s)
}

// partitionsHoldIn reports whether what s says of single partitions is true of t too.
func (s *Service) partitionsHoldIn(t *Service) bool {
	for p := range s.PartitionResources {
		if !sameAmounts(s.Request(p), t.Request(p)) {
			return false
		}
	}
	for p, hosts := range s.Barred {
		if !sameSet(hosts, t.Barred[p]) {
			return false
		}
	}
	return true
}

// Spread names a fault domain: one of the constants, or "label:" and the name of
// a host label. Empty means SpreadHost.
type Spread string

// The fault domains that every host has.
const (
	SpreadHost    Spread = "host"
	SpreadZone    Spread = "zone"
	SpreadPod     Spread = "pod"
	SpreadCluster Spread = "cluster"
)

const spreadLabel = "label:"

// Domain returns the fault domain that a host is in. Hosts that name none share
// one. A pod is within its zone and a cluster within its pod, so their names need
// only be unique there.
func (s Spread) Domain(h *Host) string {
	zone, pod, cluster := h.Place()
	switch s {
	case SpreadZone:
		return zone
	case SpreadPod:
		return zone + " " + pod
	case SpreadCluster:
		return zone + " " + pod + " " + cluster
	default:
		if label, ok := strings.CutPrefix(string(s), spreadLabel); ok {
			return h.Labels[label]
		}
		return h.ID
	}
}

// Replica is one replica's place.
type Replica struct {
	// Service is the replica's service.
	//schema:name required
	Service string `json:"service"`
	// Partition is the replica's partition.
	//schema:range=0..99999
	Partition int `json:"partition"`
	// Role is the replica's role, which is "replica" in a service without roles.
	//schema:name required
	Role string `json:"role"`
	// Host is where the replica is. In a plan, a host that the document lacks counts as lost.
	//schema:host required
	Host string `json:"host"`
}

// Move is one step of a rebalance. Without From it adds a replica, and without To
// it drops one. Where they are equal, only the role changes. Otherwise the new
// replica is made before the old is dropped.
type Move struct {
	Service   string `json:"service"`
	Partition int    `json:"partition"`
	// Role is the replica's role once the step is done.
	Role   string `json:"role"`
	From   string `json:"from,omitempty"`
	To     string `json:"to,omitempty"`
	Reason string `json:"reason"`
}

// Balance measures a placement. Loads are fractions of a host's capacity, in its
// fullest dimension, over the hosts that may hold replicas.
type Balance struct {
	// Peak is the fullest host's load, and Floor a bound that no complete placement gets under.
	Peak     float64 `json:"peak"`
	PeakHost string  `json:"peak_host,omitempty"`
	Floor    float64 `json:"floor"`
	// TopPeak and TopFloor count only the replicas in top roles.
	TopPeak  float64 `json:"top_peak"`
	TopFloor float64 `json:"top_floor"`
	// Deviation is the standard deviation of the hosts' loads.
	Deviation float64 `json:"deviation"`
	// Missing counts the replicas that have no valid place.
	Missing int `json:"missing"`
}
