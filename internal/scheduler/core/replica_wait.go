package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// The public changes that begin and end a partition's wait for a copy.
const (
	partitionWaiting = Kind(api.EventPartitionWaiting)
	partitionResumed = Kind(api.EventPartitionResumed)
)

// maxNamedCopies is how many copies the reason for a wait names.
const maxNamedCopies = 5

// electable returns the test that a replica must pass to have the top role.
func (s *State) electable(p *partition) func(*replica) bool {
	if !p.hasData() {
		return func(r *replica) bool { return r.host.canLead() }
	}
	if s.holdsForLeader(p) {
		return func(*replica) bool { return false }
	}
	fitLeader := func(r *replica) bool { return r.ledLast && r.available() && !s.impaired(r) }
	mayGain := (*replica).available
	if p.waiting && p.any(fitLeader) {
		mayGain = fitLeader
	}
	// Replicas that share the top role may need each other to get ready, as in a quorum.
	// So one that is not in sync keeps the role for as long as a copy has it too.
	shared := p.service.tops() > 1 && p.any(func(r *replica) bool { return r.top && mayGain(r) })
	return func(r *replica) bool { return mayGain(r) || shared && r.top && r.host.canLead() }
}

// lacksLastLeader reports whether a follower has come back to a waiting partition before its leader.
func (p *partition) lacksLastLeader() bool {
	away := func(r *replica) bool { return r.ledLast && r.inSync() && !r.host.canLead() }
	back := func(r *replica) bool { return r.available() && (r.ledLast || r.top) }
	return p.waiting && p.any(away) && !p.any(back) && p.any((*replica).available)
}

// timeHold gives the last leader a host timeout to come back too, as it may hold
// writes that had not reached the follower.
func (s *State) timeHold(p *partition) {
	if !p.lacksLastLeader() {
		p.holdUntil = time.Time{}
		return
	}
	if p.holdUntil.IsZero() {
		p.holdUntil = s.now.Add(s.cfg.HostTimeout)
	}
	if s.now.Before(p.holdUntil) {
		s.recheckAt(p, p.holdUntil)
	}
}

func (s *State) holdsForLeader(p *partition) bool {
	return s.now.Before(p.holdUntil) && p.lacksLastLeader()
}

// restartsAfterReturn reports whether a last leader that is starting tells of one failure, as
// it does when its host has rebooted. That is no reason to turn to a follower, and a second is.
func (r *replica) restartsAfterReturn(report protocol.ReplicaReport) bool {
	returned := r.ledLast && r.report.State == api.ReplicaStarting && !r.updating && r.partition.hasData()
	return returned && report.State == api.ReplicaFailing && report.Restarts == r.report.Restarts+1
}

// recheckAt has a partition looked at again, at the given time at the latest.
func (s *State) recheckAt(p *partition, at time.Time) {
	if earlier, set := s.recheck[p]; !set || at.Before(earlier) {
		s.recheck[p] = at
	}
}

// recheckDue has the partitions looked at whose time has come.
func (s *State) recheckDue() {
	for p, at := range s.recheck {
		if !s.now.Before(at) {
			delete(s.recheck, p)
			s.unsettle(p)
		}
	}
}

// mustWaitForCopy reports whether no copy can serve the partition. That all copies are
// failing is left to the ordinary reports, unless there is a replica to turn to in their place.
func (s *State) mustWaitForCopy(p *partition) bool {
	switch {
	case !p.hasData():
		return false
	case s.holdsForLeader(p) || !p.any((*replica).available):
		return true
	case !s.lacksWorkingCopy(p):
		return false
	}
	// A new replica that is long in starting may lack only a leader.
	return p.any(func(r *replica) bool { return (r.proven || s.impaired(r)) && !r.stopping && !r.available() })
}

// lacksWorkingCopy reports whether every copy of a partition's data is impaired or out of reach.
func (s *State) lacksWorkingCopy(p *partition) bool {
	return p.hasData() && !p.any(func(r *replica) bool { return r.available() && !s.impaired(r) })
}

// outOfReach reports whether a new replica would have no copy to take its data from.
func (p *partition) outOfReach() bool { return p.waiting && !p.any((*replica).available) }

// announceWait commits the beginning or the end of a partition's wait.
func (s *State) announceWait(p *partition) {
	switch waits := s.mustWaitForCopy(p); {
	case waits && !p.waiting:
		s.decide(p.change(partitionWaiting, s.whyWait(p)))
	case !waits && p.waiting && p.hasData():
		back := p.find(func(r *replica) bool { return r.available() && r.top })
		back = cmp.Or(back, p.find((*replica).available))
		s.resume(p, "it has its copy on "+back.host.ID(), "")
	case !waits && p.waiting:
		s.resume(p, "its service does not wait for lost copies", "")
	}
}

func (s *State) resume(p *partition, reason, client string) {
	p.trace = s.callForRebalance("the wait of "+p.name()+" for a copy ended", p.trace)
	c := p.change(partitionResumed, reason)
	c.Client = client
	s.decide(c)
	s.unsettle(p)
}

