package change

import (
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// OfService is a change that the table of services applies.
type OfService interface {
	Change
	ServiceName() string
}

// ServiceRef names the service that a change is about.
type ServiceRef struct{ Service, Trace string }

// ServiceName returns the service's name.
func (c *ServiceRef) ServiceName() string { return c.Service }

func (c *ServiceRef) bind(b *binder) {
	link(b, &c.Service, &b.Service)
	link(b, &c.Trace, &b.Trace)
}

// ServiceUpdated creates a service, which Client then owns, or changes its definition.
type ServiceUpdated struct {
	ServiceRef
	Client     string
	Definition *api.Service
	// Version rises when replicas must restart to take the definition.
	Version int
}

func (c *ServiceUpdated) bind(b *binder) {
	c.ServiceRef.bind(b)
	link(b, &c.Client, &b.Client)
	linkRequired(b, &c.Definition, &b.Definition)
	link(b, &c.Version, &b.Version)
}

// ServiceImagePinned says which image a version's tag stands for, and tells the hosts of its replicas.
type ServiceImagePinned struct {
	ServiceRef
	Version int
	Digest  string
}

func (c *ServiceImagePinned) bind(b *binder) {
	c.ServiceRef.bind(b)
	link(b, &c.Version, &b.Version)
	link(b, &c.Digest, &b.ImageDigest)
}

// ServiceDeleted has a service go once its last replica has.
type ServiceDeleted struct {
	ServiceRef
	Client string
}

func (c *ServiceDeleted) bind(b *binder) {
	c.ServiceRef.bind(b)
	link(b, &c.Client, &b.Client)
}

// PartitionRef names the partition that a change is about, and gives the change's reason.
type PartitionRef struct {
	ServiceRef
	Partition int
	Reason    string
}

func (c *PartitionRef) bind(b *binder) {
	c.ServiceRef.bind(b)
	link(b, &c.Partition, &nested(b, &b.Replica).Partition)
	link(b, &c.Reason, &b.Reason)
}

// PartitionWaiting begins a partition's wait for a copy of its data.
type PartitionWaiting struct{ PartitionRef }

// PartitionResumed ends that wait.
type PartitionResumed struct {
	PartitionRef
	// Client is set if someone accepted the loss of the data.
	Client string
}

func (c *PartitionResumed) bind(b *binder) {
	c.PartitionRef.bind(b)
	link(b, &c.Client, &b.Client)
}

// Data is what a replica that has been ready holds. Its values are a stored format.
type Data string

const (
	// DataLatest is also the state of every replica whose service does not wait for copies.
	DataLatest Data = ""
	// DataOld means that it was in sync, and a leader has served without it.
	DataOld Data = "old"
	// DataNone means that it has never been in sync.
	DataNone Data = "none"
)

// ReplicaRef names the replica that a change is about.
type ReplicaRef struct {
	PartitionRef
	Host, Key string
	// From is the host of the replica that it replaces.
	From string
	// Role, Epoch and Data are as they are after the change.
	Role  string
	Epoch uint64
	Data  Data
}

// Replica returns the reference itself, for any change that has one.
func (c *ReplicaRef) Replica() *ReplicaRef { return c }

func (c *ReplicaRef) bind(b *binder) {
	c.PartitionRef.bind(b)
	link(b, &c.Host, &b.Host)
	replica := nested(b, &b.Replica)
	link(b, &c.Key, &replica.Key)
	link(b, &c.From, &replica.From)
	link(b, &c.Role, &replica.Role)
	link(b, &c.Epoch, &replica.Epoch)
	link(b, &c.Data, &replica.Data)
}

// ReplicaAdded places a new replica.
type ReplicaAdded struct {
	ReplicaRef
	GPUs []int
	// Top means that its role is the top one.
	Top bool
	// Throttled means that it counts against the limits on moves until it has been ready.
	Throttled bool
}

func (c *ReplicaAdded) bind(b *binder) {
	c.ReplicaRef.bind(b)
	link(b, &c.GPUs, &b.GPUs)
	replica := nested(b, &b.Replica)
	link(b, &c.Top, &replica.Top)
	link(b, &c.Throttled, &replica.Copy)
}

// RoleChanged orders a replica to take a role.
type RoleChanged struct {
	ReplicaRef
	// Top means that the role is the top one.
	Top bool
}

func (c *RoleChanged) bind(b *binder) {
	c.ReplicaRef.bind(b)
	link(b, &c.Top, &nested(b, &b.Replica).Top)
}

// ReplicaReport stores what a host said of a replica. The kinds that embed it differ in their events.
type ReplicaReport struct {
	ReplicaRef
	Report protocol.ReplicaReport
}

func (c *ReplicaReport) bind(b *binder) {
	c.ReplicaRef.bind(b)
	link(b, &c.Report, nested(b, &nested(b, &b.Replica).Report))
}

// ReplicaReady is a report that a replica has become ready.
type ReplicaReady struct{ ReplicaReport }

// ReplicaFailing is a report that a replica has begun to fail, or has failed again.
type ReplicaFailing struct{ ReplicaReport }

// RoleTaken is a report that confirms a replica's role.
type RoleTaken struct{ ReplicaReport }

// ReplicaNoted is any other report, or a change of the replica's Data.
type ReplicaNoted struct {
	ReplicaReport
	// Ping gives the replica's host a numbered order to echo.
	Ping bool
}

func (c *ReplicaNoted) bind(b *binder) {
	c.ReplicaReport.bind(b)
	link(b, &c.Ping, &nested(b, &b.Replica).Ping)
}

// ReplicaUpdated restarts a replica at its service's latest version.
type ReplicaUpdated struct{ ReplicaRef }

// ReplicaStopping orders a replica to stop. Its capacity stays taken until it is dropped.
type ReplicaStopping struct{ ReplicaRef }

// ReplicaDropped removes a replica that has stopped, never started, or is out of reach.
type ReplicaDropped struct {
	ReplicaRef
	// Declined means that its host refused to start it.
	Declined bool
}

func (c *ReplicaDropped) bind(b *binder) {
	c.ReplicaRef.bind(b)
	link(b, &c.Declined, &b.Declined)
}
