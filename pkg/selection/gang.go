package selection

import (
	"fmt"
	"slices"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/pkg/api"
)

// PlaceGang is Place for tasks that get hosts together or not at all. It returns their
// placements in the order of members. Where the planner leaves a member without room, a bounded
// search looks for another arrangement. The name is for the words of a refusal.
func (p *Pool) PlaceGang(name string, members []api.Task, owner string) ([]Placement, error) {
	members = slices.Clone(members)
	if err := p.checkGang(name, members); err != nil {
		return nil, err
	}
	// order lists the members' ranks in the order in which they are placed.
	order := make([]int, len(members))
	for rank := range members {
		p.index.Observe(&members[rank])
		order[rank] = rank
	}
	slices.SortStableFunc(order, func(a, b int) int { return placement.HardestFirst(&members[a], &members[b]) })
	demands := make([]*placement.Demand, len(members))
	for i, rank := range order {
		demands[i] = p.demand(members[rank], owner)
	}
	choices, err := p.chooseGang(name, demands)
	if err != nil {
		return nil, err
	}
	placements := make([]Placement, len(members))
	for i, rank := range order {
		placements[rank] = p.take(demands[i], choices[i])
	}
	clear(p.diagnoses)
	return placements, nil
}

func (p *Pool) chooseGang(name string, members []*placement.Demand) ([]placement.Choice, error) {
	if len(members) == 0 {
		return nil, nil
	}
	gang := placement.Gang{Name: name, Members: members, AlwaysSearch: true, Terse: true}
	found, diagnosis := p.index.SelectGangOrDiagnose(gang)
	if found.Choices != nil {
		return found.Choices, nil
	}
	if diagnosis.WaitingHelps {
		if advice, _ := p.index.GangAdvice(members); advice != "" {
			diagnosis.SetWaitingFutile(advice)
		}
	}
	return nil, new(NoFitError(diagnosis))
}

func (p *Pool) checkGang(name string, members []api.Task) error {
	seen := make(map[string]bool, len(members))
	for i := range members {
		if err := p.check(&members[i]); err != nil {
			return err
		}
		if seen[members[i].ID] {
			return fmt.Errorf("place gang %s: it lists task %q twice", name, members[i].ID)
		}
		seen[members[i].ID] = true
	}
	return nil
}
