package core

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
)

// gang is tasks that start together or not at all. When one goes back to wait, the
// others follow; when one ends without success, the others are cancelled.
type gang struct {
	// members are in order of rank, and order has them as they are placed.
	members, order []*task
	// start is the expected start as of fleetVersion startVersion.
	start        time.Time
	startVersion uint64
	// open counts those that have not ended.
	open int
	// doomed is the writer's note that the others are being cancelled.
	doomed bool
	// avoid is the writer's note of the hosts that all members stay off in the restart that is under way.
	avoid []string
	parking
}

// pending returns the members that wait, the hardest to place first.
func (g *gang) pending() []*task {
	if len(g.order) < len(g.members) {
		g.order = slices.SortedStableFunc(slices.Values(g.members), func(a, b *task) int { return placement.HardestFirst(a.spec, b.spec) })
	}
	return slices.DeleteFunc(slices.Clone(g.order), func(t *task) bool { return t.line == nil })
}

// party returns the tasks that t is placed with, itself included.
func (t *task) party() []*task {
	if t.gang != nil {
		return t.gang.pending()
	}
	return []*task{t}
}

// tellRank adds what a member must know to find the others.
func (g *gang) tellRank(t *task, env map[string]string) {
	hosts := make([]string, len(g.members))
	for i, member := range g.members {
		if len(member.attempts) > 0 {
			hosts[i] = member.last().host.ID()
		}
	}
	env["BILLET_GANG"], env["BILLET_GANG_HOSTS"] = t.spec.Gang, strings.Join(hosts, ",")
	env["BILLET_RANK"], env["BILLET_GANG_SIZE"] = strconv.Itoa(slices.Index(g.members, t)), strconv.Itoa(len(hosts))
}

// demands returns what each of a party asks.
func (s *State) demands(party []*task) []*placement.Demand {
	demands := make([]*placement.Demand, len(party))
	for i, t := range party {
		shared, _ := s.shaped(t)
		demands[i] = new(*shared)
		demands[i].Task = t.id
	}
	return demands
}

// chooseGang finds a host for each member, or returns nil and notes the failure in their class.
func (s *State) chooseGang(class *gangClass, party []*task) []placement.Choice {
	demands := s.demands(party)
	choices := s.rehearse(party, demands, nil)
	if len(choices) == len(party) {
		return choices
	}
	var found placement.Arrangement
	if worthSearching(party, len(choices), len(class.demands) == 1) {
		found = s.arrange(party, demands)
	}
	if found.Choices == nil {
		s.noteFailure(class, found.GaveUp, len(party)+found.Steps)
	}
	return found.Choices
}

// worthSearching reports whether a gang may fit although the planner placed only so many. It misses nothing for
// members that are alike or for a first that fits nowhere, but it offers a reserved host only to the members that reserved it.
func worthSearching(party []*task, placed int, alike bool) bool {
	return party[0].reservation != nil || placed > 0 && !alike
}

// rehearse has the planner place members one by one until one finds no host, and then undoes that.
// stuck, unless nil, is called with those before it still in their places.
func (s *State) rehearse(party []*task, demands []*placement.Demand, stuck func(*placement.Demand)) (choices []placement.Choice) {
	s.index.Rehearse(func(take func(*placement.Demand, placement.Choice)) {
		for i, d := range demands {
			choice, ok := s.chooseOne(party[i], d)
			if !ok {
				if stuck != nil {
					stuck(d)
				}
				return
			}
			take(d, choice)
			choices = append(choices, choice)
		}
	})
	return choices
}

// arrange searches the hosts that a gang may use now, those that it has reserved too.
func (s *State) arrange(party []*task, demands []*placement.Demand) placement.Arrangement {
	l := party[0].line
	return s.index.Arrange(demands, func(account *fleet.Host, d *placement.Demand) activity.Code {
		h := s.hosts[account.ID()]
		if h.reservers[0].gang == l.gang {
			return activity.Reservation
		}
		return s.guestRight(l, d, h)
	})
}
