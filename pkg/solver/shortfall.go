package solver

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// shortfalls explains each replica that has no valid place. The state is the one
// taken over from the result, and b its books. The state is of no use afterwards.
func (s *state) shortfalls(b *books) []activity.Shortfall {
	// A replica that is kept on an overflowing host has no valid place either.
	before := s.snapshot()
	s.evict(true)
	d := diagnoser{books: b, state: s, byService: map[int32][]fold{}, byAmount: map[amount][]fold{}}
	all := make([]activity.Shortfall, 0, s.empties())
	for p := range int32(len(s.parts)) {
		slots, first := s.siblings(p)
		if !slices.ContainsFunc(slots, isEmpty) {
			continue
		}
		svc := s.serviceOf(p)
		short := activity.Shortfall{Service: svc.Name, Partition: s.number(p)}
		short.Summary, short.Reasons = d.diagnose(p, slots)
		left, total := make([]int, len(svc.roles)), 0
		for i, role := range svc.roles {
			left[i] = role.Count
		}
		for _, old := range s.start[p] {
			if total++; old.role >= 0 {
				left[old.role]--
			}
			if !slices.ContainsFunc(slots, func(sl slot) bool { return sl.host == old.host }) {
				stays := short
				stays.Role, stays.Stays = s.roleName(p, old.role), s.hosts[old.host].ID
				why := s.unsuited(p, old.host)
				if slices.Contains(before[first:][:len(slots)], old.host) {
					why = b.overflows(p, old.host)
				}
				stays.Summary = "it stays though " + cmp.Or(why, "it breaks a rule on "+stays.Stays) + ": " + short.Summary
				all = append(all, stays)
			}
		}
		for role, n := range left {
			for ; n > 0 && total < len(slots); n, total = n-1, total+1 {
				short.Role = svc.roles[role].Name
				all = append(all, short)
			}
		}
	}
	return all
}

// fold is one cause over all hosts.
type fold struct {
	activity.Reason
	// phrase is its part of a summary.
	phrase string
}

type amount struct {
	dimension int
	need      int64
}

// diagnoser folds refusals. A host counts under each of its causes, so each fold
// depends on one thing, such as the service or an amount, and is worked out once.
type diagnoser struct {
	*books
	state     *state
	byService map[int32][]fold
	byAmount  map[amount][]fold
	// byFree and byCapacity sort the hosts, for each dimension.
	byFree, byCapacity [][]int32
	shortages          map[*class][]fold
}

func (d *diagnoser) diagnose(p int32, slots []slot) (string, []activity.Reason) {
	if len(d.hosts) == 0 {
		return "the pool has no hosts.", []activity.Reason{{Code: activity.NoHosts, Hosts: []string{}, Detail: "the pool has no hosts"}}
	}
	folds := append(d.siblingFolds(p, slots), d.serviceFolds(p)...)
	for dim, need := range d.size(p)[:len(d.dims)] {
		folds = append(folds, d.amountFolds(amount{dim, need})...)
	}
	if barred := d.barred[p]; len(barred) > 0 {
		folds = append(folds, d.fold(cause{code: activity.Barred}, len(barred), slices.Sorted(slices.Values(barred)), "the service bars the partition from these hosts"))
	}
	if len(d.opt.Constraints) > 0 {
		folds = append(folds, d.foldHosts(d.serviceOf(p), func(h int32, refuse func(cause) bool) {
			if r := d.objection(p, h); r != (Refusal{}) {
				refuse(cause{code: r.Code, detail: r.Detail})
			}
		})...)
	}
	slices.SortStableFunc(folds, func(a, b fold) int { return b.Count - a.Count })
	var text strings.Builder
	reasons := make([]activity.Reason, 0, len(folds)+1)
	for _, short := range d.shortage(d.serviceOf(p).class) {
		if dim := slices.Index(d.dims, short.Subject); dim < 0 || d.size(p)[dim] > 0 {
			reasons = append(reasons, short.Reason)
			text.WriteString(short.phrase + ", and ")
		}
	}
	if len(d.hosts) == 1 {
		text.WriteString("the only host cannot take it (")
	} else {
		text.WriteString("none of the " + strconv.Itoa(len(d.hosts)) + " hosts can take it (")
	}
	for i, f := range folds {
		if reasons = append(reasons, f.Reason); i > 0 {
			text.WriteString(", ")
		}
		text.WriteString(f.phrase)
	}
	return text.String() + ").", reasons
}

