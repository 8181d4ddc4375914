package api

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Service is a set of partitions whose replicas are kept running, spread and balanced.
type Service struct {
	// Name identifies the service in its pool. Submitting it again updates the service.
	Name string `json:"name"`
	// Partitions are numbered from 0. Zero means one.
	Partitions int `json:"partitions,omitempty"`
	// Roles lists each partition's replicas in order of priority. The first is the
	// top role, which no more replicas ever hold at once than its count.
	Roles []Role `json:"roles,omitempty"`
	// Replicas stands in for Roles where no replica leads. Without either, there is one.
	Replicas int `json:"replicas,omitempty"`
	// Resources is the size of one replica. Nothing has a default, and gpu counts whole devices.
	Resources Resources `json:"resources,omitempty"`
	// PartitionResources overrides the amounts that it names, for some partitions.
	PartitionResources map[int]Resources `json:"partition_resources,omitempty"`
	Require            Selector          `json:"require,omitempty"`
	Tags               []string          `json:"tags,omitempty"`
	// Spread is the fault domain that two replicas of a partition never share.
	Spread Spread `json:"spread,omitempty"`
	// MaxPerHost limits this service's replicas on one host. Zero means no limit.
	MaxPerHost int `json:"max_per_host,omitempty"`
	// Barred lists, by partition, the hosts that must not hold it.
	Barred map[int][]string `json:"barred,omitempty"`

	// Command is what agents keep running for each replica. Without one, replicas
	// go to the Go programs that have joined the pool to serve this service.
	Command []string          `json:"command,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	// Ready is a command that exits 0 while the replica can do its work. Without
	// one, a replica is ready once it has run for a moment.
	Ready []string `json:"ready,omitempty"`
	// OnRoleChange is a command that exits 0 once the replica has taken a new role.
	// Without one, the replica is restarted in the new role.
	OnRoleChange []string `json:"on_role_change,omitempty"`
	// Delay is how long a lost host keeps its replicas, in case it returns.
	Delay Duration `json:"delay,omitempty"`
	// MinLive ends the delay early, as far as needed for each partition to have this
	// many replicas on hosts that are not lost.
	MinLive int `json:"min_live,omitempty"`
	// OnTotalLoss is what a partition does when every copy of its data is out of
	// reach. Empty means the default that TotalLossPolicy gives.
	OnTotalLoss TotalLossPolicy `json:"on_total_loss,omitempty"`
	// Rollout is how many replicas take a changed command at a time. Zero means DefaultRollout.
	Rollout int `json:"rollout,omitempty"`
}

// Role is a part that some replicas of each partition play. Count may be zero,
// except in the top role. A file that leaves it out means one.
type Role struct {
	Name  string `json:"name"`
	Count int    `json:"count"`
}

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
	return s.Name == t.Name && s.PartitionCount() == t.PartitionCount() &&
		slices.Equal(s.Roles, t.Roles) && s.ReplicaCount() == t.ReplicaCount() &&
		s.MaxPerHost == t.MaxPerHost && s.Delay == t.Delay && s.MinLive == t.MinLive &&
		s.OnTotalLoss == t.OnTotalLoss &&
		cmp.Or(s.Spread, SpreadHost) == cmp.Or(t.Spread, SpreadHost) &&
		cmp.Or(s.Rollout, DefaultRollout) == cmp.Or(t.Rollout, DefaultRollout) &&
		slices.Equal(s.Command, t.Command) && maps.Equal(s.Env, t.Env) &&
		slices.Equal(s.Ready, t.Ready) && slices.Equal(s.OnRoleChange, t.OnRoleChange) &&
		sameSet(s.Tags, t.Tags) && maps.EqualFunc(s.Require, t.Require, Requirement.equal) &&
		sameAmounts(s.Resources, t.Resources) && s.partitionsHoldIn(&t) && t.partitionsHoldIn(&s)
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

func sameAmounts(a, b Resources) bool {
	return maps.Equal(withoutZeros(maps.Clone(a)), withoutZeros(maps.Clone(b)))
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
	switch zone, pod, cluster := h.Place(); s {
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
	Service   string `json:"service"`
	Partition int    `json:"partition"`
	Role      string `json:"role"`
	Host      string `json:"host"`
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
