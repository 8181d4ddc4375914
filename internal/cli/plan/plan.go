// Package plan places a document's work on the document's own hosts, through
// the selection and the solver that a worker uses. It is pure.
package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/selection"
	"github.com/billet-sched/billet/pkg/solver"
)

// Plan is where a document's work would go.
type Plan struct {
	Placements []selection.Placement
	Unplaced   []Unplaced
	// Services is nil if the document has neither services nor replicas.
	Services *solver.Result
}

// Unplaced is a task that fitted nowhere when its turn came.
type Unplaced struct {
	Task     string               `json:"task"`
	Summary  string               `json:"summary"`
	Reasons  []activity.Reason    `json:"reasons"`
	Excluded []activity.Exclusion `json:"excluded,omitempty"`
	// Group is the task's gang or else its array, in words.
	Group string `json:"-"`
}

// Options are what a plan needs beside its document.
type Options struct {
	// Planner and Strategy, unless they are empty, override the document's settings.
	Planner  api.Planner
	Strategy api.Strategy
	// Owner is the client that the tasks belong to.
	Owner string
}

// Make places a valid document's tasks, and then its services around them.
func Make(ctx context.Context, doc api.Document, o Options) (Plan, error) {
	settings := *cmp.Or(doc.Settings, new(api.Settings))
	settings.Planner = cmp.Or(o.Planner, settings.Planner)
	settings.Rebalance.Strategy = cmp.Or(o.Strategy, settings.Rebalance.Strategy)
	pool, err := selection.NewPool(doc.Hosts, settings)
	if err != nil {
		return Plan{}, err
	}
	tasks, err := expand(doc.Tasks)
	if err != nil {
		return Plan{}, err
	}
	var plan Plan
	if err := plan.placeTasks(pool, tasks, o.Owner); err != nil {
		return Plan{}, err
	}
	if len(doc.Services) == 0 && len(doc.Current) == 0 {
		return plan, nil
	}
	problem := solver.Problem{Hosts: pool.SolverHosts(), Services: doc.Services, Current: doc.Current}
	result, err := solver.Solve(ctx, problem, solver.Options{Rebalance: settings.Rebalance})
	if err != nil {
		return Plan{}, fmt.Errorf("place the services: %w", err)
	}
	plan.Services = &result
	return plan, nil
}

// placeTasks offers tasks one at a time, in order, and a gang whole at its first member.
// Nothing ends, so priority, queues and `after` play no part.
func (p *Plan) placeTasks(pool *selection.Pool, tasks []task, owner string) error {
	gangs := map[string][]api.Task{}
	for _, t := range tasks {
		if t.Gang != "" {
			gangs[t.Gang] = append(gangs[t.Gang], t.Task)
		}
	}
	for i := range tasks {
		t := &tasks[i]
		var err error
		if t.Gang == "" {
			err = p.placeTask(pool, t, owner)
		} else if members := gangs[t.Gang]; members[0].ID == t.ID {
			err = p.placeGang(pool, t.Gang, members, owner)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *Plan) placeTask(pool *selection.Pool, t *task, owner string) error {
	placed, err := pool.Place(t.Task, owner)
	if err != nil {
		return p.addUnplaced([]api.Task{t.Task}, t.group, err)
	}
	p.Placements = append(p.Placements, placed)
	return nil
}

func (p *Plan) placeGang(pool *selection.Pool, name string, members []api.Task, owner string) error {
	placed, err := pool.PlaceGang(name, members, owner)
	if err != nil {
		return p.addUnplaced(members, "gang "+name, err)
	}
	p.Placements = append(p.Placements, placed...)
	return nil
}

// addUnplaced records that some tasks do not fit, if that is what err says. Any other error it returns.
func (p *Plan) addUnplaced(tasks []api.Task, group string, err error) error {
	why, ok := errors.AsType[*selection.NoFitError](err)
	if !ok {
		return err
	}
	for i := range tasks {
		p.Unplaced = append(p.Unplaced, Unplaced{
			Task: tasks[i].ID, Group: group, Summary: why.Summary, Reasons: why.Reasons, Excluded: why.Excluded,
		})
	}
	return nil
}
