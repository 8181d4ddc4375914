package plan

import "github.com/billet-sched/billet/pkg/api"

// Output is a plan as JSON shows it, with tasks and then replicas in the same lists.
type Output struct {
	Placements []any      `json:"placements"`
	Unplaced   []any      `json:"unplaced"`
	Moves      []api.Move `json:"moves"`
	// The rest is there only for services.
	Before  *api.Balance `json:"before,omitempty"`
	After   *api.Balance `json:"after,omitempty"`
	Summary string       `json:"summary,omitempty"`
}

// Output returns the plan's form for JSON.
func (p Plan) Output() Output {
	out := Output{Placements: appendEach([]any{}, p.Placements), Unplaced: appendEach([]any{}, p.Unplaced), Moves: []api.Move{}}
	if r := p.Services; r != nil {
		out.Placements = appendEach(out.Placements, r.Placements)
		out.Unplaced = appendEach(out.Unplaced, r.Unplaced)
		out.Moves = r.Moves
		out.Before, out.After = &r.Before, &r.After
		out.Summary = r.Summary
	}
	return out
}

func appendEach[T any](list []any, items []T) []any {
	for i := range items {
		list = append(list, &items[i])
	}
	return list
}
