package api

import "time"

// EventKind says what happened. Readers should skip kinds that they do not know.
type EventKind string

// The kinds of event.
const (
	// EventRejected refuses a document or a message.
	EventRejected EventKind = "rejected"
	// EventQueued marks a task that has to wait. One placed at once has none.
	EventQueued   EventKind = "queued"
	EventReserved EventKind = "reserved"
	EventAssigned EventKind = "assigned"
	EventStarted  EventKind = "started"
	// EventRetrying ends an attempt that another will follow.
	EventRetrying  EventKind = "retrying"
	EventSucceeded EventKind = "succeeded"
	EventFailed    EventKind = "failed"
	EventCancelled EventKind = "cancelled"
	EventLost      EventKind = "lost"
	EventHostUp    EventKind = "host-up"
	EventHostLost  EventKind = "host-lost"
)

// Event is one entry of a pool's events stream.
type Event struct {
	// Seq counts the pool's events from 1, and is the event's stream sequence.
	Seq      uint64    `json:"seq"`
	Time     time.Time `json:"time"`
	Kind     EventKind `json:"kind"`
	Task     string    `json:"task,omitempty"`
	Context  string    `json:"context,omitempty"`
	Host     string    `json:"host,omitempty"`
	Attempt  int       `json:"attempt,omitempty"`
	GPUs     []int     `json:"gpus,omitempty"`
	ExitCode *int      `json:"exit_code,omitempty"`
	Reason   string    `json:"reason,omitempty"`
	// Submission is the sequence that JetStream acknowledged for a rejected
	// submission, and Document the refused document's place in it, from 0.
	Submission uint64 `json:"submission,omitempty"`
	Document   int    `json:"document,omitempty"`
	// Request is that sequence for a rejected report or operator's request.
	Request uint64 `json:"request,omitempty"`
	// Client is who sent what was rejected.
	Client string `json:"client,omitempty"`
	// Traceparent travels as the message's header rather than in its body.
	Traceparent string `json:"-"`
}
