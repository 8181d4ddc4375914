package core

import (
	"maps"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// verdict is what other hosts show about some work.
type verdict struct {
	// well counts the attempts that succeeded or have run for long enough, and young those that may yet.
	well, young int
	// failed counts the quick failures, and flaky those of them on hosts that otherwise do well.
	failed, flaky int
}

// blame counts the failures of a streak that are the host's fault, and those that may turn out so.
// It drops those that fail elsewhere too.
//
// A failure is the host's fault if the same work does well elsewhere. Related work shows less, since
// the failed task may have had a bad input. It counts once for a context, however many of its tasks failed.
func (s *State) blame(h *host) (guilty, open int) {
	peers := s.peers(h)
	counted := map[fleet.Work]bool{}
	h.streak = slices.DeleteFunc(h.streak, func(t *task) bool {
		same := s.verdictOn(t, h, peers, sameWork)
		switch {
		case same.flaky > 0, same.failed > 0 && same.well == 0:
			return true
		case same.well > 0:
			guilty++
		case same.young > 0:
			open++
		case !counted[t.work()]:
			related := s.verdictOn(t, h, peers, relatedWork)
			if related.well > related.flaky && (h.strikes > 0 || related.flaky == 0) {
				guilty++
				counted[t.work()] = true
			} else if h.strikes > 0 && related.young > 0 {
				open++
			}
		}
		return false
	})
	return guilty, open
}

func (t *task) work() fleet.Work { return fleet.Work{Owner: t.owner, Context: t.context} }

// sameWork reports whether two tasks have the same program and the same input, of which an index is part.
func sameWork(a, b *task) bool { return a.index == b.index && sameProgram(a, b) }

func sameProgram(a, b *task) bool {
	return a.owner == b.owner && slices.Equal(a.command, b.command) && maps.Equal(a.env, b.env) && maps.Equal(a.resources, b.resources)
}

// relatedWork reports whether two tasks are likely to need the same of a host, whatever their inputs.
func relatedWork(a, b *task) bool {
	return a.work() == b.work() && maps.Equal(a.resources, b.resources) || sameProgram(a, b)
}

// peers returns tasks that are active on other hosts.
func (s *State) peers(h *host) (peers []*task) {
	for _, account := range s.index.Hosts() {
		if len(peers) >= maxPeers {
			break
		}
		if account != h.Host && !account.Lost && account.Tasks() > 0 {
			peers = slices.AppendSeq(peers, maps.Values(s.hosts[account.ID()].active))
		}
	}
	return peers
}

// verdictOn sums up how the tasks that are like t, which failed on h, do on other hosts.
func (s *State) verdictOn(t *task, h *host, peers []*task, like func(a, b *task) bool) (v verdict) {
	recent := s.outcomes[:min(s.recorded, maxOutcomes)]
	doingWell := map[*host]bool{}
	var failures []*host
	for _, o := range recent {
		switch {
		case o.host == h || !like(t, o.task):
		case o.well:
			v.well++
		default:
			failures = append(failures, o.host)
		}
	}
	for _, peer := range peers {
		switch {
		case !like(t, peer):
		case s.outlasts(peer, t):
			v.well++
			doingWell[peer.last().host] = true
		default:
			v.young++
		}
	}
	if len(failures) == 0 {
		return v
	}
	for _, o := range recent {
		if o.well {
			doingWell[o.host] = true
		}
	}
	for _, at := range failures {
		v.failed++
		v.flaky += oneIf(doingWell[at])
	}
	return v
}

// outlasts reports whether an active task has run clearly longer than one that failed.
func (s *State) outlasts(peer, failed *task) bool {
	return peer.state == api.Running && s.now.Sub(peer.started) >= max(healthyAfter, 2*failed.failedAfter)
}
