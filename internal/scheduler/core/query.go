package core

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// TaskState returns the state of a task or an array, or "" if the pool has none by that id.
func (s *State) TaskState(id string) api.TaskState {
	if t := s.find(id); t != nil {
		return t.state
	}
	if a := s.arrays[id]; a != nil {
		return a.state()
	}
	return ""
}

// Task returns the status of a task or an array.
func (s *State) Task(id string) (api.TaskStatus, bool) {
	if t := s.find(id); t != nil {
		return s.status(t), true
	}
	if a := s.arrays[id]; a != nil {
		return a.status(), true
	}
	return api.TaskStatus{}, false
}

// arrivalsFrom returns the place of the first entry with a serial or a higher one.
func (s *State) arrivalsFrom(serial uint64) int {
	at, _ := slices.BinarySearchFunc(s.arrivals, serial, func(t *task, serial uint64) int { return cmp.Compare(t.serial, serial) })
	return at
}

// Tasks yields the tasks that follow a position in the filter's order, each with its
// own. Zero is before the first.
func (s *State) Tasks(after uint64, filter protocol.TaskFilter) iter.Seq2[uint64, api.TaskStatus] {
	// first is the serial to begin with, which may lie within an array.
	first, step := after+1, int32(1)
	if filter.Newest {
		first, step = cmp.Or(after, s.serial+1)-1, -1
	}
	entries := slices.All(s.arrivals[max(0, s.arrivalsFrom(first)-1):])
	if filter.Newest {
		entries = slices.Backward(s.arrivals[:s.arrivalsFrom(first+1)])
	}
	return func(yield func(uint64, api.TaskStatus) bool) {
		for _, t := range entries {
			if t.forgotten || t.lastSerial() < first && !filter.Newest || !t.entryMatches(&filter) {
				continue
			}
			if !s.yieldEntry(t, first, step, &filter, yield) {
				return
			}
		}
	}
}

// lastSerial returns the last serial that an entry of arrivals takes up.
func (t *task) lastSerial() uint64 { return t.serial + uint64(max(1, t.spec.Count)) - 1 }

func (s *State) yieldEntry(entry *task, first uint64, step int32, filter *protocol.TaskFilter, yield func(uint64, api.TaskStatus) bool) bool {
	a := entry.array
	switch {
	case a == nil:
		return !entry.matches(filter) || yield(entry.serial, s.status(entry))
	case filter.Folded && filter.Host == "" && filter.State == "":
		if step > 0 {
			return yield(entry.lastSerial(), a.status())
		}
		return yield(entry.serial, a.status())
	}
	withRest := !a.restForgotten && entry.matches(filter)
	index := int32(min(max(first, entry.serial), entry.lastSerial()) - entry.serial)
	for t := a.seek(index, step, withRest); t != nil; t = a.seek(t.index+step, step, withRest) {
		if t.matches(filter) && !yield(t.serial, s.status(t)) {
			return false
		}
	}
	return true
}

// matches tests what can differ between the members of an array, and entryMatches the rest.
func (t *task) matches(f *protocol.TaskFilter) bool {
	return (f.State == "" || t.state == f.State) && (f.Host == "" || len(t.attempts) > 0 && t.last().host.ID() == f.Host)
}

func (t *task) entryMatches(f *protocol.TaskFilter) bool {
	return (f.Context == "" || t.context == f.Context) && (f.Owner == "" || t.owner == f.Owner) &&
		(f.Array == "" || t.array != nil && t.array.id == f.Array) &&
		(f.Queue == "" || t.queue.path == f.Queue || strings.HasPrefix(t.queue.path, f.Queue+"/"))
}

// Hosts yields the hosts whose ids sort after the given one.
func (s *State) Hosts(after string) iter.Seq[api.HostStatus] {
	return func(yield func(api.HostStatus) bool) {
		hosts := s.index.Hosts()
		from, found := slices.BinarySearchFunc(hosts, after, func(h *fleet.Host, id string) int { return cmp.Compare(h.ID(), id) })
		if found {
			from++
		}
		for _, h := range hosts[from:] {
			status := h.Status()
			if until := s.hosts[h.ID()].sparedUntil; !until.IsZero() {
				status.Reason = "it fell silent with most other hosts, so its work is kept until " + until.UTC().Format(time.RFC3339) + ", or until it is drained"
			}
			if !yield(status) {
				return
			}
		}
	}
}

// Whereabouts is where an attempt's output is.
type Whereabouts struct {
	Host, Key, Owner string
	Ended            bool
	// Ran is false for an attempt that was not reported started.
	Ran bool
}

// Attempt locates one of a task's attempts, counting from 1. Zero is the latest.
func (s *State) Attempt(id string, number int) (Whereabouts, bool) {
	t := s.tasks[id]
	if t == nil {
		return Whereabouts{}, false
	}
	if number = cmp.Or(number, len(t.attempts)); number < 1 || number > len(t.attempts) {
		return Whereabouts{}, false
	}
	a := &t.attempts[number-1]
	ran := !t.started.IsZero()
	if number < len(t.attempts) || t.state == api.Pending {
		ran = a.end == nil || !a.end.started.IsZero()
	}
	return Whereabouts{Host: a.host.ID(), Key: a.key, Owner: t.owner, Ended: number < len(t.attempts) || !t.active(), Ran: ran}, true
}

func (s *State) status(t *task) api.TaskStatus {
	status := t.status()
	if t.reservation != nil {
		status.Reserved, status.ExpectedStart = t.reservation.ID(), optional(s.expectedStart(t))
	}
	if t.delayed() {
		status.ExpectedStart = optional(t.retryAt)
	}
	if t.unreachable() {
		status.Unreachable = true
		status.Reason = "unreachable: " + s.unreachableDetail(t)
	}
	return status
}

func (t *task) status() api.TaskStatus {
	began, ended := measured(t.started, t.ended, t.runTime)
	status := api.TaskStatus{
		ID: t.id, State: t.state, Context: t.context, Owner: t.owner, Command: t.command,
		Exclusivity: cmp.Or(t.spec.Exclusivity, api.Shared), Resources: t.resources, Priority: t.spec.Priority,
		Queue: t.queue.path, Gang: t.spec.Gang,
		Attempt: len(t.attempts), ExitCode: t.exitCode, Reason: t.reason,
		Submitted: t.submitted.UTC(), Started: optional(began), Ended: optional(ended), TraceID: traceID(t.trace),
	}
	if len(t.attempts) > 0 {
		status.Host, status.GPUs = t.last().host.ID(), t.last().gpus
	}
	for i := max(0, len(t.attempts)-maxRetried); i < len(t.attempts); i++ {
		if a := &t.attempts[i]; a.end != nil {
			status.Retried = append(status.Retried, api.Attempt{
				Number: i + 1, Host: a.host.ID(), Started: optional(a.end.started), Ended: a.end.ended.UTC(), ExitCode: a.end.exitCode, Reason: a.end.reason,
			})
		}
	}
	if t.array != nil {
		status.Array = t.array.id
	}
	if t.warning.by != nil {
		status.Reason = "to be preempted for " + t.warning.by.id
	}
	if t.active() && t.stopping != "" {
		status.Reason = "stopping: " + t.stopping
	}
	return status
}

func optional(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return new(t.UTC())
}
