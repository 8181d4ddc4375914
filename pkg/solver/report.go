package solver

import (
	"fmt"
	"math"
	"strings"

	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/api"
)

// report turns an outcome into a Result. The orphans are dropped first.
func (m *model) report(out outcome, orphans []api.Replica) Result {
	result := Result{Placements: m.replicasOf(out.end), Moves: withOrphans(out.moves, orphans)}

	end := m.newState(out.end)
	end.setTargets()
	end.findFewest()
	all, top := end.imbalances(m.tolerance())
	endUsage := m.usageOf(out.end)
	result.Before = m.usageOf(out.start).measure(end.floors)
	result.After = endUsage.measure(end.floors)
	evenness := end.describeBalance(result.After, all, top, out.limited)
	result.Unplaced = end.shortfalls(endUsage)
	result.After.Missing = len(result.Unplaced)

	start := m.newState(out.start)
	start.evict(true)
	result.Before.Missing = start.emptySlots()
	result.Summary = strings.TrimSpace(describe(result) + " " + evenness)
	return result
}

func (m *model) replicasOf(l layout) []api.Replica {
	replicas := make([]api.Replica, 0, m.slotCount)
	for p := range m.partCount() {
		for _, a := range l[p] {
			replicas = append(replicas, api.Replica{
				Service: m.serviceOf(p).Name, Partition: m.number(p), Role: m.roleName(p, a.role), Host: m.hosts[a.host].ID,
			})
		}
	}
	return replicas
}

// withOrphans never returns nil.
func withOrphans(moves []api.Move, orphans []api.Replica) []api.Move {
	if len(orphans) == 0 && moves != nil {
		return moves
	}
	all := make([]api.Move, 0, len(orphans)+len(moves))
	for _, r := range orphans {
		all = append(all, api.Move{
			Service: r.Service, Partition: r.Partition, Role: r.Role, From: r.Host, Reason: "the partition no longer exists",
		})
	}
	return append(all, moves...)
}

func (u *usage) measure(f floors) api.Balance {
	balance := api.Balance{Floor: f.all, TopFloor: f.top}
	var loads []float64
	var sum float64
	for h := range u.hostCount() {
		if !u.hosts[h].active {
			continue
		}
		load, top := u.load(h)
		if load > balance.Peak {
			balance.Peak, balance.PeakHost = load, u.hosts[h].ID
		}
		balance.TopPeak = max(balance.TopPeak, top)
		loads = append(loads, load)
		sum += load
	}
	var variance float64
	for _, load := range loads {
		off := load - sum/float64(len(loads))
		variance += mul(off, off) / float64(len(loads))
	}
	balance.Deviation = math.Sqrt(variance)
	// The last digits are only rounding, and could put a floor above its peak.
	for _, share := range []*float64{&balance.Peak, &balance.Floor, &balance.TopPeak, &balance.TopFloor, &balance.Deviation} {
		*share = math.Round(*share*1e6) / 1e6
	}
	return balance
}

// describe says what a plan does.
func describe(r Result) string {
	var adds, moves, roles, drops int
	for _, move := range r.Moves {
		switch {
		case move.From == "":
			adds++
		case move.To == "":
			drops++
		case move.From == move.To:
			roles++
		default:
			moves++
		}
	}
	var actions []string
	for _, action := range []struct {
		verb, noun string
		n          int
	}{{"adds", "replica", adds}, {"moves", "replica", moves}, {"drops", "replica", drops}, {"changes", "role", roles}} {
		if action.n > 0 {
			actions = append(actions, action.verb+" "+phrase.Counted(action.n, action.noun))
		}
	}
	text := "Nothing moves."
	if last := len(actions) - 1; last > 0 {
		text = "The plan " + strings.Join(actions[:last], ", ") + " and " + actions[last] + "."
	} else if last == 0 {
		text = "The plan " + actions[0] + "."
	}
	if n := len(r.Unplaced); n > 0 {
		text += " There is no valid place for " + phrase.Counted(n, "replica") + "."
	}
	return text
}

// describeBalance says how even the pool is, and why it is no more so.
func (s *state) describeBalance(b api.Balance, all, top imbalance, limited bool) string {
	var text []string
	if b.PeakHost != "" {
		text = append(text, fmt.Sprintf("The fullest host, %s, is at %s, and the floor is %s%s.",
			b.PeakHost, percent(b.Peak), percent(b.Floor), s.peakCause(b)))
	}
	switch {
	case all.sum()+top.sum() == 0:
	case limited:
		text = append(text, "The limit on moves leaves some imbalance.")
	case s.opt.Strategy == api.Greedy:
		text = append(text, "The greedy strategy leaves some imbalance.")
	case all.sum() > 0:
		text = append(text, "Some hosts stay above their share: given the replicas' sizes and rules, no moves were found that gain enough.")
	default:
		text = append(text, "Some hosts keep more than their share of top roles: no handovers were found that gain enough.")
	}
	return strings.Join(text, " ")
}

// peakCause names what holds the fullest host above the others, if one thing does.
func (s *state) peakCause(b api.Balance) string {
	h := s.hostIndex[b.PeakHost]
	t := s.targets[h]
	wellAbove := func(load float64) bool { return load > t.level && (t.scale == 0 || t.excess(load) > 1) }
	largest := none
	for _, r := range s.slotsOn[h] {
		if p := s.slots[r].part; largest == none || s.parts[p].minLoad > s.parts[largest].minLoad {
			largest = p
		}
	}
	fixed := s.fixedLoad(h)
	if largest != none {
		if load := s.parts[largest].minLoad; wellAbove(load) && load > fixed {
			return fmt.Sprintf(": a replica of %s/%d alone takes at least %s of any host",
				s.serviceOf(largest).Name, s.number(largest), percent(load))
		}
	}
	if wellAbove(fixed) {
		return fmt.Sprintf(": its tasks alone take %s, and tasks do not move", percent(fixed))
	}
	return ""
}

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }
