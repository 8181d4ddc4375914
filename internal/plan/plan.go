// Package plan places a document's work on the document's own hosts, through
// the selection that a worker uses. It is pure.
package plan

import (
	"cmp"
	"fmt"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/fleet"
	"github.com/billet-sched/billet/pkg/selection"
)

// Plan is where a document's work would go.
type Plan struct {
	Placements []Placement `json:"placements"`
	Unplaced   []Unplaced  `json:"unplaced"`
	Moves      []Move      `json:"moves"`
}

// Placement is one task on one host.
type Placement struct {
	Task   string `json:"task"`
	Host   string `json:"host"`
	GPUs   []int  `json:"gpus"`
	Reason string `json:"reason"`
}

// Unplaced is a task that fitted nowhere when its turn came.
type Unplaced struct {
	Task    string            `json:"task"`
	Summary string            `json:"summary"`
	Reasons []activity.Reason `json:"reasons"`
}

// Move is work that changes host. Tasks never do.
type Move struct{}

// defaultContext holds the tasks that name no context.
const defaultContext = "doc"

// Make offers the tasks of a valid document one at a time, in order. planner is
// for tasks that name none. Nothing ends, so priority, queues and `after` play no part.
func Make(doc api.Document, planner api.Planner) Plan {
	index := selection.NewIndex()
	for _, spec := range doc.Hosts {
		index.Update(fleet.NewHost(spec))
	}
	plan := Plan{Placements: []Placement{}, Unplaced: []Unplaced{}, Moves: []Move{}}
	// A diagnosis holds for its shape until the next placement.
	diagnoses := map[string]selection.Diagnosis{}
	for _, task := range Named(doc.Tasks) {
		task.Planner = cmp.Or(task.Planner, planner)
		demand := selection.NewDemand(task)
		if choice, ok := index.Select(demand); ok {
			demand.GPUs = choice.GPUs
			index.Take(choice.Host, demand.Claim)
			plan.Placements = append(plan.Placements, Placement{
				Task: task.ID, Host: choice.Host.ID(), GPUs: append([]int{}, choice.GPUs...), Reason: choice.Why.String(),
			})
			clear(diagnoses)
			continue
		}
		key := task.Context + " " + demand.Shape()
		diagnosis, known := diagnoses[key]
		if !known {
			diagnosis = index.Diagnose(demand)
			diagnoses[key] = diagnosis
		}
		plan.Unplaced = append(plan.Unplaced, Unplaced{Task: task.ID, Summary: diagnosis.Summary, Reasons: diagnosis.Reasons})
	}
	return plan
}

// Named gives every task a context, and an id that no other has.
func Named(tasks []api.Task) []api.Task {
	taken := make(map[string]bool, len(tasks))
	for _, task := range tasks {
		taken[task.ID] = true
	}
	out := make([]api.Task, len(tasks))
	for i, task := range tasks {
		if task.ID == "" {
			for task.ID = fmt.Sprintf("task-%d", i+1); taken[task.ID]; {
				task.ID += "+"
			}
		}
		task.Context = cmp.Or(task.Context, defaultContext)
		out[i] = task
	}
	return out
}
