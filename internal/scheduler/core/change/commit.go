package change

import (
	"strconv"
	"time"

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
	// Writer is set in a takeover, and names the new writer in fencing tokens and keys.
	Writer uint64 `json:"writer,omitempty"`
	// Secret is set in the first takeover. It never leaves the store.
	Secret string `json:"secret,omitempty"`
	// Cursor is how far the inbox has been decided once this commit is applied.
	Cursor protocol.Cursor `json:"cursor"`
	// FirstEvent is the sequence of the commit's first public event, and Encoding
	// the format of all of them. With these a commit yields its events by itself.
	FirstEvent uint64       `json:"event"`
	Encoding   api.Encoding `json:"enc"`
	Changes    []Record     `json:"changes,omitempty"`
}

// Position is where in a pool's history the next change takes effect.
type Position struct {
	// Now is the time of the step or commit in hand. On the writer it carries a
	// monotonic reading, which is what liveness is judged by.
	Now time.Time
	// Token is the fencing token of the last whole commit.
	Token     protocol.FencingToken
	NextEvent uint64
}

// Commit returns the number of the commit in hand.
func (p *Position) Commit() uint64 { return p.Token.Ledger + 1 }

// NextKey returns the key of an attempt or a replica that the next change makes.
func (p *Position) NextKey() string { return p.KeyPrefix() + strconv.FormatUint(p.NextEvent, 10) }

// KeyPrefix begins every key that the present writer makes.
func (p *Position) KeyPrefix() string { return strconv.FormatUint(p.Token.Writer, 36) + "-" }

// eventRule says how a kind of change yields public events.
type eventRule int

const (
	noEvent eventRule = iota
	// oneEvent has the change's name.
	oneEvent
	// eventPerMember is a `cancelled` event for each of Count members of an array, from Index on.
	eventPerMember
)

// EventCount returns how many public events the change yields. One of an unknown kind yields none.
func (r *Record) EventCount() int {
	switch k := kinds.byName[r.Kind]; {
	case k == nil || k.events == noEvent:
		return 0
	case k.events == eventPerMember:
		return max(0, r.Count)
	}
	return 1
}

// EventCount returns how many public events the commit yields.
func (c *Commit) EventCount() int {
	count := 0
	for i := range c.Changes {
		count += c.Changes[i].EventCount()
	}
	return count
}

// Events returns the commit's public events.
func (c *Commit) Events() []api.Event {
	events := make([]api.Event, 0, c.EventCount())
	for i := range c.Changes {
		r := &c.Changes[i]
		for n := range r.EventCount() {
			event := r.event(n)
			event.Seq = c.FirstEvent + uint64(len(events))
			event.Time = c.Time.UTC()
			events = append(events, event)
		}
	}
	return events
}

// event returns the change's nth event, without its sequence and time.
func (r *Record) event(n int) api.Event {
	event := api.Event{
		Kind: api.EventKind(r.Kind), Task: r.Task, Context: r.Context, Service: r.Service,
		Host: r.Host, Attempt: r.Attempt, GPUs: r.GPUs, ExitCode: r.ExitCode,
		Reason: r.Reason, Client: r.Client, Traceparent: r.Trace,
	}
	if replica := r.Replica; replica != nil {
		event.Partition = &replica.Partition
		event.Role = replica.Role
		event.Epoch = replica.Epoch
		event.From = replica.From
	}
	if refused := r.Refused; refused != nil {
		event.Submission = refused.Message.Submissions
		event.Request = refused.Message.Control
		event.Document = refused.Document
	}
	if kinds.byName[r.Kind].events == eventPerMember {
		event.Kind = api.EventCancelled
		event.Task = api.MemberID(r.Task, r.Index+n)
	}
	return event
}