// fold makes a fold of n hosts. first has the lowest of them, in order.
func (d *diagnoser) fold(c cause, n int, first []int32, detail string) fold {
	names := make([]string, min(len(first), activity.MaxNamedHosts))
	for i := range names {
		names[i] = d.hosts[first[i]].ID
	}
	return fold{activity.Reason{Code: c.code, Subject: c.subject, Count: n, Hosts: names, Detail: detail}, strconv.Itoa(n) + " " + c.phrase()}
}

// foldHosts asks every host.
func (d *diagnoser) foldHosts(svc *service, ask func(h int32, refuse func(cause) bool)) []fold {
	var causes []cause
	var hosts [][]int32
	for h := range int32(len(d.hosts)) {
		ask(h, func(c cause) bool {
			i := slices.IndexFunc(causes, func(known cause) bool { return known.code == c.code && known.subject == c.subject })
			if i < 0 {
				i, causes, hosts = len(causes), append(causes, c), append(hosts, nil)
			}
			if n := len(hosts[i]); n == 0 || hosts[i][n-1] != h {
				hosts[i] = append(hosts[i], h)
			}
			return true
		})
	}
	folds := make([]fold, len(causes))
	for i, c := range causes {
		folds[i] = d.fold(c, len(hosts[i]), hosts[i], cmp.Or(c.detail, svc.detail(c)))
	}
	return folds
}

func (s *service) detail(c cause) string {
	switch c.code {
	case activity.MissingTag:
		return "asks for tag " + c.subject
	case activity.LabelMismatch:
		return "asks for label " + c.subject + " " + s.Require[c.subject].String()
	case activity.ServiceLimit:
		return "the service allows " + phrase.Counted(s.MaxPerHost, "replica") + " on a host"
	default:
		return "these hosts are " + c.phrase()
	}
}

func (d *diagnoser) serviceFolds(p int32) []fold {
	i := d.parts[p].service
	if folds, known := d.byService[i]; known {
		return folds
	}
	d.byService[i] = d.foldHosts(&d.services[i], func(h int32, refuse func(cause) bool) {
		switch at := d.hosts[h]; {
		case at.Closed != "":
			refuse(cause{code: at.Closed})
		case at.Disabled:
			refuse(cause{code: activity.HostDisabled})
		case at.Offline:
			refuse(cause{code: activity.HostLost})
		}
		if d.free(h, len(d.dims)) == 0 {
			refuse(cause{code: activity.TaskLimit})
		}
		if d.excessChange(i, h, 1) > 0 {
			refuse(cause{code: activity.ServiceLimit})
		}
		d.mismatches(&d.services[i], h, refuse)
	})
	return d.byService[i]
}

func (d *diagnoser) siblingFolds(p int32, slots []slot) []fold {
	svc := d.serviceOf(p)
	var holders, domains, neighbours []int32
	for _, sl := range slots {
		if sl.host != none {
			holders, domains = append(holders, sl.host), append(domains, svc.domains.of[sl.host])
		}
	}
	if len(holders) == 0 {
		return nil
	}
	slices.Sort(holders)
	slices.Sort(domains)
	folds := []fold{d.fold(cause{code: activity.SameHost}, len(holders), holders, "a host holds one replica of a partition")}
	n := -len(holders)
	for _, domain := range slices.Compact(domains) {
		hosts := svc.domains.hosts[domain]
		n += len(hosts)
		neighbours = append(neighbours, hosts[:min(len(hosts), activity.MaxNamedHosts+len(holders))]...)
	}
	if n > 0 {
		neighbours = slices.DeleteFunc(neighbours, func(h int32) bool { return slices.Contains(holders, h) })
		slices.Sort(neighbours)
		folds = append(folds, d.fold(cause{code: activity.SameDomain, subject: svc.domainName()}, n, neighbours, "the service has one replica of a partition in each "+svc.domainName()))
	}
	return folds
}

func (d *diagnoser) free(h int32, dim int) int64 {
	return max(0, d.row(h)[dim].capacity-d.row(h)[dim].used)
}

func (d *diagnoser) sortHosts(key func(h int32) int64) []int32 {
	hosts := make([]int32, len(d.hosts))
	for h := range hosts {
		hosts[h] = int32(h)
	}
	slices.SortFunc(hosts, func(a, b int32) int { return cmp.Or(cmp.Compare(key(a), key(b)), int(b-a)) })
	return hosts
}

