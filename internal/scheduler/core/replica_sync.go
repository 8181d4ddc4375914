package core

import (
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// This file gathers the evidence that moves a replica on a live host into or out of sync.

// checkLag is enough time for three checks to fail, which takes up to 23 s. It stands in
// for a check that a host cannot be asked to repeat.
const checkLag = 30 * time.Second

// readiness is a replica's part in that. It is the writer's own.
type readiness struct {
	// asOf is that of its last report of being ready, and recheck the least that its host is asked for.
	asOf, recheck uint64
	review        syncReview
}

// syncReview is about a replica that is ready and not in sync, or in sync and not ready.
// It starts again when the replica's state or its source changes.
type syncReview struct {
	source *replica
	began  time.Time
	// ping is the commit whose order the source's host must echo, or zero. That the host
	// is not lost says only that it was alive within the host timeout.
	ping uint64
	// recheck is the AsOf that the review has asked for, or zero.
	recheck uint64
}

// pingedPartition waits for a host to echo a commit.
type pingedPartition struct {
	partition *partition
	commit    uint64
}

func (h *host) isProgram() bool { return len(h.Spec().Serves) > 0 }

func (h *host) rechecks() bool { return slices.Contains(h.Spec().Features, protocol.FeatureRecheck) }

// predatesReturn reports whether readiness of that date is from before the host came back.
func (r *replica) predatesReturn(asOf uint64) bool { return r.host.rechecks() && asOf < r.returned }

// noteReadiness takes the date of a report of being ready, and reports whether the report counts. An
// agent follows an outdated one with another. A program does not, since it has no check to repeat.
func (s *State) noteReadiness(r *replica, asOf uint64) bool {
	if r.predatesReturn(asOf) && !r.host.isProgram() {
		return false
	}
	if r.predatesReturn(r.asOf) && !r.predatesReturn(asOf) {
		r.review = syncReview{}
	}
	if r.asOf != asOf && r.recheck != 0 {
		s.unsettle(r.partition)
	}
	r.asOf = asOf
	return true
}

// reviewSync puts a ready replica in sync, or takes another out of it, once the evidence is in.
func (s *State) reviewSync(r, source *replica) {
	if r.review.source != source {
		r.review = syncReview{source: source, began: s.now}
	}
	if r.ready() {
		s.reviewReady(r)
	} else {
		s.reviewUnready(r, source)
	}
}

func (s *State) reviewReady(r *replica) {
	switch caughtUp := r.review.began.Add(checkLag); {
	case !r.showsCatchUp() && s.now.Before(caughtUp):
		s.recheckAt(r.partition, caughtUp)
	case !s.sourceAnswered(r):
	case !r.predatesReturn(r.asOf):
		s.setData(r, dataLatest)
	case r.review.recheck == 0:
		r.review.recheck = r.returned
		s.orderRecheck(r, r.returned)
	}
}

// reviewUnready allows for a copy that fails its check only because its leader hangs. A
// check that the leader passes afterwards rules that out, and so does checkLag.
func (s *State) reviewUnready(r, source *replica) {
	leaderMayHang := r.report.State == api.ReplicaFailing && !r.interrupted && len(source.spec.Ready) > 0
	if leaderMayHang && r.review.recheck == 0 && source.host.rechecks() {
		s.touchFor(source)
		r.review.recheck = source.host.number
		s.orderRecheck(source, r.review.recheck)
	}
	switch {
	case r.review.recheck != 0 && source.asOf >= r.review.recheck:
		s.setData(r, dataOld)
	case leaderMayHang && s.now.Sub(r.since) < checkLag:
		s.recheckAt(r.partition, r.since.Add(checkLag))
	case s.sourceAnswered(r):
		s.setData(r, dataOld)
	}
}

// sourceAnswered reports whether the source's host has answered a review's ping, which the first call sends.
func (s *State) sourceAnswered(r *replica) bool {
	if r.review.ping == 0 {
		r.review.ping = s.sendPing(r.review.source)
	}
	return s.echoed(r.review.source.host, r.review.ping)
}

// showsCatchUp reports whether a replica's readiness can show that it has caught up. After its host
// was lost, that takes a check or a program's Add, and a host that repeats it.
func (r *replica) showsCatchUp() bool {
	return r.returned == 0 || r.host.rechecks() && (r.host.isProgram() || len(r.spec.Ready) > 0)
}

// orderRecheck asks a replica's host for readiness that dates from the given order or a later one.
func (s *State) orderRecheck(r *replica, order uint64) {
	r.recheck = order
	s.touchFor(r)
	s.mail(r)
}

// recheckToOrder returns an order's Recheck. A program may lose a replica's data by
// dropping it, so it is asked only while the replica is behind a source.
func (r *replica) recheckToOrder() uint64 {
	if r.recheck == 0 || r.host.isProgram() && (r.inSync() || r.partition.source() == nil) {
		return 0
	}
	return r.recheck
}

// touchFor has this commit send a numbered order to a replica's host.
func (s *State) touchFor(r *replica) {
	if r.host.touched != s.stamp.Ledger+1 {
		c := r.change(replicaNoted, "")
		c.Replica.Ping, c.Replica.Report = true, new(r.report)
		s.decide(c)
	}
	s.orderFor(r.host)
}

// sendPing sends the source's host an order, and then asks it for a heartbeat. It returns the commit to echo.
func (s *State) sendPing(source *replica) uint64 {
	h, commit := source.host, s.stamp.Ledger+1
	earlier := s.pinged[h]
	if len(earlier) == 0 || earlier[len(earlier)-1].commit != commit {
		s.touchFor(source)
		s.notify(h.ID(), h.instance, protocol.Order{Call: true})
	}
	s.pinged[h] = append(earlier, pingedPartition{source.partition, commit})
	return commit
}

func (s *State) echoed(h *host, commit uint64) bool {
	return h.echo.Writer == s.stamp.Writer && h.echo.Ledger >= commit
}

// collectPings has the partitions looked at whose pings have been answered, or never will be.
func (s *State) collectPings() {
	for h, list := range s.pinged {
		for len(list) > 0 && (h.Lost || s.echoed(h, list[0].commit)) {
			s.unsettle(list[0].partition)
			list = list[1:]
		}
		if len(list) == 0 {
			delete(s.pinged, h)
		} else {
			s.pinged[h] = list
		}
	}
}
