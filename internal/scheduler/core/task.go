package core

import (
	"strconv"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// task is a task's whole life. A pending task has blockers, is delayed or is in a line.
// An assigned or running one has a claim on the host of its last attempt, unless it is done.
type task struct {
	*source
	// trouble is shared by the tasks that have had none, so it is written only through own.
	*trouble
	id             string
	command        []string
	env            map[string]string
	serial, digest uint64
	queue          *queue
	// gang and array are nil for a task in none.
	gang  *gang
	array *array

	state    api.TaskState
	attempts []attempt
	exitCode *int

	// started and ended are when the pool learned of these. runTime is what the host measured, or zero.
	pendingSince, started, ended time.Time
	runTime                      time.Duration

	line *line
	// waited is what last kept the task waiting. Only the writer that saw it knows.
	waited *[]activity.Reason
	// blockers counts the tasks in After that have not ended. slot is the task's place in its line's heap or among the delayed, and index in its array.
	blockers, slot, index int32
	// ran means that an attempt is known to have started, and anonymous that the pool made up the id.
	ran, anonymous, forgotten bool
}

// trouble is what most tasks never have.
type trouble struct {
	reason string
	// spent counts the attempts that failed or were lost.
	spent int
	// retryAt is the end of the pause before a retry, or zero.
	retryAt time.Time
	// givenUp means that the last attempt can be reclaimed.
	givenUp bool
	// failedOn lists the hosts that the next attempt stays off.
	failedOn []string
	// stopping is why an active task is being cancelled or evicted, or empty.
	stopping string
	// evicted means that the task goes on, and free that it does so without using a retry.
	evicted, free bool
	// preempts means that the reservation was made to take back a guarantee, from these victims.
	preempts    bool
	victims     []*task
	reservation *host
	warning     warning
	// failedAfter is how long its last failure took. It is the writer's own.
	failedAfter time.Duration
}

var untroubled trouble

func (t *task) own() *trouble {
	if t.trouble == &untroubled {
		t.trouble = new(trouble)
	}
	return t.trouble
}

func (t *task) setReason(reason string) {
	if t.reason != reason {
		t.own().reason = reason
	}
}

type attempt struct {
	host *host
	key  string
	// event is that of the assignment.
	event uint64
	since time.Time
	gpus  []int
	why   placement.Why
	// end is set for the last maxRetried of the attempts that the task outlived.
	end *attemptEnd
}

const maxRetried = 20

type attemptEnd struct {
	started, ended time.Time
	exitCode       *int
	reason         string
}

// measured returns the start and end of an attempt that ran for runTime, given when the pool
// learned of them. News is only ever late, so the earlier of the two possible starts is the closer.
func measured(started, ended time.Time, runTime time.Duration) (time.Time, time.Time) {
	if runTime <= 0 || started.IsZero() || ended.IsZero() {
		return started, ended
	}
	if byEnd := ended.Add(-runTime); byEnd.Before(started) {
		started = byEnd
	}
	return started, started.Add(runTime)
}

// keyOf names an attempt or a replica after the writer and the event that made it.
func keyOf(writer, event uint64) string {
	return strconv.FormatUint(writer, 36) + "-" + strconv.FormatUint(event, 10)
}

// cancelling reports whether the task ends with the attempt that is being stopped.
func (t *task) cancelling() bool { return t.stopping != "" && !t.evicted }

func (t *task) active() bool { return t.state == api.Assigned || t.state == api.Running && !t.done() }

// last returns the latest attempt of a task that has had one.
func (t *task) last() *attempt { return &t.attempts[len(t.attempts)-1] }

func (s *State) demand(t *task) *placement.Demand { return s.demandAvoiding(t, t.failedOn) }

func (s *State) demandAvoiding(t *task, hosts []string) *placement.Demand {
	spec := *t.spec
	spec.ID, spec.Context = t.id, t.context
	return s.index.Demand(spec, placement.History{Owner: t.owner, Started: t.ran || t.spent > 0, Failed: hosts, Needs: needs(t.spec)})
}

// needs returns the features that an agent must list to run a task. One that asks to be waited
// for needs its run time measured on the host, since its result may reach the pool long after its end.
func needs(spec *api.Task) []string {
	if spec.LostAfter != nil && *spec.LostAfter > 0 {
		return []string{protocol.FeatureRunTime}
	}
	return nil
}

func (t *task) need() fleet.Amounts {
	if t.line != nil && t.gang == nil {
		return t.line.demand.Need
	}
	return fleet.AmountsOf(t.resources)
}

// change starts a change that is about the task, and its attempt if it is active.
func (t *task) change(kind Kind) Change {
	c := Change{Kind: kind, Task: t.id, Context: t.context, Trace: t.trace}
	if t.active() || t.done() {
		c.Host, c.Attempt = t.last().host.ID(), len(t.attempts)
	}
	return c
}

// traceID returns the trace's part of a traceparent.
func traceID(traceparent string) string {
	const from, to = len("00-"), len("00-") + 32
	if len(traceparent) < to {
		return ""
	}
	return traceparent[from:to]
}
