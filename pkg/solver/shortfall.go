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

// shortfalls explains each replica that has no valid place. The state must have been made from
// the result, and actual is the result's usage. The state is of no use afterwards.
func (s *state) shortfalls(actual *usage) []activity.Shortfall {
	// A replica that is kept on an overflowing host has no valid place either.
	beforeEviction := s.snapshot()
	s.evict(true)
	d := newDiagnoser(actual, s.slots)
	all := make([]activity.Shortfall, 0, s.emptySlots())
	for p := range s.partCount() {
		slots, first := s.slotsOf(p)
		if !slices.ContainsFunc(slots, isEmpty) {
			continue
		}
		svc := s.serviceOf(p)
		short := activity.Shortfall{Service: svc.Name, Partition: s.number(p)}
		short.Summary, short.Reasons = d.diagnose(p, slots)

		// First come the replicas that stay against a rule.
		vacancies := svc.roleCounts()
		for _, old := range s.start[p] {
			if old.role >= 0 {
				vacancies[old.role]--
			}
			if slices.ContainsFunc(slots, func(sl slot) bool { return sl.host == old.host }) {
				continue
			}
			why := s.whyUnsuited(p, old.host)
			if evicted := slices.Contains(beforeEviction[first:][:len(slots)], old.host); evicted {
				why = actual.whyOverflows(p, old.host)
			}
			stays := short
			stays.Role = s.roleName(p, old.role)
			stays.Stays = s.hosts[old.host].ID
			stays.Summary = "it stays though " + cmp.Or(why, "it breaks a rule on "+stays.Stays) + ": " + short.Summary
			all = append(all, stays)
		}
		// Then those that do not exist.
		missing := len(slots) - len(s.start[p])
		for role, vacant := range vacancies {
			for range min(vacant, missing) {
				short.Role = svc.roles[role].Name
				all = append(all, short)
				missing--
			}
		}
	}
	return all
}

// finding is one cause over all hosts.
type finding struct {
	activity.Reason
	// phrase is its part of a summary.
	phrase string
}

// request is an amount of one dimension.
type request struct {
	dim  int
	need int64
}

// diagnoser sums up the hosts' refusals. A host counts under each of its causes, so each finding
// depends on one thing, such as the service or a request, and is worked out once.
type diagnoser struct {
	*usage
	slots     []slot
	byService map[int32][]finding
	byRequest map[request][]finding
	byClass   map[*class][]finding
	// byFree and byCapacity have the hosts in ascending order, for each dimension. They are made on first use.
	byFree, byCapacity [][]int32
}

func newDiagnoser(u *usage, slots []slot) *diagnoser {
	return &diagnoser{
		usage:     u,
		slots:     slots,
		byService: map[int32][]finding{},
		byRequest: map[request][]finding{},
		byClass:   map[*class][]finding{},
	}
}

