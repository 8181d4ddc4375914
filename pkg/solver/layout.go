package solver

import (
	"cmp"
	"slices"

	"github.com/billet-sched/billet/pkg/api"
)

// assignment is one replica's host and role.
type assignment struct{ host, role int32 }

// layout is a placement: each partition's assignments, in the order of sortAssignments.
type layout [][]assignment

func (l layout) equal(other layout) bool { return slices.EqualFunc(l, other, slices.Equal) }

// compareRoles puts higher roles first, and roles that the service lacks, which are negative, last.
func compareRoles(a, b int32) int { return cmp.Compare(uint32(a), uint32(b)) }

// sortAssignments goes by role and then by host. It does not tell unknown roles apart,
// since their numbers follow the order of the input.
func sortAssignments(list []assignment) {
	slices.SortFunc(list, func(a, b assignment) int {
		return cmp.Or(compareRoles(max(a.role, -1), max(b.role, -1)), cmp.Compare(a.host, b.host))
	})
}

func indexOfHost(list []assignment, h int32) int {
	for i, a := range list {
		if a.host == h {
			return i
		}
	}
	return -1
}

// newLayout returns an empty layout with the capacity for every slot.
func (m *model) newLayout() layout {
	l := make(layout, len(m.parts))
	all := make([]assignment, m.slotCount)
	for p, part := range m.parts {
		l[p] = all[part.firstSlot:][:0:m.services[part.service].copies()]
	}
	return l
}

// readLayout numbers replicas, and notes in m.lost those on unknown hosts. Orphans are
// the replicas of no known partition, on known hosts.
func (m *model) readLayout(replicas []api.Replica) (l layout, orphans []api.Replica) {
	l = m.newLayout()
	for _, r := range replicas {
		h, hostKnown := m.hostIndex[r.Host]
		i, serviceKnown := m.serviceIndex[r.Service]
		if !serviceKnown || r.Partition < 0 || r.Partition >= m.services[i].PartitionCount() {
			if hostKnown {
				orphans = append(orphans, r)
			}
			continue
		}
		svc := &m.services[i]
		p := svc.firstPart + int32(r.Partition)
		if !hostKnown {
			m.lost[p] = max(m.lost[p], r.Host)
			continue
		}
		role := m.roleNumber(svc, r.Role)
		// A host that is listed twice holds one replica: in the higher role or, of two unknown ones, the first by name.
		switch at := indexOfHost(l[p], h); {
		case at < 0:
			l[p] = append(l[p], assignment{h, role})
		case role < 0 && l[p][at].role < 0:
			l[p][at].role = m.roleNumber(svc, min(r.Role, m.roleName(p, l[p][at].role)))
		case compareRoles(role, l[p][at].role) < 0:
			l[p][at].role = role
		}
	}
	for _, list := range l {
		sortAssignments(list)
	}

	byPlace := func(a, b api.Replica) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Host, b.Host))
	}
	slices.SortFunc(orphans, func(a, b api.Replica) int { return cmp.Or(byPlace(a, b), cmp.Compare(a.Role, b.Role)) })
	return l, slices.CompactFunc(orphans, func(a, b api.Replica) bool { return byPlace(a, b) == 0 })
}

func (m *model) roleNumber(s *service, name string) int32 {
	if i := slices.IndexFunc(s.roles, func(r api.Role) bool { return r.Name == name }); i >= 0 {
		return int32(i)
	}
	if !slices.Contains(m.unknownRoles, name) {
		m.unknownRoles = append(m.unknownRoles, name)
	}
	return int32(-1 - slices.Index(m.unknownRoles, name))
}
