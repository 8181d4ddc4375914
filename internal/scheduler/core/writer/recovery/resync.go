// Package recovery guards against a store that has gone back in time. Only the hosts can tell, so a
// new writer first resyncs with them, and places and orders nothing meanwhile. If one shows a fencing
// token that the ledger does not hold, the writer audits the hosts and adopts what they have run.
package recovery

import (
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/queue"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
)

// briefResync is how long a worker that has watched the ledger grow waits for hosts.
const briefResync = time.Second

// Lifecycle settles the attempts that hosts tell of.
type Lifecycle interface {
	Created(id string) *task.Task
	AttemptReport(*task.Task, protocol.Report)
	Lose(t *task.Task, reason string)
	StopForGood(t *task.Task, reason string)
	Displace(t *task.Task, reason string)
	RestartGang(*task.Task)
}

// Replicas gives leaders new epochs.
type Replicas interface {
	RenewLeaders(h *host.Host, reason string)
}

// Admission finds the queue for a task whose submission was lost.
type Admission interface {
	QueueFor(path, client string) (*queue.Queue, error)
}

// Resync is a writer's wait for its hosts, and what they have shown it.
type Resync struct {
	*step.Step
	lifecycle Lifecycle
	replicas  Replicas
	admission Admission
	markUp    func(*host.Host)

	active bool
	// rewound means that a host has shown lost history. The wait is then for every host.
	rewound bool
	// waited is counted in probes, so that time in which the writer is blind does not count.
	waited time.Duration
	// timeout is how long known hosts are waited for. least is how long work waits
	// for hosts that the ledger takes for lost, or has never heard of.
	timeout, least time.Duration
	// probed is when the last probe was sent, and firstCall when the hosts were first asked for heartbeats.
	probed, firstCall time.Time
	// backlog is where the submissions ended at the takeover.
	backlog uint64
	hosts   map[*host.Host]*hostNotes
}

type hostNotes struct {
	// checked means that this writer has seen the agent's fencing token, and has dealt with all that it implies.
	checked bool
	audit   *audit
	// audited is the token from lost history whose work has been adopted.
	audited protocol.FencingToken
}

// New returns a resync that has not begun. markUp has a lost host take work again.
func New(s *step.Step, lifecycle Lifecycle, replicas Replicas, admission Admission, markUp func(*host.Host)) *Resync {
	return &Resync{Step: s, lifecycle: lifecycle, replicas: replicas, admission: admission, markUp: markUp, hosts: map[*host.Host]*hostNotes{}}
}

func (r *Resync) notesOn(h *host.Host) *hostNotes { return step.GetOrCreate(r.hosts, h) }

// ForgetHost drops what is kept about a host.
func (r *Resync) ForgetHost(h *host.Host) { delete(r.hosts, h) }

// Start begins the wait that follows a takeover.
func (r *Resync) Start(found state.Streams) {
	r.active = true
	r.timeout = briefResync
	r.backlog = found.Inbox.Submissions
	switch {
	case r.Token().Ledger == 1:
	case found.Followed:
		r.least = time.Nanosecond
	default:
		r.least = r.reconnection()
		r.timeout += r.Config.BeatInterval()
	}
}

// reconnection is the time in which an agent that has lost its server shows itself.
func (r *Resync) reconnection() time.Duration {
	return min(r.Config.BeatInterval(), time.Second) + 2*step.ProbeInterval
}

// Resyncing reports whether the writer still waits for its hosts.
func (r *Resync) Resyncing() bool { return r.active }

// Unheard reports whether this writer has had no heartbeat from a host.
func (r *Resync) Unheard(h *host.Host) bool { return !r.notesOn(h).checked && !r.Auditing(h) }

// Auditing reports whether a host has shown lost history that is not adopted yet.
func (r *Resync) Auditing(h *host.Host) bool { return r.notesOn(h).audit != nil }

// Probed counts the time since the last probe as waited.
func (r *Resync) Probed(sent time.Time, gap time.Duration) {
	r.probed = sent
	r.waited += gap
	if r.active && r.firstCall.IsZero() {
		r.CallHosts()
	}
}

