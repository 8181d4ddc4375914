package quarantine

import (
	"maps"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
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
func (m *Monitor) blame(h *host.Host) (guilty, open int) {
	e, peers := m.against(h), m.peers(h)
	counted := map[fleet.Work]bool{}
	e.streak = slices.DeleteFunc(e.streak, func(t *failure) bool {
		same := m.verdictOn(t, h, peers, sameWork)
		switch {
		case same.flaky > 0, same.failed > 0 && same.well == 0:
			return true
		case t.unprepared:
		case same.well > 0:
			guilty++
		case same.young > 0:
			open++
		case !counted[t.Work()]:
			related := m.verdictOn(t, h, peers, relatedWork)
			if related.well > related.flaky && (h.Strikes() > 0 || related.flaky == 0) {
				guilty++
				counted[t.Work()] = true
			} else if h.Strikes() > 0 && related.young > 0 {
				open++
			}
		}
		return false
	})
	return guilty, open
}

// sameWork reports whether two tasks have the same program and the same input, of which an index is part.
func sameWork(a, b *task.Task) bool {
	return a.Index() == b.Index() && slices.Equal(a.Spec().Inputs, b.Spec().Inputs) && sameProgram(a, b)
}

func sameProgram(a, b *task.Task) bool {
	return a.Owner() == b.Owner() && slices.Equal(a.Command(), b.Command()) && a.Spec().Workdir == b.Spec().Workdir &&
		a.Spec().Image == b.Spec().Image && a.ImageDigest() == b.ImageDigest() && slices.Equal(a.Spec().Entrypoint, b.Spec().Entrypoint) &&
		maps.Equal(a.Env(), b.Env()) && maps.Equal(a.Resources(), b.Resources())
}

// relatedWork reports whether two tasks are likely to need the same of a host, whatever their inputs.
func relatedWork(a, b *task.Task) bool {
	return a.Work() == b.Work() && maps.Equal(a.Resources(), b.Resources()) || sameProgram(a, b)
}

// peers returns tasks that are active on other hosts.
func (m *Monitor) peers(h *host.Host) (peers []*task.Task) {
	for _, other := range m.Hosts.All() {
		if len(peers) >= maxPeers {
			break
		}
		if other != h && !other.Lost && other.Tasks() > 0 {
			peers = slices.AppendSeq(peers, m.Tasks.Active(other))
		}
	}
	return peers
}

// verdictOn sums up how the tasks that are like t, which failed on h, do on other hosts.
func (m *Monitor) verdictOn(t *failure, h *host.Host, peers []*task.Task, like func(a, b *task.Task) bool) (v verdict) {
	recent := m.outcomes[:min(m.recorded, maxOutcomes)]
	var failures []*host.Host
	for _, o := range recent {
		switch {
		case o.host == h || !like(t.Task, o.task):
		case o.well:
			v.well++
		default:
			failures = append(failures, o.host)
		}
	}
	doingWell := map[*host.Host]bool{}
	for _, peer := range peers {
		switch {
		case !like(t.Task, peer):
		case m.outlasts(peer, t):
			v.well++
			doingWell[peer.Host()] = true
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
	v.failed = len(failures)
	for _, at := range failures {
		if doingWell[at] {
			v.flaky++
		}
	}
	return v
}

// outlasts reports whether an active task has run clearly longer than one that failed.
func (m *Monitor) outlasts(peer *task.Task, failed *failure) bool {
	return peer.State() == api.Running && m.Now().Sub(peer.Started()) >= max(healthyAfter, 2*failed.took)
}
