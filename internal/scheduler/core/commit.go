package core

import (
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// Commit is one step of a pool's history, as the ledger stores it. Its field
// names are a stored format: add to them, and never change their meaning.
type Commit struct {
	Incarnation uint64 `json:"inc"`
	// Number counts commits from 1.
	Number uint64    `json:"n"`
	Time   time.Time `json:"time"`
	// Writer is set in a takeover, and names the new writer in stamps and keys.
	Writer uint64 `json:"writer,omitempty"`
	// Secret is set in the first takeover. It never leaves the store.
	Secret string `json:"secret,omitempty"`
	// Cursor is how far the inbox has been decided once this commit is applied.
	Cursor protocol.Cursor `json:"cursor"`
	// FirstEvent is the sequence of the commit's first public event, and Encoding
	// the format of all of them. With these a commit yields its events by itself.
	FirstEvent uint64       `json:"event"`
	Encoding   api.Encoding `json:"enc"`
	Changes    []Change     `json:"changes,omitempty"`
}

// Kind says what a Change does. A public change has its event's kind.
type Kind string

// The public changes.
const (
	rejected      = Kind(api.EventRejected)
	queued        = Kind(api.EventQueued)
	reserved      = Kind(api.EventReserved)
	unreserved    = Kind(api.EventUnreserved)
	preemptionDue = Kind(api.EventPreempting)
	assigned      = Kind(api.EventAssigned)
	started       = Kind(api.EventStarted)
	retrying      = Kind(api.EventRetrying)
	reclaimed     = Kind(api.EventReclaimed)
	memberDone    = Kind(api.EventExited)
	succeeded     = Kind(api.EventSucceeded)
	failed        = Kind(api.EventFailed)
	cancelled     = Kind(api.EventCancelled)
	lost          = Kind(api.EventLost)
	hostUp        = Kind(api.EventHostUp)
	hostLost      = Kind(api.EventHostLost)

	hostDraining    = Kind(api.EventHostDraining)
	hostDrained     = Kind(api.EventHostDrained)
	hostUndrained   = Kind(api.EventHostUndrained)
	settingsChanged = Kind(api.EventSettings)
	hostQuarantined = Kind(api.EventHostQuarantined)
	hostReleased    = Kind(api.EventHostReleased)
	poolRewound     = Kind(api.EventPoolRewound)

	serviceUpdated  = Kind(api.EventServiceUpdated)
	serviceDeleted  = Kind(api.EventServiceDeleted)
	rebalancing     = Kind(api.EventRebalance)
	replicaAdded    = Kind(api.EventReplicaAdded)
	replicaReady    = Kind(api.EventReplicaReady)
	replicaFailing  = Kind(api.EventReplicaFailing)
	replicaUpdated  = Kind(api.EventReplicaUpdated)
	roleChanged     = Kind(api.EventRoleChanged)
	roleTaken       = Kind(api.EventRoleTaken)
	replicaStopping = Kind(api.EventReplicaStopping)
	replicaDropped  = Kind(api.EventReplicaDropped)
)

// The changes that have no public event.
const (
	accepted      Kind = "accepted"
	stopping      Kind = "stopping"
	forgotten     Kind = "forgotten"
	hostDescribed Kind = "host-described"
	hostCondition Kind = "host-condition"
	hostTerm      Kind = "host-term"
	replicaNoted  Kind = "replica-noted"
	forgiven      Kind = "forgiven"
	hostHeld      Kind = "host-held"
	hostAbandoned Kind = "host-abandoned"
	hostForgotten Kind = "host-forgotten"
	retryDue      Kind = "retry-due"
	// created makes the member of an array that it names, as any change that names one does.
	created Kind = "created"
	// restCancelled ends all the members of an array that have not been created.
	restCancelled     Kind = "rest-cancelled"
	cancellationBegun Kind = "cancellation-begun"
	cancellationEnded Kind = "cancellation-ended"
	forgottenEarly    Kind = "forgotten-early"
	contextForgotten  Kind = "context-forgotten"
)

// restAnnounced stands for the `cancelled` events of Count members of a cancelled rest, from Index on.
const restAnnounced Kind = "rest-announced"

// events returns how many public events a change yields.
func (c *Change) events() int {
	switch c.Kind {
	case restAnnounced:
		return c.Count
	case accepted, stopping, forgotten, forgiven, retryDue, replicaNoted,
		hostDescribed, hostCondition, hostTerm, hostHeld, hostAbandoned, hostForgotten,
		created, restCancelled, cancellationBegun, cancellationEnded, forgottenEarly, contextForgotten:
		return 0
	default:
		return 1
	}
}

// Change is one decision. Replay applies it and never decides it again.
type Change struct {
	Kind     Kind   `json:"k"`
	Task     string `json:"t,omitempty"`
	Context  string `json:"c,omitempty"`
	Host     string `json:"h,omitempty"`
	Attempt  int    `json:"a,omitempty"`
	GPUs     []int  `json:"gpus,omitempty"`
	ExitCode *int   `json:"exit,omitempty"`
	Reason   string `json:"reason,omitempty"`
	Trace    string `json:"trace,omitempty"`
	// Client is the owner of an accepted task or a new service, and otherwise the sender.
	Client string `json:"client,omitempty"`
	// Spec is an accepted task as it was submitted.
	Spec *api.Task `json:"spec,omitempty"`
	// Print is its fingerprint.
	Print uint64 `json:"print,omitempty"`
	// Key is set in the assignment of an attempt that is adopted.
	Key string `json:"key,omitempty"`
	// Lift is what is added to epochs from now on.
	Lift uint64 `json:"lift,omitempty"`
	// Queue is the leaf that it enters, if not the default. Gang is the id of the first request of its gang.
	Queue string `json:"queue,omitempty"`
	Gang  string `json:"gang,omitempty"`
	// Preempts marks a reservation that has victims, and For is the task that a victim makes room for.
	Preempts bool   `json:"preempts,omitempty"`
	For      string `json:"for,omitempty"`
	// Free marks a stop, and the retry after it, that is no fault of the task's and costs it nothing;
	// or the loss of a host that is no fault of the host's.
	Free bool `json:"free,omitempty"`
	// Why is the reason for an assignment.
	Why *placement.Why `json:"why,omitempty"`
	// Declined marks what its host refused to start. Such a retry costs the task nothing.
	Declined bool `json:"declined,omitempty"`
	// GivenUp marks the retry of an attempt that its lost host may still run, and that can be reclaimed.
	GivenUp bool `json:"given_up,omitempty"`
	// RunTime is how long an attempt that ends ran, if its host said.
	RunTime time.Duration `json:"run_time,omitempty"`
	// Avoid lists the hosts that a retry stays off.
	Avoid []string `json:"avoid,omitempty"`
	// Evicted marks a stop that ends the attempt rather than the task.
	Evicted bool `json:"evicted,omitempty"`
	// Refused locates what is rejected.
	Refused *Refused `json:"refused,omitempty"`
	// Code says what kind of fault a rejection is for.
	Code protocol.Code `json:"code,omitempty"`
	// Agent describes a host, or its condition.
	Agent *Agent `json:"agent,omitempty"`
	// Count is how many of the oldest ended tasks are forgotten, or a host's strikes.
	Count int `json:"count,omitempty"`
	Index int `json:"index,omitempty"`
	// Tasks lists the ended tasks, and rests of arrays, that are forgotten early.
	Tasks []string `json:"tasks,omitempty"`
	// Lazy marks an accepted array whose members are created as they are needed. Counted marks forgotten tasks that
	// still count in their contexts. Format 1 has neither, and its changes must give the state that its snapshots hold.
	Lazy    bool `json:"lazy,omitempty"`
	Counted bool `json:"counted,omitempty"`
	// Afresh marks an accepted task whose context no longer counts its forgotten tasks.
	Afresh       bool          `json:"afresh,omitempty"`
	Cancellation *Cancellation `json:"cancellation,omitempty"`
	// Service is a name. An update has its Definition, and the Version of its command.
	Service    string       `json:"service,omitempty"`
	Definition *api.Service `json:"definition,omitempty"`
	Version    int          `json:"version,omitempty"`
	Replica    *Replica     `json:"replica,omitempty"`
	// Deadline is a drain's, or the end of a victim's grace, of a host's time aside, of the brake, or of the pause before a retry.
	Deadline *time.Time    `json:"deadline,omitempty"`
	Settings *api.Settings `json:"settings,omitempty"`
}

// Refused is a message of one inbox stream, and a document in it.
type Refused struct {
	Message  protocol.Cursor `json:"message"`
	Document int             `json:"document,omitempty"`
}

// Agent is what a heartbeat told of a host.
type Agent struct {
	Spec     *api.Host        `json:"spec,omitempty"`
	Instance string           `json:"instance,omitempty"`
	Memory   *fleet.MemoryUse `json:"memory,omitempty"`
	Paused   bool             `json:"paused,omitempty"`
	// Short names what the host is short of.
	Short string `json:"short,omitempty"`
	// Left means that the agent has shut down.
	Left     bool          `json:"left,omitempty"`
	Interval time.Duration `json:"interval,omitempty"`
	Term     string        `json:"term,omitempty"`
}

// Events returns the commit's public events.
func (c *Commit) Events() []api.Event {
	count := 0
	for i := range c.Changes {
		count += c.Changes[i].events()
	}
	events := make([]api.Event, 0, count)
	for i := range c.Changes {
		change := &c.Changes[i]
		if change.events() == 0 {
			continue
		}
		event := api.Event{
			Seq: c.FirstEvent + uint64(len(events)), Time: c.Time.UTC(), Kind: api.EventKind(change.Kind),
			Task: change.Task, Context: change.Context, Host: change.Host, Attempt: change.Attempt, GPUs: change.GPUs,
			ExitCode: change.ExitCode, Reason: change.Reason, Client: change.Client, Traceparent: change.Trace,
			Service: change.Service,
		}
		if r := change.Replica; r != nil {
			event.Partition, event.Role, event.Epoch, event.From = &r.Partition, r.Role, r.Epoch, r.From
		}
		if r := change.Refused; r != nil {
			event.Submission, event.Request, event.Document = r.Message.Submissions, r.Message.Control, r.Document
		}
		if change.Kind != restAnnounced {
			events = append(events, event)
			continue
		}
		for n := range change.Count {
			event.Seq, event.Kind, event.Task = c.FirstEvent+uint64(len(events)), api.EventCancelled, api.MemberID(change.Task, change.Index+n)
			events = append(events, event)
		}
	}
	return events
}
