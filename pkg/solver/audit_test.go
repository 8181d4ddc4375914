package solver_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/solver"
)

// tester is what testing.TB and rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// solve solves a problem and audits the result.
func solve(t tester, p solver.Problem, o solver.Options) solver.Result {
	t.Helper()
	r, err := solver.Solve(context.Background(), p, o)
	if err != nil {
		t.Fatalf("Solve: %v", err)
	}
	if err := audit(p, o, r); err != nil {
		t.Fatalf("%v\n%s", err, r.Summary)
	}
	return r
}

type partition struct {
	service string
	number  int
}

// pool knows the rules and nothing of the solver.
type pool struct {
	hosts    map[string]*solver.Host
	services map[string]*api.Service
	filters  []solver.Filter
	roles    map[partition]map[string]string // by host
	used     map[string]api.Resources
	counts   map[string]map[string]int // by host and service; "" counts all
}

func newPool(p solver.Problem, o solver.Options, replicas []api.Replica) *pool {
	w := &pool{
		hosts: map[string]*solver.Host{}, services: map[string]*api.Service{}, filters: o.Filters,
		roles: map[partition]map[string]string{}, used: map[string]api.Resources{}, counts: map[string]map[string]int{},
	}
	for i, h := range p.Hosts {
		w.hosts[h.ID], w.used[h.ID], w.counts[h.ID] = &p.Hosts[i], api.Resources{}, map[string]int{"": h.FixedTasks}
		maps.Copy(w.used[h.ID], h.Fixed)
	}
	for i, s := range p.Services {
		w.services[s.Name] = &p.Services[i]
	}
	for _, r := range replicas {
		if w.hosts[r.Host] != nil {
			w.add(partition{r.Service, r.Partition}, r.Host, r.Role)
		}
	}
	return w
}

func (w *pool) known(p partition) bool {
	return w.services[p.service] != nil && p.number < w.services[p.service].PartitionCount()
}

func (w *pool) add(p partition, host, role string) {
	if w.roles[p] == nil {
		w.roles[p] = map[string]string{}
	}
	w.roles[p][host] = role
	w.account(p, host, 1)
}

func (w *pool) remove(p partition, host string) {
	delete(w.roles[p], host)
	w.account(p, host, -1)
}

func (w *pool) account(p partition, host string, sign int) {
	if w.known(p) {
		w.counts[host][""] += sign
		w.counts[host][p.service] += sign
		for name, q := range w.services[p.service].Request(p.number) {
			w.used[host][name] += api.Quantity(sign) * q
		}
	}
}

// broken names a rule that a replica breaks where it is. It may share a domain with the one on except.
func (w *pool) broken(p partition, host, except string) string {
	s, h := w.services[p.service], w.hosts[host]
	switch {
	case h.Disabled:
		return "disabled"
	case h.Offline:
		return ""
	case slices.ContainsFunc(s.Tags, func(tag string) bool { return !slices.Contains(h.Tags, tag) }):
		return "tag"
	case slices.Contains(s.Barred[p.number], host):
		return "barred"
	case h.MaxTasks > 0 && w.counts[host][""] > h.MaxTasks:
		return "task limit"
	case s.MaxPerHost > 0 && w.counts[host][p.service] > s.MaxPerHost:
		return "service limit"
	case slices.ContainsFunc(w.filters, func(f solver.Filter) bool { return f(s, &h.Host) != solver.Refusal{} }):
		return "filter"
	}
	for label, requirement := range s.Require {
		if value, present := h.Labels[label]; !requirement.Matches(value, present) {
			return "label"
		}
	}
	for name, q := range s.Request(p.number) {
		if q > 0 && w.used[host][name] > h.Capacity[name] {
			return "capacity"
		}
	}
	for other := range w.roles[p] {
		if other != host && other != except && s.Spread.Domain(&w.hosts[other].Host) == s.Spread.Domain(&h.Host) {
			return "domain"
		}
	}
	return ""
}

func (w *pool) holding(p partition, role string) (n int) {
	for _, held := range w.roles[p] {
		if held == role {
			n++
		}
	}
	return n
}

