package plan

import (
	"fmt"
	"slices"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/selection"
)

// placeGang places all the members or none, and lists them in order of rank.
func (p *placer) placeGang(members []task) {
	order := make([]int, len(members))
	for rank := range members {
		p.index.Observe(&members[rank].Task)
		order[rank] = rank
	}
	slices.SortStableFunc(order, func(a, b int) int { return selection.HardestFirst(&members[a].Task, &members[b].Task) })
	demands, choices := make([]*selection.Demand, len(members)), make([]selection.Choice, len(members))
	var refusal *selection.Diagnosis
	p.index.Rehearse(func(take func(*selection.Demand, selection.Choice)) {
		for fitted, rank := range order {
			var ok bool
			demands[rank] = p.demand(members[rank])
			if choices[rank], ok = p.index.Select(demands[rank]); !ok {
				d := p.index.Diagnose(demands[rank])
				detail := fmt.Sprintf("gang %s starts whole, and %d of its %d members fit", members[rank].Gang, fitted, len(members))
				d.Summary = fmt.Sprintf("%s. For %s, %s", detail, members[rank].ID, d.Summary)
				d.Reasons = slices.Concat([]activity.Reason{{Code: activity.Gang, Hosts: []string{}, Detail: detail}}, d.Reasons)
				refusal = &d
				return
			}
			take(demands[rank], choices[rank])
		}
	})
	if refusal != nil {
		for _, t := range members {
			p.refuse(t.ID, "gang "+t.Gang, *refusal)
		}
		return
	}
	// Holds depend on who came first, so the hosts are taken in the order rehearsed.
	placements := make([]Placement, len(members))
	for _, rank := range order {
		placements[rank] = p.take(demands[rank], choices[rank])
	}
	p.Placements = append(p.Placements, placements...)
	clear(p.diagnoses)
}
