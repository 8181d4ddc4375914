package selection

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Placement is one task on one host.
type Placement struct {
	Task string `json:"task"`
	Host string `json:"host"`
	// GPUs lists the task's devices, by their index on the host.
	GPUs []int `json:"gpus"`
	// Reason says in words why the host won.
	Reason string `json:"reason"`
	// Excluded lists the first clusters that a topology planner passed over.
	Excluded []activity.Exclusion `json:"excluded,omitempty"`
}

// NoFitError says why no host takes a task. Finding that out looks at every host, so tasks
// that ask the same share an explanation for up to one placement for every eight hosts. Its
// numbers may be that old, and its lists must not be changed.
type NoFitError struct {
	// Summary says it in a sentence or two.
	Summary string
	// Reasons has the most widespread of the deciding causes first.
	Reasons []activity.Reason
	Nearest []activity.NearHost
	// Excluded lists the first zones, pods and clusters that a topology planner rules out.
	Excluded []activity.Exclusion
	// WaitingHelps means that some host could take the task once others are released.
	WaitingHelps bool
}

func (e *NoFitError) Error() string { return e.Summary }

// Place puts an owner's task on the host that its planner, or else the pool's, chooses. If no
// host takes it the error is a *NoFitError, and the task holds nothing.
//
// The task needs an ID that no placed task has, and no command. Without a Context it has
// one to itself. An array's tasks must be placed one by one.
func (p *Pool) Place(task api.Task, owner string) (Placement, error) {
	if err := p.check(&task); err != nil {
		return Placement{}, err
	}
	p.index.Observe(&task)
	demand := p.demand(task, owner)
	if choice, ok := p.index.Select(demand); ok {
		return p.take(demand, choice), nil
	}
	key := diagnosisKey{demand.Work(), demand.Shape()}
	diagnosis, known := p.diagnoses[key]
	if !known {
		diagnosis = p.index.Diagnose(demand)
		p.diagnoses[key] = diagnosis
	}
	return Placement{}, new(NoFitError(diagnosis))
}

func (p *Pool) check(task *api.Task) (err error) {
	// Only what bears on the choice of a host is held to a document's rules.
	asked := api.Task{
		Exclusivity: task.Exclusivity, Resources: task.Resources, DedicatedCores: task.DedicatedCores, Require: task.Require,
		Tags: task.Tags, Zone: task.Zone, Pod: task.Pod, Cluster: task.Cluster, Avoid: task.Avoid, Planner: task.Planner,
	}
	switch h := p.placed[task.ID]; {
	case task.ID == "":
		err = errors.New("it needs an id")
	case h != nil:
		err = fmt.Errorf("it is on host %s already", h.ID())
	case task.Count != 0:
		err = errors.New("it is an array: place each of its tasks, under an id from api.MemberID")
	default:
		err = api.Document{Tasks: []api.Task{asked}}.Validate(api.ForPlan)
	}
	if err != nil {
		return fmt.Errorf("place task %q: %w", task.ID, err)
	}
	return nil
}

func (p *Pool) demand(task api.Task, owner string) *placement.Demand {
	task.Context = cmp.Or(task.Context, task.ID)
	return p.index.Demand(task, placement.History{Owner: owner})
}

// take records a choice.
func (p *Pool) take(demand *placement.Demand, choice placement.Choice) Placement {
	demand.GPUs = choice.GPUs
	p.index.Take(choice.Host, demand.Claim)
	p.placed[demand.Task] = choice.Host
	p.placements++
	if p.placements%p.renewEvery == 0 {
		clear(p.diagnoses)
	}
	return Placement{
		Task:     demand.Task,
		Host:     choice.Host.ID(),
		GPUs:     append([]int{}, choice.GPUs...),
		Reason:   choice.Why.String(),
		Excluded: choice.Why.Excluded(),
	}
}
