package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// Submission is one message of the submissions stream.
type Submission struct {
	Seq uint64
	// Stored is when JetStream took it.
	Stored time.Time
	Client string
	// Documents have been validated. A message that cannot be read is one
	// document with an error.
	Documents []api.Decoded
}

// Submit accepts or rejects each document of the next submission.
func (s *State) Submit(m Submission) {
	if m.Seq <= s.cursor.Submissions {
		return
	}
	s.cursor.Submissions, s.step.dirty = m.Seq, true
	for i, decoded := range m.Documents {
		// The name is the same whichever worker reads the message.
		name := fmt.Sprintf("doc-%d", m.Seq)
		if i > 0 {
			name += fmt.Sprintf(".%d", i)
		}
		for s.contexts[name] != nil {
			name += "+"
		}
		doc, err := decoded.Document, decoded.Err
		if err == nil {
			err = s.admit(doc, name, m.Client, m.Stored)
		}
		if err != nil {
			s.reject(Refused{Message: protocol.Cursor{Submissions: m.Seq}, Document: i}, m.Client, doc.Traceparent, err)
		}
	}
}

// documentIDs is the ids that a document gives its entries.
type documentIDs struct {
	named map[string]bool
	// numbered has the arrays whose members some of them look like.
	numbered map[string]bool
}

func (s *State) admit(doc api.Document, name, client string, stored time.Time) error {
	ids := make([]string, len(doc.Tasks))
	given := documentIDs{named: make(map[string]bool, len(doc.Tasks)), numbered: map[string]bool{}}
	tasks, bytes := 0, 0
	for i := range doc.Tasks {
		spec := &doc.Tasks[i]
		ids[i], given.named[spec.ID] = spec.ID, true
		if array, _, ok := splitMemberID(spec.ID); ok {
			given.numbered[array] = true
		}
		if s.named(spec.ID) == nil {
			tasks += max(1, spec.Count)
			bytes += bytesOf(spec, spec.Command, spec.Env)
		}
	}
	faults, code := s.conflicts(doc.Tasks, client, given)
	faults = append(faults, s.misspelt(doc.Tasks)...)
	for i := range doc.Services {
		spec := &doc.Services[i]
		found := s.serviceConflicts(spec, i, client)
		if len(faults) == 0 && len(found) > 0 {
			code = protocol.CodeConflict
			if s.checkOwner(s.services[spec.Name], client) != nil {
				code = protocol.CodeForbidden
			}
		}
		faults = append(faults, found...)
	}
	if len(faults) > 0 {
		return refusal{faults, cmp.Or(code, protocol.CodeInvalid)}
	}
	if err := cmp.Or(s.checkTotals(doc.Services), s.checkServiceBytes(client, doc.Services)); err != nil {
		return err
	}
	if err := s.makeRoom(client, tasks, bytes, doc.Tasks); err != nil {
		return err
	}
	for i := range doc.Services {
		s.putService(&doc.Services[i], client, doc.Traceparent)
	}
	// Each is accepted, and then assigned or queued.
	s.step.changes = slices.Grow(s.step.changes, 2*len(doc.Tasks))
	before, gangs := len(s.arrivals), map[string]string{}
	for i := range doc.Tasks {
		spec := &doc.Tasks[i]
		if ids[i] == "" {
			for ids[i] = fmt.Sprintf("%s-%d", name, i+1); given.named[ids[i]] || s.named(ids[i]) != nil || s.clash(ids[i], spec.Count, given) != ""; {
				ids[i] += "+"
			}
		}
		if s.named(ids[i]) != nil {
			continue
		}
		c := Change{Kind: accepted, Task: ids[i], Context: cmp.Or(spec.Context, name), Client: client, Trace: doc.Traceparent, Spec: spec}
		c.Print, c.Afresh = fingerprint(spec, client, stored), s.startsAfresh(c.Context)
		c.Lazy = spec.Count > 0
		if q, _ := s.queueFor(spec.Queue, client); q.path != api.DefaultQueue {
			c.Queue = q.path
		}
		if spec.Gang != "" {
			gangs[spec.Gang] = cmp.Or(gangs[spec.Gang], ids[i])
			c.Gang = gangs[spec.Gang]
		}
		s.decide(c)
	}
	for _, t := range s.arrivals[before:] {
		if t.gang != nil && t.open() {
			s.completeGangIfRoom(t.gang)
		}
		for _, id := range t.spec.After {
			s.cancelIfDoomed(t, s.failureOf(id))
		}
	}
	return nil
}

// clash returns an id of an array's tasks that is taken, in the pool or in the document.
func (s *State) clash(array string, count int, given documentIDs) string {
	if s.numbered[array] == 0 && !given.numbered[array] {
		return ""
	}
	for index := range count {
		if id := api.MemberID(array, index); given.named[id] || s.tasks[id] != nil || s.arrays[id] != nil {
			return id
		}
	}
	return ""
}

func (s *State) countNumbered(id string, n int) {
	array, _, ok := splitMemberID(id)
	if !ok {
		return
	}
	s.numbered[array] += n
	if s.numbered[array] == 0 {
		delete(s.numbered, array)
	}
}

// conflicts lists what only the pool can find wrong with a document's valid tasks.
func (s *State) conflicts(tasks []api.Task, client string, given documentIDs) (faults api.Faults, first protocol.Code) {
	gangKnown := map[string]bool{}
	for i := range tasks {
		spec, known := &tasks[i], s.named(tasks[i].ID)
		fault := func(code protocol.Code, field, format string, args ...any) {
			first = cmp.Or(first, code)
			faults = append(faults, api.Fault{Field: fmt.Sprintf("tasks[%d].%s", i, field), Message: fmt.Sprintf(format, args...)})
		}
		if was, seen := gangKnown[spec.Gang]; seen && was != (known != nil) {
			fault(protocol.CodeConflict, "gang", "some of gang %s are in the pool already, and it cannot gain members: choose other ids", spec.Gang)
		} else if spec.Gang != "" {
			gangKnown[spec.Gang] = known != nil
		}
		switch {
		case known == nil:
		case known.owner != client:
			fault(protocol.CodeConflict, "id", "%q is taken by a task of %s: choose another id", spec.ID, known.owner)
			continue
		case known.stranger() && known.digest == fingerprint(spec, client, time.Time{}):
			continue // It was adopted, after the store had lost its submission.
		case !known.whole().Equal(*spec):
			fault(protocol.CodeConflict, "id", "%q is taken by a different task: choose another id", spec.ID)
			continue
		default:
			continue
		}
		if id := s.clash(spec.ID, spec.Count*oneIf(spec.ID != ""), given); id != "" {
			fault(protocol.CodeConflict, "id", "one of the array's tasks would be %q, which is taken: choose another id", id)
		}
		if _, err := s.queueFor(spec.Queue, client); err != nil {
			fault(codeOf(err), "queue", "%v", err)
		}
		for _, id := range spec.After {
			if given.named[id] || s.named(id) != nil {
				continue
			}
			if array := id[:max(0, strings.LastIndex(id, "."))]; array != "" && given.named[array] && s.named(array) == nil {
				fault(protocol.CodeNotFound, "after", "no task %q is in the pool yet: wait for all of %q, or submit that first", id, array)
			} else {
				fault(protocol.CodeNotFound, "after", "no task %q is in this document or in the pool: check the id, or submit that task first", id)
			}
		}
	}
	return faults, first
}