// amountFolds folds the hosts that are too small for an amount, and those that have too little of it free.
func (d *diagnoser) amountFolds(a amount) []fold {
	if folds, known := d.byAmount[a]; known || a.need == 0 {
		return folds
	}
	for dim := len(d.byFree); dim < len(d.dims); dim++ {
		d.byFree = append(d.byFree, d.sortHosts(func(h int32) int64 { return d.free(h, dim) }))
		d.byCapacity = append(d.byCapacity, d.sortHosts(func(h int32) int64 { return d.row(h)[dim].capacity }))
	}
	name, byFree, byCapacity := d.dims[a.dimension], d.byFree[a.dimension], d.byCapacity[a.dimension]
	capacity := func(h int32) int64 { return d.row(h)[a.dimension].capacity }
	small := sort.Search(len(d.hosts), func(i int) bool { return capacity(byCapacity[i]) >= a.need })
	short := sort.Search(len(d.hosts), func(i int) bool { return d.free(byFree[i], a.dimension) >= a.need })
	first := func(n int, busy bool) (hosts []int32) {
		for h := int32(0); len(hosts) < min(n, activity.MaxNamedHosts); h++ {
			if d.free(h, a.dimension) < a.need && (capacity(h) >= a.need) == busy {
				hosts = append(hosts, h)
			}
		}
		return hosts
	}
	text := func(q int64) string {
		if q == 0 {
			return "none"
		}
		return api.Quantity(q).Text(name)
	}
	asks := "asks for " + name + " " + text(a.need)
	var folds []fold
	if small > 0 {
		h := byCapacity[small-1]
		folds = append(folds, d.fold(cause{code: activity.TooSmall, subject: name}, small, first(small, false),
			asks+"; the largest of these hosts, "+d.hosts[h].ID+", has "+text(capacity(h))))
	}
	if n := short - small; n > 0 {
		for capacity(byFree[short-1]) < a.need {
			short--
		}
		h := byFree[short-1]
		folds = append(folds, d.fold(cause{code: activity.Busy, subject: name}, n, first(n, true),
			asks+"; the most free on these hosts is "+text(d.free(h, a.dimension))+", on "+d.hosts[h].ID))
	}
	d.byAmount[a] = folds
	return folds
}

// shortage names the dimensions in which a class's hosts together have less than the
// services ask that can use no others. Failing that, it names those of the whole pool.
func (d *diagnoser) shortage(c *class) []fold {
	if folds, known := d.shortages[c]; known {
		return folds
	}
	if d.shortages == nil {
		d.shortages = map[*class][]fold{}
	}
	var hosts []int32
	for h := range int32(len(d.hosts)) {
		if d.hosts[h].active && (c == nil || c.has[h]) {
			hosts = append(hosts, h)
		}
	}
	var folds []fold
	demand := d.confinedTo(c)
	for dim := range d.width {
		room := 0.0
		for _, h := range hosts {
			cell, fixed := d.row(h)[dim], d.empty[int(h)*d.width+dim].used
			if !d.hosts[h].open {
				cell.capacity = min(cell.capacity, cell.used)
			}
			room += float64(max(0, cell.capacity-fixed))
		}
		if demand[dim] <= room || len(hosts) == 0 {
			continue
		}
		name := "max_tasks"
		if dim < len(d.dims) {
			name = d.dims[dim]
		}
		text := func(q float64) string { return api.Quantity(min(q, 2*maxTotal)).Text(name) }
		f := d.fold(cause{code: activity.PoolShort, subject: name}, len(hosts), hosts,
			fmt.Sprintf("%s is short by %s: replicas ask these hosts for %s, and they have %s for them", name, text(demand[dim]-room), text(demand[dim]), text(room)))
		f.phrase = fmt.Sprintf("the pool is short of %s by %s", name, text(demand[dim]-room))
		folds = append(folds, f)
	}
	if len(folds) == 0 && c != nil && len(hosts) > 0 {
		folds = d.shortage(nil)
	}
	d.shortages[c] = folds
	return folds
}

// confinedTo sums the replicas that can use only a class's hosts, or any host if it is nil.
func (d *diagnoser) confinedTo(c *class) []float64 {
	confined := make([]bool, len(d.classes))
	for i, other := range d.classes {
		confined[i] = len(other.hosts) > 0 && (c == nil || !slices.ContainsFunc(other.hosts, func(h int32) bool { return !c.has[h] }))
	}
	demand := make([]float64, d.width)
	for _, sl := range d.state.slots {
		if confined[d.serviceOf(sl.part).class.index] && (sl.host == none || !d.hosts[sl.host].away) {
			for dim, need := range d.size(sl.part) {
				demand[dim] += float64(need)
			}
		}
	}
	return demand
}
