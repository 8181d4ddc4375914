// Package task owns the replicated state of a pool's tasks: their attempts, the arrays, gangs and
// contexts that they form, the classes that they wait in, and their reservations.
//
// A pending task waits for other tasks, is in the pause before a retry, or is in a Class. An assigned
// or running one has a claim on the host of its last attempt, unless it is a gang's member that is done.
package task

import (
	"cmp"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/queue"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Task is a task's whole life, or the remainder of an Array.
type Task struct {
	*origin
	id                  string
	command             []string
	env                 map[string]string
	serial, fingerprint uint64
	queue               *queue.Queue
	gang                *Gang
	array               *Array
	class               *Class
	// retry is nil for most tasks. Write to it through editRetry.
	retry *retryState

	state    api.TaskState
	attempts []Attempt
	exitCode *int

	// started and ended are when the pool learned of these.
	pendingSince, started, ended time.Time
	runTime                      time.Duration

	// blockers counts the tasks in After that have not ended.
	blockers int32
	// slot is the task's place in its class's heap, or among the delayed tasks.
	slot  int32
	index int32
	// ran means that an attempt is known to have started, and anonymous that the pool made up the id.
	ran, anonymous, forgotten bool
}

// retryState is what a task has only once it has failed, been stopped, or waited long.
type retryState struct {
	reason        string
	used          int
	retryAt       time.Time
	givenUp       bool
	failedOn      []string
	stopping      string
	evicted, free bool

	reservation *Reservation
	preempts    bool
	victims     []*Task
	preemptor   *Task
	preemptAt   time.Time
}

func (t *Task) editRetry() *retryState {
	if t.retry == nil {
		t.retry = new(retryState)
	}
	return t.retry
}

func (t *Task) setReason(reason string) {
	if t.Reason() != reason {
		t.editRetry().reason = reason
	}
}

// Attempt is one placement of a task.
type Attempt struct {
	Host *host.Host
	Key  string
	// Since is the time of the assignment, and event its sequence.
	Since time.Time
	event uint64
	GPUs  []int
	Why   placement.Why
	// end is set for the last maxRetried of the attempts that the task outlived.
	end *attemptEnd
	// outputs is the manifest of what it stored. It is dropped with end.
	outputs protocol.Digest
}

const maxRetried = 20

type attemptEnd struct {
	started, ended time.Time
	exitCode       *int
	reason         string
}

// BySerial orders tasks by arrival.
func BySerial(a, b *Task) int { return cmp.Compare(a.serial, b.serial) }

// IDs returns the ids of some tasks.
func IDs(tasks []*Task) []string {
	list := make([]string, len(tasks))
	for i, t := range tasks {
		list[i] = t.id
	}
	return list
}

// ID is the task's id. That of a remainder is its array's.
func (t *Task) ID() string { return t.id }

// RequestID is the id of the document's entry that the task came from.
func (t *Task) RequestID() string {
	if t.array != nil {
		return t.array.id
	}
	return t.id
}

// Serial counts tasks in order of arrival, from 1.
func (t *Task) Serial() uint64 { return t.serial }

// Fingerprint tells the task from another that gets its id after the store has gone back in time.
func (t *Task) Fingerprint() uint64 { return t.fingerprint }

// Spec is what the task asks for, without its id, command and environment. Other tasks share it.
func (t *Task) Spec() *api.Task { return t.spec }

// Submitted returns the whole spec as it was submitted.
func (t *Task) Submitted() api.Task {
	spec := *t.spec
	spec.Command = t.command
	spec.Env = t.env
	if !t.anonymous {
		spec.ID = t.RequestID()
	}
	return spec
}

// Command is the program and its arguments.
func (t *Task) Command() []string { return t.command }

// Env is the environment that the task was submitted with.
func (t *Task) Env() map[string]string { return t.env }

// Resources is the spec's request, with its defaults.
func (t *Task) Resources() api.Resources { return t.resources }

// Need is Resources as amounts.
func (t *Task) Need() fleet.Amounts { return t.need }

// Context is the name of the task's context.
func (t *Task) Context() string { return t.context }

// Owner is the client that submitted the task.
func (t *Task) Owner() string { return t.owner }

// Work is the task's owner and context.
func (t *Task) Work() fleet.Work { return fleet.Work{Owner: t.owner, Context: t.context} }

// Trace is the traceparent of the task's document.
func (t *Task) Trace() string { return t.trace }

// Queue is the task's leaf.
func (t *Task) Queue() *queue.Queue { return t.queue }

// Gang is nil for a task in none.
func (t *Task) Gang() *Gang { return t.gang }

// Array is nil for a task in none.
func (t *Task) Array() *Array { return t.array }

// Index is the task's place in its array.
func (t *Task) Index() int { return int(t.index) }

// Class is nil unless the task waits for a host.
func (t *Task) Class() *Class { return t.class }

// State is the task's public state.
func (t *Task) State() api.TaskState { return t.state }

// Pending reports whether the task has yet to get a host for its next attempt.
func (t *Task) Pending() bool { return t.state == api.Pending }

// Active reports whether the task has a claim on a host.
func (t *Task) Active() bool { return t.state == api.Assigned || t.state == api.Running && !t.Done() }

// Done reports whether the task is a gang's member that has exited with 0 while the gang may
// still restart. It has given up its claim, and is the only running task with an exit code.
func (t *Task) Done() bool { return t.gang != nil && t.state == api.Running && t.exitCode != nil }

// Unreachable reports whether the task is active on a lost host.
func (t *Task) Unreachable() bool { return t.Active() && t.Host().Lost }

// Open reports whether the task has not ended. For a remainder it is about the whole array.
func (t *Task) Open() bool {
	if t.IsRemainder() {
		return t.array.Open() > 0
	}
	return !t.state.Final()
}

// AwaitsOthers reports whether a task in the spec's After has not ended.
func (t *Task) AwaitsOthers() bool { return t.entry().blockers > 0 }

// Attempts counts the task's attempts, and so is the number of the last.
func (t *Task) Attempts() int { return len(t.attempts) }

// Last returns the latest attempt of a task that has had one.
func (t *Task) Last() Attempt { return *t.last() }

func (t *Task) last() *Attempt { return &t.attempts[len(t.attempts)-1] }

// Host is that of the latest attempt.
func (t *Task) Host() *host.Host { return t.last().Host }

// Key is that of the latest attempt.
func (t *Task) Key() string { return t.last().Key }

// Adopted reports whether the latest attempt began in history that the store has lost.
func (t *Task) Adopted() bool { return len(t.attempts) > 0 && t.last().Why.Code == activity.Adopted }

// PendingSince is when the task began to wait for a host.
func (t *Task) PendingSince() time.Time { return t.pendingSince }

// Started is when the pool learned that the latest attempt runs, or zero.
func (t *Task) Started() time.Time { return t.started }

// Ended is when the pool learned of the task's end, or zero.
func (t *Task) Ended() time.Time { return t.ended }

// RunTime is what the host measured for a task that is done or has ended, or zero.
func (t *Task) RunTime() time.Duration { return t.runTime }

// Reason says why the latest attempt or the task ended.
func (t *Task) Reason() string {
	if t.retry == nil {
		return ""
	}
	return t.retry.reason
}

// RetriesUsed counts the attempts that failed or were lost.
func (t *Task) RetriesUsed() int {
	if t.retry == nil {
		return 0
	}
	return t.retry.used
}

// HasRetries reports whether the task would be retried if it failed now.
func (t *Task) HasRetries() bool { return t.RetriesUsed() < t.spec.Retries }

// Delayed reports whether a pending task is in the pause before a retry.
func (t *Task) Delayed() bool { return t.retry != nil && !t.retry.retryAt.IsZero() }

// RetryAt is the end of that pause, for a task that is Delayed.
func (t *Task) RetryAt() time.Time { return t.retry.retryAt }

// FailedOn lists the hosts that the next attempt stays off.
func (t *Task) FailedOn() []string {
	if t.retry == nil {
		return nil
	}
	return t.retry.failedOn
}

// FollowsRefusal reports whether the attempt before the latest ended without a start or an exit code.
func (t *Task) FollowsRefusal() bool {
	if len(t.attempts) < 2 {
		return false
	}
	end := t.attempts[len(t.attempts)-2].end
	return end != nil && end.started.IsZero() && end.exitCode == nil
}

// StopReason is why the latest attempt was ordered to stop, or empty.
func (t *Task) StopReason() string {
	if t.retry == nil {
		return ""
	}
	return t.retry.stopping
}

// Stopping reports whether the latest attempt was ordered to stop.
func (t *Task) Stopping() bool { return t.StopReason() != "" }

// Evicted reports whether the task goes on after the attempt that is being stopped.
func (t *Task) Evicted() bool { return t.retry != nil && t.retry.evicted }

// Displaced reports whether it does so without using a retry.
func (t *Task) Displaced() bool { return t.retry != nil && t.retry.free }

// Cancelling reports whether the task ends with the attempt that is being stopped.
func (t *Task) Cancelling() bool { return t.Stopping() && !t.Evicted() }

// Ref names the task in a change, and its attempt if it is active or done.
func (t *Task) Ref() change.TaskRef {
	if t.Active() || t.Done() {
		return t.RefOn(t.Host(), len(t.attempts))
	}
	return change.TaskRef{Task: t.id, Context: t.context, Trace: t.trace}
}

// RefOn names the task in a change that is about a given host and attempt.
func (t *Task) RefOn(h *host.Host, attempt int) change.TaskRef {
	return change.TaskRef{Task: t.id, Context: t.context, Trace: t.trace, Host: h.ID(), Attempt: attempt}
}
