package task

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// Status returns the status of a task or an array, and reports false if there is none by that id.
// The host timeout is for saying how long an unreachable attempt is waited for.
func (x *Table) Status(id string, hostTimeout time.Duration) (api.TaskStatus, bool) {
	if t := x.Find(id); t != nil {
		return x.status(t, hostTimeout), true
	}
	if a := x.arrays[id]; a != nil {
		return a.status(), true
	}
	return api.TaskStatus{}, false
}

// List yields the tasks that follow a position in the filter's order, each with its own. Zero is before the first.
func (x *Table) List(after uint64, filter protocol.TaskFilter, hostTimeout time.Duration) iter.Seq2[uint64, api.TaskStatus] {
	l := listing{table: x, filter: filter, hostTimeout: hostTimeout, first: after + 1, stride: 1}
	entries := slices.All(x.arrivals[max(0, x.arrivalsFrom(l.first)-1):])
	if filter.Newest {
		l.first = cmp.Or(after, x.serial+1) - 1
		l.stride = -1
		entries = slices.Backward(x.EntriesUpTo(l.first))
	}
	return func(yield func(uint64, api.TaskStatus) bool) {
		for _, t := range entries {
			passed := !filter.Newest && t.lastSerial() < l.first
			if !passed && !t.forgotten && l.matchesEntry(t) && !l.yieldEntry(t, yield) {
				return
			}
		}
	}
}

// listing is one call of List.
type listing struct {
	table       *Table
	filter      protocol.TaskFilter
	hostTimeout time.Duration
	// first is the serial to begin with, which may lie within an array.
	first  uint64
	stride int32
}

// lastSerial returns the last serial that an entry of arrivals takes up.
func (t *Task) lastSerial() uint64 { return t.serial + uint64(max(1, t.spec.Count)) - 1 }

func (l *listing) yieldEntry(entry *Task, yield func(uint64, api.TaskStatus) bool) bool {
	yieldTask := func(t *Task) bool { return !l.matchesTask(t) || yield(t.serial, l.table.status(t, l.hostTimeout)) }
	a := entry.array
	folded := l.filter.Folded && l.filter.Host == "" && l.filter.State == ""
	switch {
	case a == nil:
		return yieldTask(entry)
	case folded && l.stride > 0:
		return yield(entry.lastSerial(), a.status())
	case folded:
		return yield(entry.serial, a.status())
	}
	withUncreated := !a.remainderForgotten && l.matchesTask(entry)
	index := int32(min(max(l.first, entry.serial), entry.lastSerial()) - entry.serial)
	for t := a.seek(index, l.stride, withUncreated); t != nil; t = a.seek(t.index+l.stride, l.stride, withUncreated) {
		if !yieldTask(t) {
			return false
		}
	}
	return true
}

// matchesTask tests what can differ between the members of an array.
func (l *listing) matchesTask(t *Task) bool {
	f := &l.filter
	return (f.State == "" || t.state == f.State) &&
		(f.Host == "" || len(t.attempts) > 0 && t.Host().ID() == f.Host)
}

// matchesEntry tests what they have in common.
func (l *listing) matchesEntry(t *Task) bool {
	f := &l.filter
	return (f.Context == "" || t.context == f.Context) &&
		(f.Owner == "" || t.owner == f.Owner) &&
		(f.Array == "" || t.array != nil && t.array.id == f.Array) &&
		(f.Queue == "" || t.queue.Path() == f.Queue || strings.HasPrefix(t.queue.Path(), f.Queue+"/"))
}

// Whereabouts is where the output of an attempt or a replica is.
type Whereabouts struct {
	Host, Key, Owner string
	Ended            bool
	// Ran is false for an attempt that was not reported started.
	Ran bool
	// Task and Fingerprint say whose attempt it is.
	Task        string
	Fingerprint uint64
	HostLost    bool
}

