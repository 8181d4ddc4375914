package placement

import (
	"cmp"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/placement/fleet"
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
	// Reasons has the most widespread cause first, among those that decide: the
	// passing ones if waiting helps, and otherwise the lasting ones.
	Reasons []activity.Reason
	Nearest []activity.NearHost
	// Excluded lists the first zones, pods and clusters that a topology planner rules out.
	Excluded []activity.Exclusion
	// WaitingHelps is true if a host in touch is blocked only by causes that pass.
	WaitingHelps bool
}

// fold gathers one cause over all hosts.
type fold struct {
	refusal
	count int
	hosts []*fleet.Host
	// most is the largest offer of the resource, and mostAt where it is.
	most   api.Quantity
	mostAt *fleet.Host
	// values lists what the hosts have instead, or who holds them.
	values               []string
	moreValues, someNone bool
}

// distance says how far a host is from taking a demand.
type distance struct {
	host             *fleet.Host
	lasting, passing int
	// short sums, over resources, the missing thousandths of each request.
	short int64
}

func (a distance) compare(b distance) int {
	return cmp.Or(cmp.Compare(a.lasting, b.lasting), cmp.Compare(a.passing, b.passing),
		cmp.Compare(a.short, b.short), cmp.Compare(a.host.Tasks(), b.host.Tasks()))
}

// Diagnose looks at every host, so it belongs off the path of a placement.
func (x *Index) Diagnose(d *Demand) Diagnosis {
	var folds []*fold
	var nearest []distance
	var here distance
	// idle is the first of the hosts that suit d and have the fewest causes for being out of service.
	var idle distance
	var suits bool
	byCause := map[refusal]*fold{}
	note := func(r refusal) bool {
		f := byCause[r]
		if f == nil {
			f = &fold{refusal: r}
			byCause[r], folds = f, append(folds, f)
		}
		here.short += f.add(here.host, d)
		suits = suits && (!r.code.Lasting() || outOfService(r.code))
		// Nothing says that a lost host will return.
		if r.code.Lasting() || r.code == activity.HostLost {
			here.lasting++
		} else {
			here.passing++
		}
		return true
	}
	for _, h := range x.Hosts() {
		here, suits = distance{host: h}, true
		refusals(h, d, note)
		if suits && (idle.host == nil || here.compare(idle) < 0) {
			idle = here
		}
		at := len(nearest)
		for at > 0 && here.compare(nearest[at-1]) < 0 {
			at--
		}
		if at < maxNearest {
			nearest = slices.Insert(nearest, at, here)
			nearest = nearest[:min(len(nearest), maxNearest)]
		}
	}
	if len(nearest) == 0 {
		return Diagnosis{
			Summary: "the pool has no hosts. Waiting helps only if an agent joins.",
			Reasons: []activity.Reason{{Code: activity.NoHosts, Hosts: []string{}, Detail: "no agent has joined the pool"}},
		}
	}
	helps := nearest[0].lasting == 0
	slices.SortStableFunc(folds, func(a, b *fold) int {
		decides := lastingFirst(a.code, b.code)
		if helps {
			decides = -decides
		}
		return cmp.Or(decides, cmp.Compare(b.count, a.count))
	})
	diagnosis := Diagnosis{
		Summary: x.summary(folds, nearest[0], idle.host, d), WaitingHelps: helps,
		Reasons: make([]activity.Reason, len(folds)),
	}
	for i, f := range folds {
		diagnosis.Reasons[i] = f.reason(d)
	}
	if byTopology(d.planner) {
		diagnosis.Excluded = x.exclusions(d)
	}
	for _, near := range nearest {
		diagnosis.Nearest = append(diagnosis.Nearest, nearHost(near.host, d))
	}
	return diagnosis
}

// add counts a host, and returns the thousandths of the request that it lacks.
func (f *fold) add(h *fleet.Host, d *Demand) (short int64) {
	if f.count++; len(f.hosts) < activity.MaxNamedHosts {
		f.hosts = append(f.hosts, h)
	}
	if f.code == activity.Busy || f.code == activity.TooSmall {
		has := offered(f.refusal, h, d)
		if f.mostAt == nil || has > f.most {
			f.most, f.mostAt = has, h
		}
		return 1000 - int64(1000*float64(has)/float64(d.Need.Of(f.subject)))
	}
	if f.moreValues {
		return 0
	}
	for _, value := range found(f.refusal, h) {
		switch {
		case value == "":
			f.someNone = true
		case slices.Contains(f.values, value):
		case len(f.values) < maxValues:
			f.values = append(f.values, value)
		default:
			f.moreValues = true
		}
	}
	return 0
}

func (f *fold) reason(d *Demand) activity.Reason {
	r := activity.Reason{Code: f.code, Subject: f.subject, Count: f.count, Detail: overHosts(f, d)}
	for _, h := range f.hosts {
		r.Hosts = append(r.Hosts, h.ID())
	}
	return r
}

// offered returns what h has of the resource that r is about.
func offered(r refusal, h *fleet.Host, d *Demand) api.Quantity {
	if r.code == activity.TooSmall {
		return h.Capacity().Of(r.subject)
	}
	return offer(h, d, r.subject)
}

// found returns what h has in place of what was asked for, or who holds it.
func found(r refusal, h *fleet.Host) []string {
	spec, at := h.Spec(), placeOf(h.Spec())
	switch r.code { //nolint:exhaustive // The other causes have nothing to name.
	case activity.WrongZone, activity.ZoneAvoided, activity.ZoneDisabled:
		return []string{at[zoneLevel]}
	case activity.WrongPod, activity.PodAvoided, activity.PodDisabled:
		return []string{at[podLevel]}
	case activity.WrongCluster, activity.ClusterAvoided, activity.ClusterDisabled:
		return []string{at[clusterLevel]}
	case activity.OverThreshold, activity.BeyondThreshold:
		return []string{at.path(clusterLevel)}
	case activity.LabelMismatch:
		return []string{spec.Labels[r.subject]}
	case activity.MissingTag:
		return spec.Tags
	case activity.HostPaused:
		return []string{h.Short}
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
	var scarce []string
	refusals(h, d, func(r refusal) bool {
		switch r.code { //nolint:exhaustive // No task is behind the other causes.
		case activity.Busy:
			scarce = append(scarce, r.subject)
		case activity.HeldByTask, activity.HeldByContext, activity.NotEmpty, activity.TaskLimit:
			everyone = true
		}
		return true
	})
	claims := slices.DeleteFunc(slices.Collect(h.Claims()), func(c fleet.Claim) bool {
		return !everyone && !slices.ContainsFunc(scarce, func(name string) bool { return c.Need.Of(name) > 0 })
	})
	if len(scarce) > 0 {
		slices.SortStableFunc(claims, func(a, b fleet.Claim) int { return cmp.Compare(b.Need.Of(scarce[0]), a.Need.Of(scarce[0])) })
	}
	for _, c := range claims[:min(len(claims), maxHolders)] {
		near.Holders = append(near.Holders, activity.Holder{Task: c.Task, Context: c.Context, Resources: c.Need.Resources()})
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