// CallHosts asks the hosts that have not been heard for a heartbeat now. Most have a recent
// one in the bucket, and those come before the first probe.
func (r *Resync) CallHosts() {
	if r.probed.IsZero() {
		return
	}
	if r.firstCall.IsZero() {
		r.firstCall = r.Now()
	}
	for _, h := range r.Hosts.All() {
		if !h.Lost && r.Unheard(h) {
			r.ask(h, protocol.Order{WantHeartbeat: true})
		}
	}
}

// ask sends an agent a request, unless the last may still be on its way.
func (r *Resync) ask(h *host.Host, request protocol.Order) {
	if agent := r.Agent(h); r.Now().Sub(agent.Ordered) >= step.OrderTransit {
		agent.Ordered = r.Now()
		r.Notify(h.ID(), h.Instance(), request)
	}
}

// ShowsLostHistory reports whether a heartbeat has a fencing token from lost history that has not been adopted.
// If so, the pool moves to an incarnation above it and waits for all hosts. h is nil for an unknown host.
func (r *Resync) ShowsLostHistory(h *host.Host, beat *protocol.Heartbeat) bool {
	if !r.FromLostHistory(beat.Token) || h != nil && r.notesOn(h).audited == beat.Token {
		return false
	}
	first := !r.rewound
	if first {
		r.active = true
		r.rewound = true
		r.waited = 0
		r.Decide(&change.PoolRewound{
			Host: beat.Host.ID, EpochLift: max(r.EpochLift()+1<<32, uint64(max(0, r.Now().UnixMicro()))),
			Reason: "the host has taken orders that the ledger does not hold, so the store has gone back in time; " +
				"the pool adopts what its hosts have run",
		})
	}
	if first || beat.Token.Compare(r.Token()) > 0 {
		r.NewIncarnation(beat.Token.Incarnation)
	}
	return true
}

// Accept takes the fencing token of any other heartbeat. It reports false for one
// that was overtaken by the heartbeat that began an audit.
func (r *Resync) Accept(h *host.Host, beat *protocol.Heartbeat, newAgent bool) bool {
	notes, agent := r.notesOn(h), r.Agent(h)
	if notes.audit != nil && !newAgent && beat.Token.Compare(notes.audit.token) <= 0 {
		return false
	}
	if !notes.checked {
		agent.Ordered = time.Time{} // A call is no order that the heartbeat could lag behind.
	}
	notes.checked = true
	notes.audit = nil
	agent.Echo = beat.Token
	return true
}

// EndIfDone ends the wait if it can, and sends the orders that were withheld.
func (r *Resync) EndIfDone() {
	if !r.active || r.mustWait() {
		return
	}
	r.active = false
	var audited []*host.Host
	for _, h := range r.Hosts.All() {
		if agent := r.Agent(h); agent.Withheld || r.rewound {
			agent.Withheld = false
			r.OrderAll(h)
		}
		if a := r.notesOn(h).audit; a != nil && a.done {
			audited = append(audited, h)
		}
	}
	if !r.rewound {
		return
	}
	r.adopt(audited)
	// Every leader needs an epoch above those that lost history gave out.
	for _, h := range r.Hosts.All() {
		r.replicas.RenewLeaders(h, "the store went back in time")
	}
}

func (r *Resync) mustWait() bool {
	missing := slices.ContainsFunc(r.Hosts.All(), func(h *host.Host) bool {
		if a := r.notesOn(h).audit; a != nil {
			return !a.done
		}
		return !h.Lost && r.Unheard(h)
	})
	undecided := r.Cursor().Submissions < r.backlog
	if r.rewound {
		// The tasks that hosts have run may be among the submissions that are being decided again.
		return r.waited <= 2*r.Config.HostTimeout && (missing || undecided || r.waited <= r.reconnection())
	}
	// Probes that queued up behind a slow commit can use up the timeout at once.
	couldAnswer := !r.firstCall.IsZero() && r.probed.Sub(r.firstCall) >= 2*step.ProbeInterval
	if missing && (r.waited <= r.timeout || !couldAnswer) {
		return true
	}
	return r.waited < r.least && (undecided || r.Tasks.ClassCount() > 0)
}