// Locate finds one of a task's attempts, counting from 1. Zero is the latest.
func (x *Table) Locate(id string, number int) (Whereabouts, bool) {
	t := x.byID[id]
	if t == nil {
		return Whereabouts{}, false
	}
	number = cmp.Or(number, len(t.attempts))
	if number < 1 || number > len(t.attempts) {
		return Whereabouts{}, false
	}
	a, earlier := &t.attempts[number-1], number < len(t.attempts)
	ran := !t.started.IsZero()
	if earlier || t.Pending() {
		ran = a.end == nil || !a.end.started.IsZero()
	}
	return Whereabouts{
		Host: a.Host.ID(), Key: a.Key, Owner: t.owner, Ended: earlier || !t.Active(), Ran: ran,
		Task: t.id, Fingerprint: t.fingerprint, HostLost: a.Host.Lost,
	}, true
}

func (x *Table) status(t *Task, hostTimeout time.Duration) api.TaskStatus {
	status := t.status()
	if r := t.Reservation(); r != nil {
		status.Reserved = r.host.ID()
		status.ExpectedStart = OptionalTime(x.ExpectedStart(t))
	}
	if t.Delayed() {
		status.ExpectedStart = OptionalTime(t.RetryAt())
	}
	if t.Unreachable() {
		status.Unreachable = true
		status.Reason = "unreachable: " + x.DescribeWait(t, hostTimeout)
	}
	return status
}

func (t *Task) status() api.TaskStatus {
	started, ended := measured(t.started, t.ended, t.runTime)
	status := api.TaskStatus{
		ID: t.id, State: t.state, Context: t.context, Owner: t.owner, Command: t.command,
		Exclusivity: cmp.Or(t.spec.Exclusivity, api.Shared), Resources: t.resources, Priority: t.spec.Priority,
		Queue: t.queue.Path(), Gang: t.spec.Gang, Outputs: t.spec.Outputs, Image: t.spec.Image, ImageDigest: t.ImageDigest(),
		Attempt: len(t.attempts), ExitCode: t.exitCode, Reason: t.Reason(),
		Submitted: t.submitted.UTC(), Started: OptionalTime(started), Ended: OptionalTime(ended), TraceID: TraceID(t.trace),
	}
	if len(t.attempts) > 0 {
		status.Host = t.Host().ID()
		status.GPUs = t.last().GPUs
	}
	for i := max(0, len(t.attempts)-maxRetried); i < len(t.attempts); i++ {
		if a := &t.attempts[i]; a.end != nil {
			status.Retried = append(status.Retried, api.Attempt{
				Number: i + 1, Host: a.Host.ID(), Started: OptionalTime(a.end.started), Ended: a.end.ended.UTC(),
				ExitCode: a.end.exitCode, Reason: a.end.reason,
			})
		}
	}
	if t.array != nil {
		status.Array = t.array.id
	}
	if preemptor := t.Preemptor(); preemptor != nil {
		status.Reason = "to be preempted for " + preemptor.id
	}
	if t.Active() && t.Stopping() {
		status.Reason = "stopping: " + t.StopReason()
	}
	return status
}

func (a *Array) status() api.TaskStatus {
	status := a.remainder.status()
	status.State = a.State()
	status.Counts = a.all().byState()
	status.Started = OptionalTime(a.started)
	status.Array = ""
	status.Ended = nil
	status.Reason = ""
	if a.Open() == 0 {
		status.Ended = OptionalTime(a.ended)
	}
	if t := a.failure; t != nil {
		status.ExitCode = t.exitCode
		status.Reason = t.id + ": " + t.Reason()
	}
	return status
}

// OptionalTime returns a time as a status has it: in UTC, and nil for zero.
func OptionalTime(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return new(t.UTC())
}

// TraceID returns the trace's part of a traceparent.
func TraceID(traceparent string) string {
	const from, to = len("00-"), len("00-") + 32
	if len(traceparent) < to {
		return ""
	}
	return traceparent[from:to]
}
