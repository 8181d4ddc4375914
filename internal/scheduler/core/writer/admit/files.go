package admit

import (
	"cmp"
	"fmt"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/api"
)

const pathRefused = "a worker cannot read the sender's files: submit with billet or the Go client, which store them first"

// checkInputs finds the inputs that no host could fetch. The file store has checked those with a manifest.
func (g *Gate) checkInputs(d *document, f *faults) {
	var byID map[string]*api.Task
	for i := range d.Tasks {
		spec := &d.Tasks[i]
		for n, in := range spec.Inputs {
			switch {
			case in.Path != "":
				f.inTask(i, fmt.Sprintf("inputs[%d].path", n), protocol.CodeInvalid, pathRefused)
			case in.Task != "" && g.Tasks.Named(spec.ID) == nil:
				if byID == nil {
					byID = d.tasksByID()
				}
				if err := g.checkSource(in.Task, byID[in.Task], d.client); err != nil {
					f.inTask(i, fmt.Sprintf("inputs[%d].task", n), step.CodeOf(err), "%v", err)
				}
			}
		}
	}
	for i := range d.Services {
		for n, in := range d.Services[i].Inputs {
			if in.Path != "" {
				f.add(protocol.CodeInvalid, api.Fault{Field: fmt.Sprintf("services[%d].inputs[%d].path", i, n), Message: pathRefused})
			}
		}
	}
}

func (d *document) tasksByID() map[string]*api.Task {
	byID := make(map[string]*api.Task, len(d.Tasks))
	for i := range d.Tasks {
		byID[d.Tasks[i].ID] = &d.Tasks[i]
	}
	return byID
}

// checkSource says why a client's task cannot take another's outputs. spec is the other's, if the document has it.
func (g *Gate) checkSource(id string, spec *api.Task, client string) error {
	if source := g.Tasks.Named(id); source != nil {
		if source.Owner() != client {
			return step.Refuse(protocol.CodeForbidden, "%s belongs to %s, and a task takes only the outputs of its own owner's", id, source.Owner())
		}
		if source.IsRemainder() && source.Array().HasForgotten() {
			return step.Refuse(protocol.CodeNotFound, "the outputs of %s are no longer kept: run it again under another id", id)
		}
		spec = source.Spec()
	}
	// An unknown id is a fault in after.
	if spec != nil && len(spec.Outputs) == 0 {
		return step.Refuse(protocol.CodeInvalid, "%s names no outputs: give it some, or remove this input", id)
	}
	return nil
}

func differsOnlyInInputs(spec *api.Task, known *task.Task) bool {
	earlier := known.Submitted()
	earlier.Inputs = spec.Inputs
	return earlier.Equal(*spec)
}

// checkKeptOutputs bounds the memory of tasks that name outputs, since no other limit makes the pool forget them.
func (g *Gate) checkKeptOutputs(d *document) error {
	kept, added := g.Tasks.WithOutputsCount(), d.newWithOutputs
	limit := cmp.Or(g.Config.MaxTasks, DefaultMaxTasks)
	if added == 0 || kept+added <= limit || g.Tasks.Account(d.client).WithOutputs+added <= limit/smallShare {
		return nil
	}
	return step.Refuse(protocol.CodeLimit,
		"the pool has %d tasks with outputs, which it keeps for %s after their end, and %d more would pass its limit of %d: submit these later",
		kept, api.Duration(g.Config.KeepFor), added, limit)
}
