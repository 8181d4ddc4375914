package solver

import (
	"cmp"
	"fmt"

	"github.com/billet-sched/billet/internal/text/phrase"
)

// whyTransferred says how urgent a transfer is, and why it is made.
func (q *sequencer) whyTransferred(p, from, to int32) (urgency, string) {
	if from == none {
		return forMissing, "the partition needs it" + q.sinceLost(p)
	}
	if reason := q.whyMustLeave(p, from); reason != "" {
		return forRule, reason
	}
	if reason := q.whyOverflows(p, from); reason != "" {
		return forOverflow, reason
	}
	if reason := q.reasons[p]; reason != "" {
		return forBalance, reason
	}
	here, there := q.hosts[from].ID, q.hosts[to].ID
	if q.serviceOf(p).light {
		return forBalance, fmt.Sprintf("it evens the counts: %s had %s, and %s had %d",
			here, phrase.Counted(int(q.startCounts[from]), "replica"), there, q.startCounts[to])
	}
	return forBalance, fmt.Sprintf("it evens the load: %s was at %s, and %s at %s",
		here, percent(q.startLoads[from]), there, percent(q.startLoads[to]))
}

func (m *model) sinceLost(p int32) string {
	if host, lost := m.lost[p]; lost {
		return ", since " + host + " is lost"
	}
	return ""
}

// whyMustLeave names the rule that a replica breaks on its host, if there is one.
func (q *sequencer) whyMustLeave(p, h int32) string {
	if reason := q.whyUnsuited(p, h); reason != "" || q.hosts[h].frozen {
		return reason
	}
	svc := q.serviceOf(p)
	for _, c := range q.held[p] {
		if c.host != h && !c.leaving && svc.domains.same(c.host, h) {
			return q.hosts[h].ID + " shares its " + svc.domainName() + " with another replica"
		}
	}
	if len(q.opt.Constraints) == 0 {
		return ""
	}
	q.charge(p, h, false, -1)
	defer q.charge(p, h, false, 1)
	if refusal := q.checkConstraints(p, h); refusal != (Refusal{}) {
		return cause{code: refusal.Code, detail: refusal.Detail}.on(q.hosts[h].ID)
	}
	return ""
}

func (q *sequencer) whyDropped(p, h int32) string {
	if len(q.held[p]) > q.serviceOf(p).copies() {
		return "the partition has more replicas than it needs"
	}
	if reason := cmp.Or(q.whyMustLeave(p, h), q.whyOverflows(p, h)); reason != "" {
		return reason + ", and no other host takes the replica"
	}
	return "no host has room for the replica"
}
