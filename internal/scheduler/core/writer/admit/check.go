package admit

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/api"
)

// faults gathers what is wrong with a document. The rejection has the code of the first.
type faults struct {
	list api.Faults
	code protocol.Code
}

func (f *faults) add(code protocol.Code, fault api.Fault) {
	f.code = cmp.Or(f.code, code)
	f.list = append(f.list, fault)
}

func (f *faults) inTask(index int, field string, code protocol.Code, format string, args ...any) {
	f.add(code, api.Fault{Field: fmt.Sprintf("tasks[%d].%s", index, field), Message: fmt.Sprintf(format, args...)})
}

// check finds all that only the pool can find wrong with a valid document.
func (g *Gate) check(d *document) error {
	var f faults
	g.checkTasks(d, &f)
	g.checkSpelling(d, &f)
	g.checkInputs(d, &f)
	for i := range d.Services {
		if field, err := g.replicas.CheckUpdate(&d.Services[i], d.client); err != nil {
			f.add(step.CodeOf(err), api.Fault{Field: fmt.Sprintf("services[%d].%s", i, field), Message: err.Error()})
		}
	}
	if len(f.list) == 0 {
		return nil
	}
	return step.Refuse(f.code, "%w", f.list)
}

func (g *Gate) checkTasks(d *document, f *faults) {
	gangKnown := map[string]bool{}
	for i := range d.Tasks {
		spec := &d.Tasks[i]
		known := g.Tasks.Named(spec.ID)
		if was, seen := gangKnown[spec.Gang]; seen && was != (known != nil) {
			f.inTask(i, "gang", protocol.CodeConflict,
				"some of gang %s are in the pool already, and it cannot gain members: choose other ids", spec.Gang)
		} else if spec.Gang != "" {
			gangKnown[spec.Gang] = known != nil
		}
		switch {
		case known == nil:
			g.checkNewTask(d, i, f)
			d.newTasks += max(1, spec.Count)
			if len(spec.Outputs) > 0 {
				d.newWithOutputs += max(1, spec.Count)
			}
			d.newBytes += task.BytesOf(spec)
		case known.Owner() != d.client:
			f.inTask(i, "id", protocol.CodeConflict, "%q is taken by a task of %s: choose another id", spec.ID, known.Owner())
		case resubmits(spec, known):
		case differsOnlyInInputs(spec, known):
			f.inTask(i, "id", protocol.CodeConflict, "%q is taken by a task with other inputs: choose another id, or none", spec.ID)
		default:
			f.inTask(i, "id", protocol.CodeConflict, "%q is taken by a different task: choose another id", spec.ID)
		}
	}
}

// resubmits reports whether a spec is that of a task which its owner has submitted before.
func resubmits(spec *api.Task, known *task.Task) bool {
	// Of a task that was adopted after the store had lost its submission, only the fingerprint is known.
	specLost := known.Adopted() && len(known.Command()) == 0 && known.Spec().Image == ""
	if specLost && known.Fingerprint() == fingerprint(spec, known.Owner(), time.Time{}) {
		return true
	}
	return known.Submitted().Equal(*spec)
}

func (g *Gate) checkNewTask(d *document, i int, f *faults) {
	spec := &d.Tasks[i]
	if id := g.takenMemberID(d, spec.ID, spec.Count); id != "" {
		f.inTask(i, "id", protocol.CodeConflict, "one of the array's tasks would be %q, which is taken: choose another id", id)
	}
	if _, err := g.QueueFor(spec.Queue, d.client); err != nil {
		f.inTask(i, "queue", step.CodeOf(err), "%v", err)
	}
	for _, id := range spec.After {
		if d.ids[id] || g.Tasks.Named(id) != nil {
			continue
		}
		array := id[:max(0, strings.LastIndex(id, "."))]
		if array != "" && d.ids[array] && g.Tasks.Named(array) == nil {
			f.inTask(i, "after", protocol.CodeNotFound, "no task %q is in the pool yet: wait for all of %q, or submit that first", id, array)
		} else {
			f.inTask(i, "after", protocol.CodeNotFound, "no task %q is in this document or in the pool: check the id, or submit that task first", id)
		}
	}
}

// takenMemberID returns an id that an array's member would get, and that the pool or the document has already.
func (g *Gate) takenMemberID(d *document, array string, count int) string {
	if array == "" || count == 0 || !g.Tasks.HasMemberLike(array) && !d.memberLike[array] {
		return ""
	}
	for index := range count {
		if id := api.MemberID(array, index); d.ids[id] || g.Tasks.Get(id) != nil || g.Tasks.Array(id) != nil {
			return id
		}
	}
	return ""
}

// checkSpelling finds the names that new tasks mean to stay off, and that look like misspellings of names in the pool.
func (g *Gate) checkSpelling(d *document, f *faults) {
	names := g.Index.NewNameCheck()
	for i := range d.Tasks {
		spec := &d.Tasks[i]
		// A document that is sent again is accepted again, whichever hosts have come and gone.
		if spec.Avoid == nil && len(spec.Require) == 0 || g.Tasks.StateOf(spec.ID) != "" {
			continue
		}
		for _, fault := range names.Faults(spec) {
			fault.Field = fmt.Sprintf("tasks[%d].%s", i, fault.Field)
			f.add(protocol.CodeInvalid, fault)
		}
	}
}
