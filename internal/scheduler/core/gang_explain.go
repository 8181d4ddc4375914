package core

import (
	"fmt"
	"slices"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/pkg/activity"
)

// explainGang diagnoses the first member that finds no host once those before it have one.
func (s *State) explainGang(t *task) placement.Diagnosis {
	l, party := t.line, t.line.party()
	if len(party) < l.gang.open {
		return gangWaits(l.gang.gatheringDetail(t.spec.Gang))
	}
	demands := s.demands(party)
	for i, d := range demands {
		demands[i] = d.Unpacked() // An explanation must make no difference to later decisions.
	}
	var d placement.Diagnosis
	placed := len(s.rehearse(party, demands, func(stuck *placement.Demand) { d = s.index.Diagnose(stuck) }))
	var found placement.Arrangement
	if placed < len(party) && worthSearching(party, placed, placement.Alike(demands)) {
		found = s.arrange(party, demands)
	}
	if placed == len(party) || found.Choices != nil {
		if t.reservation != nil || l.limit().Code != "" {
			return placement.Diagnosis{Summary: "hosts can take the whole gang.", WaitingHelps: true}
		}
		return gangWaits(fmt.Sprintf("hosts can take gang %s, and it is tried again within moments", t.spec.Gang))
	}

	detail := fmt.Sprintf("gang %s starts whole, and %d of its %d members fit", t.spec.Gang, placed, len(party))
	if found.GaveUp {
		detail += "; " + placement.GaveUpDetail
	}
	next := "For"
	if placed > 0 {
		next = "Counting that room as taken, for"
	}
	d.Summary = fmt.Sprintf("%s. %s %s, %s", detail, next, party[placed].id, d.Summary)
	d.Reasons = slices.Concat(gangWaits(detail).Reasons, d.Reasons)
	if d.WaitingHelps && t.reservation == nil {
		s.doubtGang(&d, party)
	}
	return d
}

// doubtGang overrules the word that waiting helps one member, if the hosts could never hold them all.
func (s *State) doubtGang(d *placement.Diagnosis, members []*task) {
	advice, sure := s.index.GangAdvice(s.demandsAvoiding(members, nil))
	if advice != "" && (sure || s.hostsToReserve(members, anyHost) == nil) {
		d.Overrule(advice)
	}
}

// diagnoseLater says what will block a task once those in its After have ended.
func (s *State) diagnoseLater(t *task) placement.Diagnosis {
	d := s.index.Diagnose(s.demand(t))
	if t.gang != nil && d.WaitingHelps {
		whole := gangWaits(fmt.Sprintf("gang %s starts whole", t.spec.Gang))
		s.doubtGang(&whole, t.gang.members)
		if !whole.WaitingHelps {
			return whole
		}
	}
	return d
}

func gangWaits(detail string) placement.Diagnosis {
	return placement.Diagnosis{
		Summary: detail + ".", WaitingHelps: true, Reasons: []activity.Reason{{Code: activity.Gang, Hosts: []string{}, Detail: detail}},
	}
}

// gatheringDetail says which members a gang lacks in its line.
func (g *gang) gatheringDetail(name string) string {
	stopping := 0
	for _, t := range g.members {
		stopping += oneIf(t.active())
	}
	if stopping > 0 {
		return fmt.Sprintf("gang %s starts again once %d of its members have stopped", name, stopping)
	}
	if i := slices.IndexFunc(g.members, (*task).delayed); i >= 0 {
		return fmt.Sprintf("gang %s starts again after the pause before the next attempt of %s", name, g.members[i].id)
	}
	return fmt.Sprintf("gang %s starts once all its members are ready", name)
}
