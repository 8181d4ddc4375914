package pass

import (
	"cmp"
	"slices"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
)

// maxTrials bounds the sets of victims that are tried on one host.
const maxTrials = 256

// site is a host as it will be after this round's preemptions for one class.
type site struct {
	host   *host.Host
	sketch placement.TrialHost
	// victims would make room for one more task, unless the site is exhausted.
	victims   []*task.Task
	exhausted bool
}

// sites returns hosts, by id, where victims would make room for a task of a class.
func (r *round) sites(c *class) (sites []*site) {
	var hosts []*host.Host
	for account := range r.Index.Reservable(c.Demand()) {
		h := r.Hosts.Of(account)
		if other := r.Tasks.ReservationOn(h); other == nil || !other.Preempts() || other.First().Class() == c.Class {
			hosts = append(hosts, h)
		}
	}
	slices.SortFunc(hosts, host.ByID)
	for _, h := range slices.Compact(hosts) {
		if !r.hasCandidate(h, c) {
			continue
		}
		sketch, enough := r.afterPreemptions(h)
		at := &site{host: h, sketch: sketch}
		if enough && r.chooseVictims(at, c) {
			sites = append(sites, at)
		}
		if len(sites) == roundHosts {
			break
		}
	}
	return sites
}

func (r *round) hasCandidate(h *host.Host, c *class) bool {
	for t := range r.Tasks.Active(h) {
		if r.mayLose(t, c.Queue(), nil) {
			return true
		}
	}
	return false
}

// bestSite chooses afresh on the site that looks best, since other preemptions may
// have brought its victims' queues back to their guarantees.
func (r *round) bestSite(sites []*site, c *class) *site {
	for {
		var best *site
		for _, at := range sites {
			if !at.exhausted && (best == nil || len(at.victims) < len(best.victims)) {
				best = at
			}
		}
		if best == nil {
			return nil
		}
		before := len(best.victims)
		best.exhausted = !r.chooseVictims(best, c)
		if !best.exhausted && len(best.victims) <= before {
			return best
		}
	}
}

// chooseVictims tries sets of one task, then of two and so on, the least urgent and
// youngest first. Where there are too many sets, it takes tasks until there is room
// and then spares those that it can. It reports whether it found enough.
func (r *round) chooseVictims(at *site, c *class) bool {
	candidates := slices.DeleteFunc(r.Tasks.ActiveInOrder(at.host), func(t *task.Task) bool { return !r.mayLose(t, c.Queue(), nil) })
	slices.Reverse(candidates)
	slices.SortStableFunc(candidates, func(a, b *task.Task) int { return cmp.Compare(a.Spec().Priority, b.Spec().Priority) })
	fitsWithout := func(victims []*task.Task) bool { return at.sketch.FitsWithout(c.Demand(), task.IDs(victims)) }
	suffices := func(victims []*task.Task) bool {
		for i, t := range victims {
			if !r.mayLose(t, c.Queue(), victims[:i]) {
				return false
			}
		}
		return fitsWithout(victims)
	}
	if !fitsWithout(candidates) {
		return false
	}
	if victims, found := smallestSet(candidates, suffices); found {
		at.victims = victims
		return true
	}
	slices.SortStableFunc(candidates, func(a, b *task.Task) int { return cmp.Compare(relief(b, c.Demand()), relief(a, c.Demand())) })
	at.victims = candidates
	for i := len(candidates) - 1; i >= 0; i-- {
		if fewer := slices.Delete(slices.Clone(at.victims), i, i+1); fitsWithout(fewer) {
			at.victims = fewer
		}
	}
	return suffices(at.victims)
}

// smallestSet returns the first of the smallest sets of candidates that suffices, if that is among the first maxTrials.
func smallestSet(candidates []*task.Task, suffices func([]*task.Task) bool) (set []*task.Task, found bool) {
	trials := maxTrials
	var search func(chosen, rest []*task.Task, size int) bool
	search = func(chosen, rest []*task.Task, size int) bool {
		if len(chosen) == size {
			trials--
			set = chosen
			return suffices(chosen)
		}
		for i := 0; i+size-len(chosen) <= len(rest) && trials > 0; i++ {
			if search(append(chosen, rest[i]), rest[i+1:], size) {
				return true
			}
		}
		return false
	}
	for size := 0; size <= len(candidates) && trials > 0; size++ {
		if search(nil, candidates, size) {
			return set, true
		}
	}
	return nil, false
}

// relief is how much of a demand a task's end would cover.
func relief(t *task.Task, d *placement.Demand) (sum float64) {
	for name, q := range d.Need.All() {
		sum += min(1, float64(t.Need().Of(name))/float64(q))
	}
	return sum
}
