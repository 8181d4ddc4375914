package placement

import (
	"cmp"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/platform/boolcmp"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// How much a diagnosis names.
const (
	maxNearest = 3
	maxHolders = 5
	maxValues  = 5
)

// Diagnosis is everything that keeps a demand off a pool's hosts.
type Diagnosis struct {
	// Summary says it in a sentence or two that do not name the task.
	Summary string
	// Reasons has the temporary causes first if waiting helps, and otherwise the lasting ones.
	// Within each kind, the cause that refuses the most hosts comes first.
	Reasons []activity.Reason
	Nearest []activity.NearHost
	// Excluded lists the first zones, pods and clusters that a topology planner rules out.
	Excluded []activity.Exclusion
	// WaitingHelps is true if some host that is not lost is blocked only by temporary causes.
	WaitingHelps bool
}

// causeTally gathers one cause over all hosts.
type causeTally struct {
	refusal
	count int
	// hosts lists the first few.
	hosts []*fleet.Host
	// most is the largest amount of the resource on any of them, and mostAt where it is.
	most   api.Quantity
	mostAt *fleet.Host
	// values lists what the hosts have instead, or who holds them. moreValues means that
	// the list was cut short, and someNone that a host has nothing instead.
	values               []string
	moreValues, someNone bool
}

// distance says how far a host is from taking a demand.
type distance struct {
	host *fleet.Host
	// lasting counts the causes that waiting does not end, and temporary the others.
	lasting, temporary int
	// short sums, over resources, the missing thousandths of each request.
	short int64
}

func (a distance) compare(b distance) int {
	return cmp.Or(
		cmp.Compare(a.lasting, b.lasting),
		cmp.Compare(a.temporary, b.temporary),
		cmp.Compare(a.short, b.short),
		cmp.Compare(a.host.Tasks(), b.host.Tasks()),
	)
}

// survey is what the filters say of one demand on every host.
type survey struct {
	causes []*causeTally
	// nearest is in order of distance, then of id.
	nearest []distance
	// restorable is the nearest host that would suit the demand if it were in service and empty, or nil.
	restorable *fleet.Host
}

func (x *Index) survey(d *Demand) survey {
	var s survey
	var here, restorable distance
	var suits bool
	byCause := map[refusal]*causeTally{}
	note := func(r refusal) bool {
		tally := byCause[r]
		if tally == nil {
			tally = &causeTally{refusal: r}
			byCause[r] = tally
			s.causes = append(s.causes, tally)
		}
		here.short += tally.add(here.host, d)
		suits = suits && (!r.code.Lasting() || outOfService(r.code))
		// Nothing says that a lost host will return.
		if r.code.Lasting() || r.code == activity.HostLost {
			here.lasting++
		} else {
			here.temporary++
		}
		return true
	}
	for _, h := range x.Hosts() {
		here = distance{host: h}
		suits = true
		runFilters(h, d, note)
		if suits && (restorable.host == nil || here.compare(restorable) < 0) {
			restorable = here
		}
		at := len(s.nearest)
		for at > 0 && here.compare(s.nearest[at-1]) < 0 {
			at--
		}
		if at < maxNearest {
			s.nearest = slices.Insert(s.nearest, at, here)
			s.nearest = s.nearest[:min(len(s.nearest), maxNearest)]
		}
	}
	s.restorable = restorable.host
	return s
}

// Diagnose says why no host takes d. It looks at every host, so it belongs off the path of a placement.
func (x *Index) Diagnose(d *Demand) Diagnosis {
	if len(x.hosts) == 0 {
		return Diagnosis{
			Summary: "the pool has no hosts. Waiting helps only if an agent joins.",
			Reasons: []activity.Reason{{Code: activity.NoHosts, Hosts: []string{}, Detail: "no agent has joined the pool"}},
		}
	}
	s := x.survey(d)
	helps := s.nearest[0].lasting == 0
	decides := func(c *causeTally) bool { return c.code.Lasting() != helps }
	slices.SortStableFunc(s.causes, func(a, b *causeTally) int {
		return cmp.Or(boolcmp.TrueFirst(decides(a), decides(b)), cmp.Compare(b.count, a.count))
	})
	diagnosis := Diagnosis{Summary: x.summary(s, d), WaitingHelps: helps, Reasons: make([]activity.Reason, len(s.causes))}
	for i, c := range s.causes {
		diagnosis.Reasons[i] = c.reason(d)
	}
	if usesTopology(d.planner) {
		tree := x.topologyTree()
		r := x.topologyRequest(d)
		diagnosis.Excluded = tree.Exclusions(&r)
	}
	for _, near := range s.nearest {
		diagnosis.Nearest = append(diagnosis.Nearest, nearHost(near.host, d))
	}
	return diagnosis
}

// add counts a host, and returns the thousandths of the request that it lacks.
func (c *causeTally) add(h *fleet.Host, d *Demand) (short int64) {
	c.count++
	if len(c.hosts) < activity.MaxNamedHosts {
		c.hosts = append(c.hosts, h)
	}
	if c.code == activity.Busy || c.code == activity.TooSmall {
		has := offered(c.refusal, h, d)
		if c.mostAt == nil || has > c.most {
			c.most, c.mostAt = has, h
		}
		return 1000 - int64(1000*float64(has)/float64(max(1, d.Need.Of(c.subject))))
	}
	if c.moreValues {
		return 0
	}
	for _, value := range foundInstead(c.refusal, h) {
		switch {
		case value == "":
			c.someNone = true
		case slices.Contains(c.values, value):
		case len(c.values) < maxValues:
			c.values = append(c.values, value)
		default:
			c.moreValues = true
		}
	}
	return 0
}

func (c *causeTally) reason(d *Demand) activity.Reason {
	r := activity.Reason{Code: c.code, Subject: c.subject, Count: c.count, Detail: detailOverHosts(c, d)}
	for _, h := range c.hosts {
		r.Hosts = append(r.Hosts, h.ID())
	}
	return r
}

// offered returns what h has of the resource that r is about.
func offered(r refusal, h *fleet.Host, d *Demand) api.Quantity {
	if r.code == activity.TooSmall {
		return capacityFor(h, d, r.subject)
	}
	return available(h, d, r.subject)
}

// foundInstead returns what h has in place of what was asked for, or who holds it.
func foundInstead(r refusal, h *fleet.Host) []string {
	spec := h.Spec()
	at := fleet.LocationOf(spec)
	switch r.code { //nolint:exhaustive // The other causes have nothing to name.
	case activity.WrongZone, activity.ZoneAvoided, activity.ZoneDisabled:
		return []string{at[fleet.Zone]}
	case activity.WrongPod, activity.PodAvoided, activity.PodDisabled:
		return []string{at[fleet.Pod]}
	case activity.WrongCluster, activity.ClusterAvoided, activity.ClusterDisabled:
		return []string{at[fleet.Cluster]}
	case activity.OverThreshold, activity.BeyondThreshold:
		return []string{at.Path(fleet.Cluster)}
	case activity.LabelMismatch:
		return []string{spec.Labels[r.subject]}
	case activity.MissingTag:
		return spec.Tags
	case activity.HostPaused:
		return []string{h.ShortOf}
	case activity.HeldByTask:
		return []string{h.Hold().Task}
	case activity.HeldByContext:
		return []string{h.Hold().Context}
	case activity.HostReserved:
		return []string{h.ReservedFor}
	}
	return nil
}

func nearHost(h *fleet.Host, d *Demand) activity.NearHost {
	near := activity.NearHost{Host: h.ID(), Blockers: Refusals(h, d)}
	// With a hold or a count in the way every task is a holder. Otherwise they are
	// those that use a resource that is short, the largest first.
	var everyone bool
	var short []string
	runFilters(h, d, func(r refusal) bool {
		switch r.code { //nolint:exhaustive // No task is behind the other causes.
		case activity.Busy:
			short = append(short, r.subject)
			// Even work that asks for no cpu keeps a core from being dedicated.
			everyone = everyone || d.Dedicated && r.subject == api.CPU
		case activity.HeldByTask, activity.HeldByContext, activity.NotEmpty, activity.TaskLimit:
			everyone = true
		}
		return true
	})
	var claims []fleet.Claim
	for c := range h.Claims() {
		uses := func(resource string) bool { return c.Need.Of(resource) > 0 }
		if everyone || slices.ContainsFunc(short, uses) {
			claims = append(claims, c)
		}
	}
	if len(short) > 0 {
		slices.SortStableFunc(claims, func(a, b fleet.Claim) int { return cmp.Compare(b.Need.Of(short[0]), a.Need.Of(short[0])) })
	}
	for _, c := range claims[:min(len(claims), maxHolders)] {
		near.Holders = append(near.Holders, activity.Holder{Task: c.Task, Context: c.Context, Resources: h.Booked(c).Resources()})
	}
	return near
}

// Causes is equal for two diagnoses that differ only in numbers and names or,
// where waiting does not help, in what happens to be running.
func (d Diagnosis) Causes() string {
	var causes []string
	for _, r := range d.Reasons {
		if d.WaitingHelps || r.Code.Lasting() || r.Code == activity.HostLost {
			causes = append(causes, string(r.Code)+":"+r.Subject)
		}
	}
	slices.Sort(causes)
	return strings.Join(causes, "\n")
}