// diagnose says why no host takes another replica of a partition, which has the given slots.
func (d *diagnoser) diagnose(p int32, slots []slot) (summary string, reasons []activity.Reason) {
	if len(d.hosts) == 0 {
		return "the pool has no hosts.", []activity.Reason{{Code: activity.NoHosts, Hosts: []string{}, Detail: "the pool has no hosts"}}
	}
	findings := d.findings(p, slots)
	var text strings.Builder
	reasons = make([]activity.Reason, 0, len(findings)+1)
	for _, short := range d.shortages(d.serviceOf(p).class) {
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
	for i, f := range findings {
		reasons = append(reasons, f.Reason)
		if i > 0 {
			text.WriteString(", ")
		}
		text.WriteString(f.phrase)
	}
	return text.String() + ").", reasons
}

// findings lists the hosts' refusals, the most widespread first.
func (d *diagnoser) findings(p int32, slots []slot) []finding {
	findings := append(d.spreadFindings(p, slots), d.serviceFindings(d.parts[p].service)...)
	for dim, need := range d.size(p)[:len(d.dims)] {
		findings = append(findings, d.requestFindings(request{dim, need})...)
	}
	if barred := slices.Sorted(slices.Values(d.barred[p])); len(barred) > 0 {
		const detail = "the service bars the partition from these hosts"
		findings = append(findings, d.newFinding(cause{code: activity.Barred}, len(barred), barred, detail))
	}
	if len(d.opt.Constraints) > 0 {
		findings = append(findings, d.askEveryHost(d.serviceOf(p), func(h int32, refuse func(cause) bool) {
			if r := d.checkConstraints(p, h); r != (Refusal{}) {
				refuse(cause{code: r.Code, detail: r.Detail})
			}
		})...)
	}
	slices.SortStableFunc(findings, func(a, b finding) int { return b.Count - a.Count })
	return findings
}

// newFinding is for a cause that n hosts have. first has the lowest of them, in order.
func (d *diagnoser) newFinding(c cause, n int, first []int32, detail string) finding {
	names := make([]string, min(len(first), activity.MaxNamedHosts))
	for i := range names {
		names[i] = d.hosts[first[i]].ID
	}
	return finding{
		Reason: activity.Reason{Code: c.code, Subject: c.subject, Count: n, Hosts: names, Detail: detail},
		phrase: strconv.Itoa(n) + " " + c.phrase(),
	}
}

// askEveryHost groups the causes that ask gives by their code and subject.
func (d *diagnoser) askEveryHost(svc *service, ask func(h int32, refuse func(cause) bool)) []finding {
	var causes []cause
	var hosts [][]int32
	for h := range d.hostCount() {
		ask(h, func(c cause) bool {
			i := slices.IndexFunc(causes, func(known cause) bool { return known.code == c.code && known.subject == c.subject })
			if i < 0 {
				i = len(causes)
				causes = append(causes, c)
				hosts = append(hosts, nil)
			}
			if n := len(hosts[i]); n == 0 || hosts[i][n-1] != h {
				hosts[i] = append(hosts[i], h)
			}
			return true
		})
	}
	findings := make([]finding, len(causes))
	for i, c := range causes {
		findings[i] = d.newFinding(c, len(hosts[i]), hosts[i], cmp.Or(c.detail, svc.detail(c)))
	}
	return findings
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

// serviceFindings has the causes that are the same for all of a service's partitions.
func (d *diagnoser) serviceFindings(service int32) []finding {
	if findings, known := d.byService[service]; known {
		return findings
	}
	svc := &d.services[service]
	d.byService[service] = d.askEveryHost(svc, func(h int32, refuse func(cause) bool) {
		switch at := d.hosts[h]; {
		case at.Closed == activity.Busy:
			refuse(cause{code: at.Closed, subject: api.CPU, detail: "every core is dedicated to a task"})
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
		if d.overLimitChange(service, h, 1) > 0 {
			refuse(cause{code: activity.ServiceLimit})
		}
		d.checkHost(svc, h, refuse)
	})
	return d.byService[service]
}

// spreadFindings has the hosts that hold the partition, and those in their fault domains.
func (d *diagnoser) spreadFindings(p int32, slots []slot) []finding {
	svc := d.serviceOf(p)
	var holders, domains []int32
	for _, sl := range slots {
		if sl.host != none {
			holders = append(holders, sl.host)
			domains = append(domains, svc.domains.of[sl.host])
		}
	}
	if len(holders) == 0 {
		return nil
	}
	slices.Sort(holders)
	slices.Sort(domains)
	findings := []finding{d.newFinding(cause{code: activity.SameHost}, len(holders), holders, "a host holds one replica of a partition")}

	// neighbours takes only as many of each domain as could be named.
	var neighbours []int32
	inDomains := 0
	for _, domain := range slices.Compact(domains) {
		hosts := svc.domains.hosts[domain]
		inDomains += len(hosts)
		neighbours = append(neighbours, hosts[:min(len(hosts), activity.MaxNamedHosts+len(holders))]...)
	}
	if n := inDomains - len(holders); n > 0 {
		neighbours = slices.DeleteFunc(neighbours, func(h int32) bool { return slices.Contains(holders, h) })
		slices.Sort(neighbours)
		detail := "the service has one replica of a partition in each " + svc.domainName()
		findings = append(findings, d.newFinding(cause{code: activity.SameDomain, subject: svc.domainName()}, n, neighbours, detail))
	}
	return findings
}

func (d *diagnoser) free(h int32, dim int) int64 {
	return max(0, d.row(h)[dim].capacity-d.row(h)[dim].used)
}

// sortHosts puts the lowest id last among equals.
func (d *diagnoser) sortHosts(key func(h int32) int64) []int32 {
	hosts := numbersBelow(len(d.hosts))
	slices.SortFunc(hosts, func(a, b int32) int { return cmp.Or(cmp.Compare(key(a), key(b)), int(b-a)) })
	return hosts
}

// requestFindings has the hosts that are too small for a request, and the others that have too little free.
func (d *diagnoser) requestFindings(r request) []finding {
	if findings, known := d.byRequest[r]; known || r.need == 0 {
		return findings
	}
	if d.byFree == nil {
		for dim := range d.dims {
			d.byFree = append(d.byFree, d.sortHosts(func(h int32) int64 { return d.free(h, dim) }))
			d.byCapacity = append(d.byCapacity, d.sortHosts(func(h int32) int64 { return d.row(h)[dim].capacity }))
		}
	}
	name := d.dims[r.dim]
	byFree, byCapacity := d.byFree[r.dim], d.byCapacity[r.dim]
	isSmall := func(h int32) bool { return d.row(h)[r.dim].capacity < r.need }
	isShort := func(h int32) bool { return d.free(h, r.dim) < r.need }
	isBusy := func(h int32) bool { return isShort(h) && !isSmall(h) }
	small := sort.Search(len(d.hosts), func(i int) bool { return !isSmall(byCapacity[i]) })
	short := sort.Search(len(d.hosts), func(i int) bool { return !isShort(byFree[i]) })
	text := func(q int64) string {
		if q == 0 {
			return "none"
		}
		return api.Quantity(q).Text(name)
	}
	asks := "asks for " + name + " " + text(r.need)

	var findings []finding
	if small > 0 {
		h := byCapacity[small-1]
		detail := asks + "; the largest of these hosts, " + d.hosts[h].ID + ", has " + text(d.row(h)[r.dim].capacity)
		findings = append(findings, d.newFinding(cause{code: activity.TooSmall, subject: name}, small, firstHosts(small, isSmall), detail))
	}
	if busy := short - small; busy > 0 {
		last := short - 1
		for isSmall(byFree[last]) {
			last--
		}
		h := byFree[last]
		detail := asks + "; the most free on these hosts is " + text(d.free(h, r.dim)) + ", on " + d.hosts[h].ID
		findings = append(findings, d.newFinding(cause{code: activity.Busy, subject: name}, busy, firstHosts(busy, isBusy), detail))
	}
	d.byRequest[r] = findings
	return findings
}

// firstHosts returns as many as a reason names of the n hosts that match.
func firstHosts(n int, match func(h int32) bool) (hosts []int32) {
	for h := int32(0); len(hosts) < min(n, activity.MaxNamedHosts); h++ {
		if match(h) {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

// shortages names the dimensions in which a class's hosts together have less than is asked by the
// services that can use no others. Failing that, it names those of the whole pool, which is the nil class.
func (d *diagnoser) shortages(c *class) []finding {
	if findings, known := d.byClass[c]; known {
		return findings
	}
	var hosts []int32
	for h := range d.hostCount() {
		if d.hosts[h].active && (c == nil || c.has[h]) {
			hosts = append(hosts, h)
		}
	}
	var findings []finding
	if len(hosts) > 0 {
		for dim, demand := range d.demandConfinedTo(c) {
			if room := d.roomForReplicas(hosts, dim); demand > room {
				findings = append(findings, d.shortage(hosts, dim, demand, room))
			}
		}
		if len(findings) == 0 && c != nil {
			findings = d.shortages(nil)
		}
	}
	d.byClass[c] = findings
	return findings
}

func (d *diagnoser) shortage(hosts []int32, dim int, demand, room float64) finding {
	name := "max_tasks"
	if dim < len(d.dims) {
		name = d.dims[dim]
	}
	text := func(q float64) string { return api.Quantity(min(q, 2*maxTotal)).Text(name) }
	detail := fmt.Sprintf("%s is short by %s: replicas ask these hosts for %s, and they have %s for them",
		name, text(demand-room), text(demand), text(room))
	f := d.newFinding(cause{code: activity.PoolShort, subject: name}, len(hosts), hosts, detail)
	f.phrase = fmt.Sprintf("the pool is short of %s by %s", name, text(demand-room))
	return f
}

// roomForReplicas sums what tasks leave of some hosts. A closed host counts only for what it holds.
func (d *diagnoser) roomForReplicas(hosts []int32, dim int) (room float64) {
	for _, h := range hosts {
		c := d.row(h)[dim]
		if !d.hosts[h].open {
			c.capacity = min(c.capacity, c.used)
		}
		room += float64(max(0, c.capacity-d.fixedRow(h)[dim].used))
	}
	return room
}

// demandConfinedTo sums the replicas that can use only a class's hosts, or any host if it is nil.
func (d *diagnoser) demandConfinedTo(c *class) []float64 {
	outside := func(h int32) bool { return c != nil && !c.has[h] }
	confined := make([]bool, len(d.classes))
	for i, other := range d.classes {
		confined[i] = len(other.hosts) > 0 && !slices.ContainsFunc(other.hosts, outside)
	}
	demand := make([]float64, d.width)
	for _, sl := range d.slots {
		if confined[d.serviceOf(sl.part).class.index] && (sl.host == none || !d.hosts[sl.host].frozen) {
			for dim, need := range d.size(sl.part) {
				demand[dim] += float64(need)
			}
		}
	}
	return demand
}