// step carries out a move, making before it breaks.
func (w *pool) step(m api.Move) error {
	p := partition{m.Service, m.Partition}
	was, there := w.roles[p][m.From]
	_, taken := w.roles[p][m.To]
	switch {
	case m.Reason == "":
		return fmt.Errorf("no reason")
	case m.From != "" && !there:
		return fmt.Errorf("no such replica")
	case m.To == "":
		w.remove(p, m.From)
		return nil
	case m.From == m.To:
		if w.roles[p][m.To] = m.Role; was == m.Role {
			return fmt.Errorf("no change")
		}
	case taken || w.hosts[m.To].Closed != "" || w.hosts[m.To].Offline:
		return fmt.Errorf("the host takes no such replica")
	default:
		w.add(p, m.To, m.Role)
		if rule := w.broken(p, m.To, m.From); rule != "" {
			return fmt.Errorf("breaks the rule on %s", rule)
		}
		if m.From != "" {
			w.remove(p, m.From)
		}
	}
	if s := w.services[p.service]; len(s.Roles) > 0 && m.Role == s.Roles[0].Name && was != m.Role {
		if h := w.hosts[m.To]; w.holding(p, m.Role) > s.Roles[0].Count || h.Offline && !h.Disabled {
			return fmt.Errorf("the top role is not to be had")
		}
	}
	return nil
}

// audit replays the moves, and holds each step and the end against the hard constraints.
func audit(p solver.Problem, o solver.Options, r solver.Result) error {
	w := newPool(p, o, p.Current)
	for i, m := range r.Moves {
		if err := w.step(m); err != nil {
			return fmt.Errorf("step %d, %+v: %w", i, m, err)
		}
	}
	var reached []api.Replica
	for part, roles := range w.roles {
		for host, role := range roles {
			reached = append(reached, api.Replica{Service: part.service, Partition: part.number, Role: role, Host: host})
		}
	}
	if !slices.Equal(sorted(reached), sorted(r.Placements)) {
		return fmt.Errorf("the moves lead to %v, and the placements are %v", sorted(reached), sorted(r.Placements))
	}
	missing := map[partition]int{}
	for _, u := range r.Unplaced {
		part := partition{u.Service, u.Partition}
		if missing[part]++; len(u.Reasons) == 0 || u.Summary == "" {
			return fmt.Errorf("%+v is not explained", u)
		}
		if u.Stays != "" {
			if role, there := w.roles[part][u.Stays]; !o.KeepStranded || !there || role != u.Role {
				return fmt.Errorf("%+v does not stay", u)
			}
			w.remove(part, u.Stays)
		}
	}
	if r.After.Missing != len(r.Unplaced) {
		return fmt.Errorf("%d missing, and %d unplaced", r.After.Missing, len(r.Unplaced))
	}
	return w.auditEnd(missing)
}

func (w *pool) auditEnd(missing map[partition]int) error {
	for name, s := range w.services {
		for n := range s.PartitionCount() {
			part := partition{name, n}
			if got := len(w.roles[part]) + missing[part]; got != s.ReplicaCount() {
				return fmt.Errorf("%v has %d replicas, placed or not, and asks for %d", part, got, s.ReplicaCount())
			}
			offline := false
			for host := range w.roles[part] {
				offline = offline || w.hosts[host].Offline
			}
			for host, role := range w.roles[part] {
				if rule := w.broken(part, host, ""); rule != "" && (rule != "domain" || !offline) {
					return fmt.Errorf("%v on %s breaks the rule on %s", part, host, rule)
				}
				i := slices.IndexFunc(s.AllRoles(), func(r api.Role) bool { return r.Name == role })
				if !offline && (i < 0 || w.holding(part, role) > s.AllRoles()[i].Count) {
					return fmt.Errorf("%v has too many in role %s", part, role)
				}
			}
		}
	}
	return nil
}

func sorted(replicas []api.Replica) []api.Replica {
	return slices.SortedFunc(slices.Values(replicas), func(a, b api.Replica) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), a.Partition-b.Partition, cmp.Compare(a.Host, b.Host))
	})
}

// again poses a problem anew, with a result as its current placement.
func again(p solver.Problem, r solver.Result) solver.Problem {
	p.Current = r.Placements
	return p
}
