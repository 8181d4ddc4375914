package task

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// The pool's store keeps the files that kept tasks name. So ended tasks that name outputs are in a list
// of their own, which no limit on the number of tasks shortens.

// NamesOutputs reports whether the task's spec has outputs.
func (t *Task) NamesOutputs() bool { return len(t.spec.Outputs) > 0 }

func (t *Task) namesFiles() bool { return t.NamesOutputs() || len(t.spec.Inputs) > 0 }

// TakesOutputsOf reports whether an input of the task names a task or an array.
func (t *Task) TakesOutputsOf(id string) bool {
	return id != "" && slices.ContainsFunc(t.spec.Inputs, func(in api.Input) bool { return in.Task == id })
}

// Outputs returns the manifest that an attempt has stored, if any. Attempts count from 1, and zero is the last that has ended.
func (t *Task) Outputs(attempt int) protocol.Digest {
	lastEnded := len(t.attempts)
	if t.Active() {
		lastEnded--
	}
	attempt = cmp.Or(attempt, lastEnded)
	if attempt < 1 || attempt > lastEnded {
		return ""
	}
	return t.attempts[attempt-1].outputs
}

func (t *Task) keepOutputs(manifest protocol.Digest) {
	if manifest != "" && len(t.attempts) > 0 {
		t.last().outputs = manifest
	}
}

// OutputsSince is when the time for which an ended task's outputs are kept begins. An array's
// are kept together, so it reports false until all of its tasks have ended.
func (t *Task) OutputsSince() (time.Time, bool) {
	if a := t.array; a != nil {
		return a.ended, a.Open() == 0
	}
	return t.ended, true
}

// EndedWithOutputs returns the ended tasks and cancelled remainders that name outputs, oldest first.
func (x *Table) EndedWithOutputs() []*Task { return x.endedWithOutputs }

// WithFiles yields, in no order, the single tasks and the remainders of arrays that name inputs or outputs.
func (x *Table) WithFiles() iter.Seq[*Task] { return maps.Keys(x.withFiles) }

// Trees yields the stored trees that kept tasks name. It may repeat some.
func (x *Table) Trees(yield func(protocol.Tree) bool) {
	for entry := range x.withFiles {
		for _, in := range entry.spec.Inputs {
			if in.Manifest != "" && !yield(protocol.Tree{Owner: entry.owner, Manifest: protocol.Digest(in.Manifest)}) {
				return
			}
		}
		if !entry.NamesOutputs() {
			continue
		}
		tasks := []*Task{entry}
		if entry.array != nil {
			tasks = entry.array.members
		}
		for _, t := range tasks {
			for i := range t.attempts {
				if stored := t.attempts[i].outputs; stored != "" && !yield(protocol.Tree{Owner: t.owner, Manifest: stored}) {
					return
				}
			}
		}
	}
}

// NamingOutputs yields the tasks that name outputs, of an array or else of a context, that follow a serial.
func (x *Table) NamingOutputs(array *Array, context string, after uint64) iter.Seq[*Task] {
	var entries []*Task
	if array != nil {
		entries = []*Task{array.remainder}
	} else {
		entries = x.arrivals[max(0, x.arrivalsFrom(after+1)-1):]
	}
	return func(yield func(*Task) bool) {
		for _, entry := range entries {
			if entry.forgotten || entry.lastSerial() <= after || array == nil && entry.context != context || !entry.NamesOutputs() {
				continue
			}
			a := entry.array
			if a == nil {
				if !yield(entry) {
					return
				}
				continue
			}
			withUncreated := !a.remainderForgotten
			first := int32(max(after+1, entry.serial) - entry.serial)
			for t := a.seek(first, 1, withUncreated); t != nil; t = a.seek(t.index+1, 1, withUncreated) {
				if !yield(t) {
					return
				}
			}
		}
	}
}

// HasForgotten reports whether the pool has forgotten some of the array's tasks.
func (a *Array) HasForgotten() bool { return a.forgotten.total() > 0 }

// expireOutputs forgets some of endedWithOutputs, which are listed in its order.
func (s *Store) expireOutputs(ids []string) bool {
	expired := make([]*Task, 0, len(ids))
	var passed []*Task
	rest := s.endedWithOutputs
	for len(expired) < len(ids) {
		if len(rest) == 0 {
			return false
		}
		if t := rest[0]; t.id == ids[len(expired)] {
			expired = append(expired, t)
		} else {
			passed = append(passed, t)
		}
		rest = rest[1:]
	}
	clear(s.endedWithOutputs[:len(expired)])
	s.endedWithOutputs = s.endedWithOutputs[len(expired):]
	copy(s.endedWithOutputs, passed)
	s.forget(expired, true)
	s.compactArrivals()
	return true
}
