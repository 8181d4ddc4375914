package solver

import (
	"fmt"
	"math"
	"strings"

	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/api"
)

func (m *model) report(r run, strays []api.Replica) Result {
	result := Result{Placements: make([]api.Replica, 0, m.slotCount), Moves: r.moves}
	if len(strays) > 0 || r.moves == nil {
		result.Moves = make([]api.Move, 0, len(strays)+len(r.moves))
		for _, stray := range strays {
			result.Moves = append(result.Moves, api.Move{
				Service: stray.Service, Partition: stray.Partition, Role: stray.Role, From: stray.Host, Reason: "the partition no longer exists",
			})
		}
		result.Moves = append(result.Moves, r.moves...)
	}
	for p := range int32(len(m.parts)) {
		for _, s := range r.end[p] {
			result.Placements = append(result.Placements, api.Replica{
				Service: m.serviceOf(p).Name, Partition: m.number(p), Role: m.roleName(p, s.role), Host: m.hosts[s.host].ID,
			})
		}
	}
	end := m.newState(r.end)
	end.survey()
	end.counts.findFewest(end)
	all, top := end.imbalances(m.tolerance())
	books := m.booksOf(r.end)
	result.Before, result.After = m.booksOf(r.start).measure(end.floors), books.measure(end.floors)
	remark := end.remark(result.After, all, top, r.limited)
	result.Unplaced = end.shortfalls(books)
	result.After.Missing = len(result.Unplaced)
	start := m.newState(r.start)
	start.evict(true)
	result.Before.Missing = start.empties()
	result.Summary = strings.TrimSpace(describe(result) + " " + remark)
	return result
}

func (b *books) measure(f floors) api.Balance {
	balance := api.Balance{Floor: f.all, TopFloor: f.top}
	var loads []float64
	sum := 0.0
	for h := range int32(len(b.hosts)) {
		if !b.hosts[h].active {
			continue
		}
		load, top := b.load(h)
		if load > balance.Peak {
			balance.Peak, balance.PeakHost = load, b.hosts[h].ID
		}
		balance.TopPeak, loads, sum = max(balance.TopPeak, top), append(loads, load), sum+load
	}
	for _, load := range loads {
		off := load - sum/float64(len(loads))
		balance.Deviation += mul(off, off) / float64(len(loads))
	}
	balance.Deviation = math.Sqrt(balance.Deviation)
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
	var deeds []string
	for _, deed := range []struct {
		verb, noun string
		n          int
	}{{"adds", "replica", adds}, {"moves", "replica", moves}, {"drops", "replica", drops}, {"changes", "role", roles}} {
		if deed.n > 0 {
			deeds = append(deeds, deed.verb+" "+phrase.Counted(deed.n, deed.noun))
		}
	}
	text := "Nothing moves."
	if last := len(deeds) - 1; last > 0 {
		text = "The plan " + strings.Join(deeds[:last], ", ") + " and " + deeds[last] + "."
	} else if last == 0 {
		text = "The plan " + deeds[0] + "."
	}
	if n := len(r.Unplaced); n > 0 {
		text += " There is no valid place for " + phrase.Counted(n, "replica") + "."
	}
	return text
}

// remark says how even the pool is, and why it is no more so.
func (s *state) remark(b api.Balance, all, top imbalance, limited bool) string {
	var text []string
	if b.PeakHost != "" {
		text = append(text, fmt.Sprintf("The fullest host, %s, is at %s, and the floor is %s%s.", b.PeakHost, percent(b.Peak), percent(b.Floor), s.peakCause(b)))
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
	aim := s.aims[h]
	above := func(load float64) bool { return load > aim.level && (aim.scale == 0 || (load-aim.level)*aim.scale > 1) }
	largest := none
	for _, r := range s.on[h] {
		if p := s.slots[r].part; largest == none || s.parts[p].least > s.parts[largest].least {
			largest = p
		}
	}
	switch fixed := s.fixedLoad(h); {
	case largest != none && above(s.parts[largest].least) && s.parts[largest].least > fixed:
		return fmt.Sprintf(": a replica of %s/%d alone takes at least %s of any host", s.serviceOf(largest).Name, s.number(largest), percent(s.parts[largest].least))
	case above(fixed):
		return fmt.Sprintf(": its tasks alone take %s, and tasks do not move", percent(fixed))
	}
	return ""
}
