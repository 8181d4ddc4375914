package service

import (
	"slices"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/pkg/api"
)

// Reservations is told when a replica has left a host, which may be reserved.
type Reservations interface {
	WorkLeft(*host.Host)
}

// Store is a Table with the methods that change it. Only the replicated state holds one.
type Store struct {
	Table
	at           *change.Position
	hosts        *host.Store
	reservations Reservations
	observer     Observer
}

// NewStore returns a store without services.
func NewStore(at *change.Position, hosts *host.Store, reservations Reservations) *Store {
	table := Table{
		byName: map[string]*Service{}, replicas: map[string]*Replica{}, starting: map[*Replica]struct{}{},
		onHosts: map[*host.Host]map[string]*Replica{}, tops: map[*host.Host]int{},
	}
	return &Store{Table: table, at: at, hosts: hosts, reservations: reservations, observer: unobserved{}}
}

// Observe has an observer hear of every later change.
func (s *Store) Observe(o Observer) { s.observer = o }

type ofReplica interface{ Replica() *change.ReplicaRef }

// Apply applies a change, and reports false if it does not fit the state.
func (s *Store) Apply(c change.OfService) bool {
	v := s.byName[c.ServiceName()]
	switch c := c.(type) {
	case *change.ServiceUpdated:
		s.define(c.Service, c.Client, c.Definition, c.Version)
		return true
	case *change.ServiceDeleted:
		if v != nil {
			s.delete(v)
		}
		return v != nil
	case *change.ServiceImagePinned:
		if v != nil {
			s.pinImage(v, c.Version, c.Digest)
		}
		return v != nil
	case *change.PartitionWaiting:
		return s.setWaiting(c.PartitionRef, true)
	case *change.PartitionResumed:
		return s.setWaiting(c.PartitionRef, false)
	case *change.ReplicaAdded:
		return s.add(v, c)
	case ofReplica:
		r := s.replicas[c.Replica().Key]
		return r != nil && r.host.ID() == c.Replica().Host && s.applyTo(r, c)
	}
	return false
}

func (s *Store) applyTo(r *Replica, c ofReplica) bool {
	r.setData(c.Replica().Data)
	switch c := c.(type) {
	case *change.RoleChanged:
		s.setRole(r, c.Role, c.Epoch, c.Top)
	case *change.ReplicaUpdated:
		s.update(r)
	case *change.ReplicaStopping:
		s.retire(r)
		s.hosts.NumberOrder(r.host)
	case *change.ReplicaDropped:
		s.drop(r, c.Declined)
	case *change.ReplicaReady:
		s.takeReport(r, c.Report)
	case *change.ReplicaFailing:
		s.takeReport(r, c.Report)
	case *change.RoleTaken:
		s.takeReport(r, c.Report)
	case *change.ReplicaNoted:
		if c.Ping {
			s.hosts.NumberOrder(r.host)
		}
		s.takeReport(r, c.Report)
	default:
		return false
	}
	return true
}

func (s *Store) define(name, client string, spec *api.Service, version int) *Service {
	v := s.byName[name]
	if v == nil {
		v = &Service{owner: client, created: s.at.Commit()}
		s.byName[name] = v
	}
	if version != v.version {
		v.outdated = v.replicas
	}
	v.spec = spec
	v.version = version
	v.deleting = false
	v.allowed = placement.NewDemand(api.Task{Tags: spec.Tags, Require: spec.Require})
	v.grow(spec.PartitionCount())
	for _, p := range v.partitions {
		p.waiting = p.waiting && p.Wanted()
		for _, r := range p.replicas {
			s.redefine(r)
		}
	}
	return v
}

// redefine brings a replica's data and claim in line with its service's new definition.
func (s *Store) redefine(r *Replica) {
	v := r.Service()
	if !v.WaitsForCopy() {
		r.data = change.DataLatest
	}
	r.ledLast = r.ledLast && v.Tops() > 0
	if !r.stopping && r.partition.Wanted() {
		claim := r.partition.claim(r.gpus)
		r.host.Release(claim.Task)
		r.host.Take(claim)
		s.hosts.Changed(r.host)
	}
	s.hosts.NumberOrder(r.host)
}

func (s *Store) delete(v *Service) {
	for _, p := range v.Wanted() {
		p.waiting = false
	}
	v.deleting = true
	if v.replicas == 0 {
		delete(s.byName, v.Name())
	}
}

func (s *Store) setWaiting(ref change.PartitionRef, waiting bool) bool {
	p := s.Partition(ref.Service, ref.Partition)
	if p != nil {
		p.waiting = waiting
	}
	return p != nil
}

