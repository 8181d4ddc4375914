package core

import (
	"slices"
	"strings"

	"github.com/billet-sched/billet/pkg/api"
)

// This file keeps track of which replicas are in sync, for the services that wait
// after a total loss. A copy is a replica that is in sync: it has been ready beside
// a live leader, and no leader is known to have served without it since.

// dataState is what a replica that has been ready holds. Its values are a stored format.
type dataState string

const (
	// dataLatest is also the state of every replica whose service does not wait.
	dataLatest dataState = ""
	// dataOld means that it was in sync, and a leader has served without it.
	dataOld dataState = "old"
	// dataNone means that it has never been in sync.
	dataNone dataState = "none"
)

// syncState is a replica's stored part in that.
type syncState struct {
	data dataState
	// instance names the agent's data directory that holds the data.
	instance string
	// ledLast lasts from serving in the top role until another replica does so in its place.
	ledLast bool
	// interrupted means that, since it was last ready, its process has ended or another has taken its lead.
	interrupted bool
	// returned is the number of the order that last told its host that it is no longer lost.
	// It is zero if the host has not been lost since the replica last got in sync.
	returned uint64
}

func (v *service) waitsForCopy() bool { return v.spec.TotalLossPolicy() == api.WaitForCopy }

// hasData reports whether the partition has data that only its copies may serve.
func (p *partition) hasData() bool { return p.service.waitsForCopy() && p.any((*replica).inSync) }

func (r *replica) inSync() bool { return r.proven && !r.stopping && r.data == dataLatest }

// relocated reports whether the replica's host has another data directory than the one with its data.
func (r *replica) relocated() bool { return r.instance != r.host.instance }

// restartedProgram reports whether the replica is in a later run of a joined program.
func (r *replica) restartedProgram() bool { return r.relocated() && r.host.isProgram() }

// declinedPrefix begins the reason of a replica that its host will not start.
const declinedPrefix = "the host declined it: "

// declined reports whether the replica is such a one, and is kept only as its partition's last copy.
func (r *replica) declined() bool {
	return r.report.State == api.ReplicaFailing && strings.HasPrefix(r.report.Reason, declinedPrefix)
}

// available reports whether a replica is a copy within reach. The pool cannot tell what a
// program keeps from one run to the next, so such a copy counts only if all others are alike.
func (r *replica) available() bool {
	if !r.inSync() || !r.host.canLead() || r.declined() {
		return false
	}
	return !r.relocated() || !r.partition.any(func(other *replica) bool { return other.inSync() && !other.restartedProgram() })
}

// serves reports whether a replica is ready and takes writes.
func (r *replica) serves() bool {
	return r.ready() && (r.partition.service.tops() == 0 || r.top && r.confirmed())
}

// inSync returns the partition's copies.
func (p *partition) inSync() []*replica {
	return slices.DeleteFunc(p.members(), func(r *replica) bool { return !r.inSync() })
}

// source returns the copy that the others take their data from, or nil.
func (p *partition) source() *replica {
	return p.find(func(r *replica) bool { return r.serves() && r.available() })
}

// impaired reports whether a replica is failing, or has long been starting.
func (s *State) impaired(r *replica) bool {
	return r.report.State == api.ReplicaFailing || r.report.State == api.ReplicaStarting && s.now.Sub(r.since) >= s.moveTimeout()
}

// indispensable reports whether no other replica is known to hold what this one does.
func (s *State) indispensable(r *replica) bool {
	standsIn := func(other *replica) bool {
		return other != r && other.available() && !s.impaired(other) && (other.ledLast || !r.ledLast)
	}
	return r.partition.service.waitsForCopy() && r.inSync() && !r.partition.any(standsIn)
}

// outlived reports whether a host was still heard after a lost one had missed a heartbeat.
// A writer knows nothing of heartbeats from before its takeover, so it counts from then at the earliest.
func (s *State) outlived(alive, lost *host) bool {
	interval := s.timeoutOf(lost) / beatsPerTimeout
	return alive.heard.Sub(later(lost.heard, s.tookOver)) > interval+interval/2
}

// hasMissedWrites reports whether a copy's host is lost, and a leader has served since.
func (s *State) hasMissedWrites(r *replica) bool {
	if !r.host.Lost || !r.inSync() || !r.partition.service.waitsForCopy() {
		return false
	}
	source := r.partition.source()
	return source != nil && s.outlived(source.host, r.host)
}

// trackSync moves replicas into and out of sync.
func (s *State) trackSync(p *partition) {
	if !p.service.waitsForCopy() {
		return
	}
	if !p.hasData() {
		first := p.find(func(r *replica) bool { return r.serves() && r.host.canLead() })
		if first != nil {
			s.setData(first, dataLatest)
		}
	}
	source := p.source()
	for _, r := range p.members() {
		switch {
		case source == nil || r == source:
			r.review = syncReview{}
		case r.inSync() && r.relocated():
			s.setData(r, dataNone)
			s.unsettle(p)
		case s.hasMissedWrites(r):
			s.setData(r, dataOld)
		case r.inSync() != r.ready():
			s.reviewSync(r, source)
		}
	}
}

func (s *State) setData(r *replica, data dataState) {
	c := r.change(replicaNoted, "")
	c.Replica.Data, c.Replica.Report = data, new(r.report)
	s.decide(c)
	r.review = syncReview{}
}

// applySync takes what a change says of a replica's data. It comes before the rest of the change.
func (s *State) applySync(r *replica, to *Replica) {
	if !r.inSync() || !r.partition.service.waitsForCopy() {
		r.instance = r.host.instance
	}
	if !r.inSync() && to.Data == dataLatest {
		r.returned = 0
	}
	r.data = to.Data
	if to.Ping {
		s.touch(r.host)
	}
}

// applyLead notes that a replica serves in the top role.
func (r *replica) applyLead() {
	for _, other := range r.partition.replicas {
		if other.ledLast && !other.top {
			other.ledLast, other.interrupted = false, !other.ready()
		}
	}
	r.ledLast, r.instance = true, r.host.instance
}

func (p *partition) find(match func(*replica) bool) *replica {
	if i := slices.IndexFunc(p.replicas, match); i >= 0 {
		return p.replicas[i]
	}
	return nil
}
