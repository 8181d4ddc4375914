package core

import (
	"slices"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// applyReplica applies a change that is about a replica, and reports whether it fits.
func (s *State) applyReplica(h *host, c *Change) bool {
	if c.Kind == partitionWaiting || c.Kind == partitionResumed {
		return s.applyWait(c)
	}
	if h == nil || c.Replica == nil {
		return false
	}
	r := h.replicas[c.Replica.Key]
	if c.Kind == replicaAdded {
		v, n := s.services[c.Service], c.Replica.Partition
		fits := r == nil && v != nil && n >= 0 && n < len(v.partitions)
		if fits {
			s.applyAdded(v.partitions[n], h, c)
		}
		return fits
	}
	if r == nil {
		return false
	}
	s.applySync(r, c.Replica)
	switch {
	case c.Kind == roleChanged:
		s.applyRole(r, c.Replica)
	case c.Kind == replicaUpdated:
		s.applyUpdated(r)
	case c.Kind == replicaStopping:
		s.retire(r)
		s.touch(h)
	case c.Kind == replicaDropped:
		s.applyDropped(r, c.Declined)
	case c.Replica.Report != nil:
		s.applyReport(r, *c.Replica.Report)
	default:
		return false
	}
	return true
}

func (s *State) applyAdded(p *partition, h *host, c *Change) {
	v := p.service
	r := &replica{
		partition: p, host: h, key: c.Replica.Key, gpus: c.GPUs, why: c.Reason, spec: v.spec, version: v.version,
		added: s.now, copies: c.Replica.Copy, syncState: syncState{instance: h.instance},
	}
	if r.predecessor = p.on(c.Replica.From); r.predecessor != nil {
		r.predecessor.successor = r
	}
	if r.predecessor != nil || c.Replica.Copy {
		s.copies = append(s.copies, r)
	}
	p.replicas, h.replicas[r.key], s.replicas[r.key] = append(p.replicas, r), r, r
	v.replicas++
	s.setState(r, api.ReplicaStarting)
	s.applyRole(r, c.Replica)
	s.index.Take(h.Host, p.claim(r.gpus))
	s.fleetVersion++
}

func (s *State) applyRole(r *replica, to *Replica) {
	r.role, r.epoch = to.Role, to.Epoch
	r.setTop(to.Top)
	s.touch(r.host)
}

func (r *replica) setTop(top bool) {
	switch {
	case top && !r.top:
		r.host.tops++
	case r.top && !top:
		r.host.tops--
	}
	r.top, r.mayLead = top, r.mayLead || top
}

func (s *State) applyUpdated(r *replica) {
	v := r.partition.service
	if r.version != v.version {
		v.outdated--
	}
	r.spec, r.version = v.spec, v.version
	r.setUpdating(true)
	s.setState(r, api.ReplicaStarting)
	s.touch(r.host)
}

func (r *replica) setUpdating(updating bool) {
	switch v := r.partition.service; {
	case updating && !r.updating:
		v.updating++
	case r.updating && !updating:
		v.updating--
	}
	r.updating = updating
}

func (s *State) setState(r *replica, state api.ReplicaState) {
	if r.report.State != state {
		r.report.State, r.since, r.review = state, s.now, syncReview{}
	}
	if state == api.ReplicaStarting {
		s.starting[r] = struct{}{}
	} else {
		delete(s.starting, r)
	}
}

func (s *State) applyReport(r *replica, report protocol.ReplicaReport) {
	s.setState(r, report.State)
	r.interrupted = r.interrupted || report.Restarts > r.report.Restarts
	r.report = report
	if r.confirmed() && !r.top {
		r.mayLead = false
	}
	if r.top && r.serves() {
		r.applyLead()
	}
	if r.ready() {
		r.proven, r.interrupted = true, false
		r.setUpdating(false)
		s.pruneCopies()
	}
}

// applyReach follows a host's loss or return. By the time of a loss, the lease on
// its top roles has run out.
func (s *State) applyReach(r *replica) {
	if !r.host.Lost {
		if r.data == dataOld && r.relocated() {
			r.data = dataNone
		}
		s.touch(r.host)
		r.returned = r.host.number
		s.setState(r, api.ReplicaStarting)
		return
	}
	r.mayLead, r.report.Epoch = false, 0
	r.setUpdating(false)
	s.setState(r, api.ReplicaOffline)
}

// retire takes a replica out of its partition's plans. A move to it is off.
func (s *State) retire(r *replica) {
	r.stopping = true
	r.setTop(false)
	r.setUpdating(false)
	s.setState(r, api.ReplicaStopping)
	if r.predecessor != nil {
		r.predecessor.successor, r.predecessor = nil, nil
	}
	s.pruneCopies()
}

func (s *State) applyDropped(r *replica, declined bool) {
	p, v, h := r.partition, r.partition.service, r.host
	if r.successor != nil {
		r.successor.predecessor, r.successor = nil, nil
	}
	s.retire(r)
	p.replicas = slices.DeleteFunc(p.replicas, func(other *replica) bool { return other == r })
	delete(h.replicas, r.key)
	delete(s.replicas, r.key)
	if r.version != v.version {
		v.outdated--
	}
	if v.replicas--; v.deleting {
		s.applyDeleted(v)
	}
	if declined {
		h.Paused, h.declined = true, s.now
	}
	if h.Lost {
		s.touch(h)
	}
	h.Release(p.claim(nil).Task)
	s.freed(h)
	s.changed(h)
}

func (s *State) pruneCopies() {
	s.copies = slices.DeleteFunc(s.copies, func(r *replica) bool { return r.stopping || r.proven && r.predecessor == nil })
}