// change starts a change that is about the partition as a whole.
func (p *partition) change(kind Kind, reason string) Change {
	return Change{Kind: kind, Service: p.service.spec.Name, Reason: reason, Trace: p.trace, Replica: &Replica{Partition: p.number}}
}

// whyWait says where a waiting partition's data is, and what keeps each copy from serving.
func (s *State) whyWait(p *partition) string {
	copies := p.inSync()
	slices.SortFunc(copies, func(a, b *replica) int { return cmp.Compare(a.host.ID(), b.host.ID()) })
	var places []string
	for _, r := range copies[:min(len(copies), maxNamedCopies)] {
		places = append(places, r.host.ID()+" ("+s.hindrance(r)+")")
	}
	if more := len(copies) - len(places); more > 0 {
		places = append(places, fmt.Sprintf("%d more", more))
	}
	return "its latest data is only on " + strings.Join(places, ", ")
}

func (s *State) hindrance(r *replica) string {
	switch {
	case r.host.Lost:
		return "lost"
	case r.host.left:
		return "its agent has shut down"
	case r.declined():
		return r.report.Reason
	case !r.available() && r.restartedProgram():
		return "its program has started afresh"
	case !r.available():
		return "back with another data directory"
	case s.impaired(r):
		return string(r.report.State)
	}
	return "back, and leads unless the last leader returns within " + api.Duration(s.cfg.HostTimeout).String()
}

// acceptLoss gives up the copies that partitions wait for. A partition whose
// copies still take turns as leader may recover by itself, so it must be named.
func (s *State) acceptLoss(request *protocol.AcceptLoss, client, trace string) error {
	v, err := s.ownService(request.Service, client)
	if err != nil {
		return err
	}
	s.settle() // A copy may have come back in this very step.
	chosen := map[*partition]bool{}
	for _, number := range request.Partitions {
		if number < 0 || number >= len(v.wanted()) {
			return refuse(protocol.CodeNotFound, "service %q has no partition %d", request.Service, number)
		}
		p := v.partitions[number]
		if !p.waiting && !s.lacksWorkingCopy(p) {
			return refuse(protocol.CodeConflict, "%s does not wait for a copy, so nothing was given up", p.name())
		}
		chosen[p] = true
	}
	if len(chosen) == 0 && v.waiting() == 0 {
		advice := ""
		if i := slices.IndexFunc(v.wanted(), s.lacksWorkingCopy); i >= 0 {
			advice = fmt.Sprintf(": to give up copies that are all failing, name their partition, as in %s", v.partitions[i].name())
		}
		return refuse(protocol.CodeConflict, "no partition of %s waits for a copy, so nothing was given up%s", request.Service, advice)
	}
	trace = s.callForRebalance(client+" accepted a loss of data in "+request.Service, trace)
	for _, p := range v.wanted() {
		if chosen[p] || p.waiting && len(chosen) == 0 {
			p.trace = trace
			s.giveUpCopies(p, client)
		}
	}
	return nil
}

// giveUpCopies drops the copies that are out of reach. If none is, all are failing, and
// it drops those that hold up a drain, or else all.
func (s *State) giveUpCopies(p *partition, client string) {
	copies := p.inSync()
	unreachable := slices.DeleteFunc(slices.Clone(copies), func(r *replica) bool {
		return r.host.canLead() && (!r.relocated() || r.restartedProgram())
	})
	draining := slices.DeleteFunc(slices.Clone(copies), func(r *replica) bool { return !r.host.Draining || !s.impaired(r) })
	if len(unreachable) > 0 {
		copies = unreachable
	} else if len(draining) > 0 {
		copies = draining
	}
	for _, r := range copies {
		s.stop(r, client+" accepted the loss of its data")
	}
	s.resume(p, client+" accepted the loss of its latest data", client)
}

// waiting counts the partitions that wait for a copy.
func (v *service) waiting() (n int) {
	for _, p := range v.wanted() {
		n += oneIf(p.waiting)
	}
	return n
}

// checkKeepsWaiting refuses an update that would end a wait only by changing the default of on_total_loss.
func (v *service) checkKeepsWaiting(spec *api.Service) error {
	if spec.OnTotalLoss != "" || spec.TotalLossPolicy() == api.WaitForCopy || v.waiting() == 0 {
		return nil
	}
	return refuse(protocol.CodeConflict, `%s has partitions that wait for a copy of their data, which this change would give up: `+
		`set on_total_loss, or run "billet accept-loss %[1]s" first`, spec.Name)
}

// applyWait applies the beginning or the end of a wait, and reports whether it fits.
func (s *State) applyWait(c *Change) bool {
	if c.Replica == nil || c.Replica.Partition < 0 {
		return false
	}
	p := s.partition(c.Service, c.Replica.Partition)
	if p != nil {
		p.waiting = c.Kind == partitionWaiting
	}
	return p != nil
}
