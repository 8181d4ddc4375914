package core

import (
	"cmp"
	"slices"
)

// maxAvoided is how many of its latest failures a task remembers.
const maxAvoided = 8

// hostsToAvoid adds the host of a failed attempt to those that a task stays off. Once
// that leaves no other host, the earliest failures are forgiven. A host that was lost
// or drained is not to blame.
func (s *State) hostsToAvoid(t *task, outcome Kind) []string {
	hosts := t.failedOn
	if outcome == failed {
		hosts = append(slices.Clone(hosts[max(0, len(hosts)+1-maxAvoided):]), t.last().host.ID())
	}
	for len(hosts) > 0 && !s.index.Elsewhere(s.demandAvoiding(t, hosts)) {
		hosts = hosts[1:]
	}
	return hosts
}

// forgive opens those hosts again to tasks that have waited long for another.
func (s *State) forgive() {
	var due []*task
	for t := range s.avoiding {
		if s.now.Sub(t.pendingSince) >= s.cfg.ReserveAfter {
			due = append(due, t)
		}
	}
	slices.SortFunc(due, func(a, b *task) int { return cmp.Compare(a.serial, b.serial) })
	for _, t := range due {
		s.decide(t.change(forgiven))
		s.askForReview(t)
	}
}
