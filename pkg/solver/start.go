package solver

import (
	"cmp"
	"slices"

	"github.com/billet-sched/billet/internal/platform/boolcmp"
	"github.com/billet-sched/billet/pkg/api"
)

// loadStart fills slots with the replicas that may stay where they are.
func (s *state) loadStart() {
	// Partitions with more replicas than slots go last, when the loads that decide what to drop are known.
	var surplus []int32
	for p := range s.partCount() {
		switch replicas := s.start[p]; {
		case len(replicas) > s.serviceOf(p).copies():
			surplus = append(surplus, p)
		case len(replicas) > 0:
			s.loadPartition(p, replicas)
		}
	}
	for _, p := range surplus {
		replicas := slices.Clone(s.start[p])
		slices.SortStableFunc(replicas, func(a, b assignment) int {
			loadA, _ := s.load(a.host)
			loadB, _ := s.load(b.host)
			return cmp.Or(
				boolcmp.TrueFirst(s.isTop(p, a.role), s.isTop(p, b.role)),
				boolcmp.TrueFirst(!s.hosts[a.host].frozen, !s.hosts[b.host].frozen),
				cmp.Compare(loadA, loadB),
				cmp.Compare(s.replicas(a.host), s.replicas(b.host)),
			)
		})
		s.loadPartition(p, replicas)
	}
}

// loadPartition gives slots to a partition's replicas, which are in order of preference.
func (s *state) loadPartition(p int32, replicas []assignment) {
	var stranded []assignment
	for _, old := range replicas {
		if s.hosts[old.host].frozen || s.suits(p, old.host) && s.constraintsAllow(p, old.host) {
			s.homes[p] = append(s.homes[p], old)
		} else {
			stranded = append(stranded, old)
		}
	}

	// Each replica keeps its role if it can.
	slots, first := s.slotsOf(p)
	var rest []assignment
	for _, old := range s.homes[p] {
		i := slices.IndexFunc(slots, func(sl slot) bool { return sl.host == none && sl.role == old.role })
		if i < 0 || s.sharesDomain(p, old.host) {
			rest = append(rest, old)
		} else {
			s.assign(first+int32(i), old.host)
		}
	}
	// The other live ones take any slot.
	for _, old := range rest {
		i := slices.IndexFunc(slots, isEmpty)
		if i < 0 || s.hosts[old.host].frozen {
			continue
		}
		if s.sharesDomain(p, old.host) {
			stranded = append(stranded, old)
		} else {
			s.assign(first+int32(i), old.host)
		}
	}
	// Empty top slots are filled from below, except that WAGED moves a leader as a leader.
	movesAsLeader := s.opt.Strategy == api.Greedy && len(stranded) > 0 && stranded[0].role == 0 && len(rest) == 0
	for i := range s.serviceOf(p).tops {
		if slots[i].host == none && !movesAsLeader {
			s.promoteInto(first + int32(i))
		}
	}
	for _, old := range rest {
		if s.hosts[old.host].frozen {
			s.loadOffline(p, old)
		}
	}
	s.recordStranded(p, stranded)
}

// sharesDomain reports whether a live replica shares its fault domain with another live one that has a slot.
func (s *state) sharesDomain(p, h int32) bool {
	domains := s.serviceOf(p).domains
	slots, _ := s.slotsOf(p)
	return !s.hosts[h].frozen && slices.ContainsFunc(slots, func(sl slot) bool {
		return sl.host != none && domains.same(sl.host, h) && !s.hosts[sl.host].frozen
	})
}

// loadOffline gives an offline replica the lowest empty slot, if there is one.
func (s *state) loadOffline(p int32, old assignment) {
	slots, first := s.slotsOf(p)
	for i, sl := range slices.Backward(slots) {
		if sl.host == none {
			s.assign(first+int32(i), old.host)
			if sl.top {
				s.offlineRoles[first+int32(i)] = old.role
			}
			return
		}
	}
}

// recordStranded notes the replicas that wait for a new place, and pins what must not move.
func (s *state) recordStranded(p int32, stranded []assignment) {
	slots, _ := s.slotsOf(p)
	running := s.filled(p)
	s.running[p] = int32(running)
	stranded = stranded[:min(len(slots)-running, len(stranded))]
	if len(stranded) > 0 {
		s.stranded[p] = stranded
	}
	if !s.opt.KeepStranded {
		return
	}
	for i := range slots {
		s.updatePin(&slots[i])
	}
	// A replica that may be kept keeps its room.
	for _, old := range stranded {
		s.charge(p, old.host, false, 1)
	}
}