func (s *Store) add(v *Service, c *change.ReplicaAdded) bool {
	h := s.hosts.Get(c.Host)
	if h == nil || s.replicas[c.Key] != nil || v == nil || c.Partition < 0 || c.Partition >= len(v.partitions) {
		return false
	}
	p := v.partitions[c.Partition]
	r := &Replica{
		partition: p, host: h, key: c.Key, gpus: c.GPUs, why: c.Reason, added: s.at.Now,
		spec: v.spec, version: v.version, throttled: c.Throttled, instance: h.Instance(), predecessor: p.On(c.From),
	}
	if r.predecessor != nil {
		r.predecessor.successor = r
	}
	if r.predecessor != nil || r.throttled {
		s.moving = append(s.moving, r)
	}
	s.register(r)
	s.setState(r, api.ReplicaStarting)
	s.setRole(r, c.Role, c.Epoch, c.Top)
	s.hosts.Take(h, p.claim(r.gpus))
	return true
}

func (s *Store) register(r *Replica) {
	if s.onHosts[r.host] == nil {
		s.onHosts[r.host] = map[string]*Replica{}
	}
	s.onHosts[r.host][r.key] = r
	s.replicas[r.key] = r
	r.partition.replicas = append(r.partition.replicas, r)
	v := r.Service()
	v.replicas++
	if r.version != v.version {
		v.outdated++
	}
}

func (s *Store) setRole(r *Replica, role string, epoch uint64, top bool) {
	r.role = role
	r.epoch = epoch
	s.setTop(r, top)
	s.hosts.NumberOrder(r.host)
}

func (s *Store) setTop(r *Replica, top bool) {
	switch {
	case top && !r.top:
		s.tops[r.host]++
	case r.top && !top:
		s.tops[r.host]--
	}
	r.top = top
	r.mayLead = r.mayLead || top
}

func (s *Store) update(r *Replica) {
	v := r.Service()
	if r.version != v.version {
		v.outdated--
	}
	r.spec = v.spec
	r.version = v.version
	r.setUpdating(true)
	s.setState(r, api.ReplicaStarting)
	s.hosts.NumberOrder(r.host)
}

func (r *Replica) setUpdating(updating bool) {
	switch v := r.Service(); {
	case updating && !r.updating:
		v.updating++
	case r.updating && !updating:
		v.updating--
	}
	r.updating = updating
}

func (s *Store) setState(r *Replica, state api.ReplicaState) {
	if r.report.State != state {
		r.report.State = state
		r.since = s.at.Now
		s.observer.ReplicaStateChanged(r)
	}
	if state == api.ReplicaStarting {
		s.starting[r] = struct{}{}
	} else {
		delete(s.starting, r)
	}
}

func (s *Store) takeReport(r *Replica, report protocol.ReplicaReport) {
	s.setState(r, report.State)
	r.interrupted = r.interrupted || report.Restarts > r.report.Restarts
	r.report = report
	if r.Confirmed() && !r.top {
		r.mayLead = false
	}
	if r.top && r.Serves() {
		r.noteLead()
	}
	if r.Ready() {
		r.proven = true
		r.interrupted = false
		r.setUpdating(false)
		s.pruneMoving()
	}
}

// ContactChanged follows a host's loss or return. By the time of a loss, the lease on its top roles has run out.
func (s *Store) ContactChanged(h *host.Host) {
	for _, r := range s.onHosts[h] {
		if h.Lost {
			r.mayLead = false
			r.report.Epoch = 0
			r.setUpdating(false)
			s.setState(r, api.ReplicaOffline)
			continue
		}
		if r.data == change.DataOld && r.Relocated() {
			r.data = change.DataNone
		}
		s.hosts.NumberOrder(h)
		r.returned = h.OrderNumber()
		s.setState(r, api.ReplicaStarting)
	}
}

// ForgetHost drops what is kept about a host.
func (s *Store) ForgetHost(h *host.Host) {
	delete(s.onHosts, h)
	delete(s.tops, h)
}

// retire takes a replica out of its partition's plans. A move to it is off.
func (s *Store) retire(r *Replica) {
	r.stopping = true
	s.setTop(r, false)
	r.setUpdating(false)
	s.setState(r, api.ReplicaStopping)
	r.unlinkPredecessor()
	s.pruneMoving()
}

func (r *Replica) unlinkPredecessor() {
	if r.predecessor != nil {
		r.predecessor.successor = nil
		r.predecessor = nil
	}
}

func (s *Store) drop(r *Replica, declined bool) {
	p := r.partition
	v := r.Service()
	h := r.host
	if r.successor != nil {
		r.successor.predecessor = nil
		r.successor = nil
	}
	s.retire(r)
	p.replicas = slices.DeleteFunc(p.replicas, func(other *Replica) bool { return other == r })
	delete(s.onHosts[h], r.key)
	delete(s.replicas, r.key)
	v.replicas--
	if r.version != v.version {
		v.outdated--
	}
	if v.deleting {
		s.delete(v)
	}
	if declined {
		s.hosts.Declined(h)
	}
	if h.Lost {
		s.hosts.NumberOrder(h)
	}
	h.Release(p.claim(nil).Task)
	s.reservations.WorkLeft(h)
	s.hosts.Changed(h)
}

func (s *Store) pruneMoving() {
	s.moving = slices.DeleteFunc(s.moving, func(r *Replica) bool { return r.stopping || r.proven && r.predecessor == nil })
}
