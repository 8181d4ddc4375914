package core

import (
	"cmp"
	"maps"
	"slices"

	"github.com/billet-sched/billet/internal/placement"
)

// site is a host as it will be after this round's preemptions for one line.
type site struct {
	*host
	sketch placement.Sketch
	// victims would make room for one more task.
	victims []*task
}

func (r *round) sites(l *line) (sites []*site) {
	hosts := map[string]*host{}
	for account := range r.index.Reservable(l.demand) {
		h := r.hosts[account.ID()]
		if len(h.reservers) == 0 || !h.reservers[0].preempts || h.reservers[0].line == l {
			hosts[h.ID()] = h
		}
	}
	for _, id := range slices.Sorted(maps.Keys(hosts)) {
		h := hosts[id]
		if !slices.ContainsFunc(slices.Collect(maps.Values(h.active)), func(t *task) bool { return r.mayLose(t, l.queue, nil) }) {
			continue
		}
		sketch, enough := r.afterPreemptions(h)
		if at := (&site{host: h, sketch: sketch}); enough && r.chooseVictims(at, l) {
			if sites = append(sites, at); len(sites) == roundHosts {
				break
			}
		}
	}
	return sites
}

// bestSite chooses afresh on the site that looks best, since other preemptions may
// have brought its victims' queues back to their guarantees.
func (r *round) bestSite(sites []*site, l *line) *site {
	for {
		var best *site
		for _, at := range sites {
			if at.host != nil && (best == nil || len(at.victims) < len(best.victims)) {
				best = at
			}
		}
		if best == nil {
			return nil
		}
		if before := len(best.victims); !r.chooseVictims(best, l) {
			best.host = nil
		} else if len(best.victims) <= before {
			return best
		}
	}
}

// chooseVictims tries sets of one task, then of two and so on, the least urgent and
// youngest first. Where there are too many sets, it takes tasks until there is room
// and then spares those that it can.
func (r *round) chooseVictims(at *site, l *line) bool {
	candidates := slices.DeleteFunc(at.sortedTasks(), func(t *task) bool { return !r.mayLose(t, l.queue, nil) })
	slices.Reverse(candidates)
	slices.SortStableFunc(candidates, func(a, b *task) int { return cmp.Compare(a.spec.Priority, b.spec.Priority) })
	suffices := func(victims []*task) bool {
		for i, t := range victims {
			if !r.mayLose(t, l.queue, victims[:i]) {
				return false
			}
		}
		return at.sketch.FitsWithout(l.demand, ids(victims))
	}
	if !at.sketch.FitsWithout(l.demand, ids(candidates)) {
		return false
	}
	trials := maxTrials
	var search func(chosen, rest []*task, size int) bool
	search = func(chosen, rest []*task, size int) bool {
		if len(chosen) == size {
			trials--
			at.victims = slices.Clone(chosen)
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
			return true
		}
	}
	slices.SortStableFunc(candidates, func(a, b *task) int { return cmp.Compare(relief(b, l.demand), relief(a, l.demand)) })
	at.victims = candidates
	for i := len(candidates) - 1; i >= 0; i-- {
		if fewer := slices.Delete(slices.Clone(at.victims), i, i+1); at.sketch.FitsWithout(l.demand, ids(fewer)) {
			at.victims = fewer
		}
	}
	return suffices(at.victims)
}

// relief is how much of a demand a task's end would cover.
func relief(t *task, d *placement.Demand) (sum float64) {
	has := t.need()
	for name, q := range d.Need.All() {
		sum += min(1, float64(has.Of(name))/float64(q))
	}
	return sum
}
