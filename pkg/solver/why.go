package solver

import (
	"fmt"
	"slices"

	"github.com/billet-sched/billet/internal/text/phrase"
)

// newTrip says how urgent a trip is, and why it is made.
func (r *router) newTrip(p, from int32, to seat) *trip {
	t := &r.tripBlock.take(1)[0]
	*t = trip{part: p, from: from, to: to.host, want: to.role}
	if from == none {
		t.reason = "the partition needs it" + r.sinceLost(p)
		return t
	}
	if t.urgency, t.reason = evacuating, r.mustLeave(p, from); t.reason != "" {
		return t
	}
	if t.urgency, t.reason = relieving, r.overflows(p, from); t.reason != "" {
		return t
	}
	here, there := r.hosts[from].ID, r.hosts[to.host].ID
	switch t.urgency = voluntary; {
	case r.notes[p] != "":
		t.reason = r.notes[p]
	case r.serviceOf(p).light:
		t.reason = fmt.Sprintf("it evens the counts: %s had %s, and %s had %d", here, phrase.Counted(int(r.counts[from]), "replica"), there, r.counts[to.host])
	default:
		t.reason = fmt.Sprintf("it evens the load: %s was at %s, and %s at %s", here, percent(r.loads[from]), there, percent(r.loads[to.host]))
	}
	return t
}

func (m *model) sinceLost(p int32) string {
	if host, lost := m.lost[p]; lost {
		return ", since " + host + " is lost"
	}
	return ""
}

// mustLeave names the rule that a replica breaks on its host, if there is one.
func (r *router) mustLeave(p, h int32) string {
	if reason := r.unsuited(p, h); reason != "" || r.hosts[h].away {
		return reason
	}
	svc := r.serviceOf(p)
	if slices.ContainsFunc(r.held[p], func(c replica) bool {
		return c.host != h && !c.leaving && svc.domains.of[c.host] == svc.domains.of[h]
	}) {
		return r.hosts[h].ID + " shares its " + svc.domainName() + " with another replica"
	}
	if len(r.opt.Constraints) == 0 {
		return ""
	}
	r.book(p, h, false, -1)
	defer r.book(p, h, false, 1)
	if refusal := r.objection(p, h); refusal != (Refusal{}) {
		return cause{code: refusal.Code, detail: refusal.Detail}.on(r.hosts[h].ID)
	}
	return ""
}

// overflows names a limit of its host that a replica helps to break, if there is one.
func (b *books) overflows(p, h int32) string {
	id := b.hosts[h].ID
	for d, c := range b.row(h) {
		switch {
		case c.used <= c.limit || b.size(p)[d] == 0:
		case d == len(b.dims):
			return id + " is over its task limit"
		default:
			return id + " is over its capacity in " + b.dims[d]
		}
	}
	if b.excessChange(b.parts[p].service, h, -1) < 0 {
		return id + " is over the service's limit"
	}
	return ""
}

func (r *router) whyDropped(p, h int32) string {
	if len(r.held[p]) > len(r.serviceOf(p).roleOf) {
		return "the partition has more replicas than it needs"
	}
	for _, reason := range []string{r.mustLeave(p, h), r.overflows(p, h)} {
		if reason != "" {
			return reason + ", and no other host takes the replica"
		}
	}
	return "no host has room for the replica"
}

func (s *service) domainName() string {
	if s.Spread == "" {
		return "host"
	}
	return string(s.Spread)
}

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }
