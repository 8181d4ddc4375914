package solver

import (
	"cmp"
	"slices"

	"github.com/billet-sched/billet/pkg/api"
)

// seat is one replica's host and role.
type seat struct{ host, role int32 }

// layout is a placement: each partition's seats, in the order of compareSeats.
type layout [][]seat

// compareSeats puts higher roles first, and roles that the service lacks last.
func compareSeats(a, b seat) int {
	return cmp.Or(cmp.Compare(uint32(a.role), uint32(b.role)), cmp.Compare(a.host, b.host))
}

func seatOn(seats []seat, h int32) int {
	for i, s := range seats {
		if s.host == h {
			return i
		}
	}
	return -1
}

func (m *model) newLayout() layout {
	l, all := make(layout, len(m.parts)), make([]seat, m.slotCount)
	for p, part := range m.parts {
		l[p] = all[part.firstSlot:][:0:len(m.services[part.service].roleOf)]
	}
	return l
}

// read numbers replicas. Strays are those of no known partition, on known hosts.
func (m *model) read(replicas []api.Replica) (l layout, strays []api.Replica) {
	l = m.newLayout()
	for _, r := range replicas {
		h, there := m.hostIndex[r.Host]
		i, known := m.serviceIndex[r.Service]
		if !known || r.Partition < 0 || r.Partition >= m.services[i].PartitionCount() {
			if there {
				strays = append(strays, r)
			}
			continue
		}
		p := m.services[i].firstPart + int32(r.Partition)
		if !there {
			m.lost[p] = max(m.lost[p], r.Host)
			continue
		}
		role := m.roleNumber(&m.services[i], r.Role)
		// A host that is listed twice holds one replica, in the higher role.
		switch at := seatOn(l[p], h); {
		case at < 0:
			l[p] = append(l[p], seat{h, role})
		case role < 0 && l[p][at].role < 0:
			l[p][at].role = m.roleNumber(&m.services[i], min(r.Role, m.roleName(p, l[p][at].role)))
		case uint32(role) < uint32(l[p][at].role):
			l[p][at].role = role
		}
	}
	for _, seats := range l {
		sortSeats(seats)
	}
	slices.SortFunc(strays, func(a, b api.Replica) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Host, b.Host), cmp.Compare(a.Role, b.Role))
	})
	return l, slices.CompactFunc(strays, func(a, b api.Replica) bool { a.Role = b.Role; return a == b })
}

// sortSeats does not tell unknown roles apart, since their numbers follow the order of the input.
func sortSeats(seats []seat) {
	slices.SortFunc(seats, func(a, b seat) int {
		a.role, b.role = max(a.role, -1), max(b.role, -1)
		return compareSeats(a, b)
	})
}

func (m *model) roleNumber(s *service, name string) int32 {
	if i := slices.IndexFunc(s.roles, func(r api.Role) bool { return r.Name == name }); i >= 0 {
		return int32(i)
	}
	if !slices.Contains(m.oddRoles, name) {
		m.oddRoles = append(m.oddRoles, name)
	}
	return int32(-1 - slices.Index(m.oddRoles, name))
}

func (l layout) equal(other layout) bool { return slices.EqualFunc(l, other, slices.Equal) }
