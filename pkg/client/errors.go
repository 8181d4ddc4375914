package client

import (
	"errors"
	"fmt"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/transport"
)

// Errors to match with errors.Is.
var (
	// ErrNoServer means that NATS cannot be reached.
	ErrNoServer = errors.New("no NATS server")
	// ErrNoWorker means that NATS answers and none of the pool's workers does.
	ErrNoWorker = errors.New("no worker")
	// ErrNotFound is for a task, an attempt, a context, a service, a partition, a replica
	// or a host that the pool does not know, or no longer keeps.
	ErrNotFound = errors.New("not found")
	// ErrUnavailable means that the host or the stream with the answer cannot give it.
	ErrUnavailable = errors.New("unavailable")
	// ErrFull means that the pool's inbox, its file store or the server's store has no room. Try again later.
	ErrFull = errors.New("full")
	// ErrStored means that the pool has a submission or a request on disk and
	// will act on it, though the call ended before a worker decided on it.
	ErrStored = errors.New("stored")
	// ErrUnconfirmed means that a submission or a request was sent and may or
	// may not have arrived, or may yet. Sending it again, under the same ids, is safe.
	ErrUnconfirmed = errors.New("unconfirmed")
)

// RejectedError is a worker's refusal of a whole document, or of a request such as a cancellation.
type RejectedError struct {
	// Sequence is where the message was stored. The rejected event names it too.
	Sequence uint64
	// Document is its place among those that shared the message, from 0.
	Document int
	// Reason has one fault a line.
	Reason string

	code protocol.Code
}

func (e *RejectedError) Error() string { return "rejected: " + e.Reason }

// TrimmedError ends a read of events that the stream no longer holds.
type TrimmedError struct {
	// Wanted is the first event that is gone, and Next the one to go on from.
	Wanted, Next uint64
}

func (e *TrimmedError) Error() string {
	return fmt.Sprintf("events %d to %d are no longer kept: the oldest is %d", e.Wanted, e.Next-1, e.Next)
}

func isRejection(err error) bool {
	_, rejected := errors.AsType[*RejectedError](err)
	return rejected
}

// kindedError matches some errors with errors.Is, and has a message of its own.
type kindedError struct {
	message string
	kinds   []error
}

func (e *kindedError) Error() string   { return e.message }
func (e *kindedError) Unwrap() []error { return e.kinds }

// errorOf returns an error with that message, which matches each of kinds.
func errorOf(message string, kinds ...error) error { return &kindedError{message, kinds} }

func failureError(f *protocol.Failure) error {
	switch f.Code { //nolint:exhaustive // Callers cannot act on the other codes.
	case protocol.NotFound:
		return errorOf(f.Message, ErrNotFound, f)
	case protocol.Full, protocol.NoRoom:
		return errorOf(f.Message, ErrFull, f)
	case protocol.Unavailable:
		return errorOf(f.Message, ErrUnavailable, f)
	}
	return f
}

// explainFull turns JetStream's refusal of a message for lack of room into an ErrFull with its remedy.
func (c *Client) explainFull(subject string, err error) error {
	switch {
	case transport.InboxFull(err):
		return errorOf(fmt.Sprintf("the inbox of pool %s is full: "+
			"try again once a worker has caught up, or raise its --inbox-size", c.pool), ErrFull, err)
	case transport.StoreFull(err):
		return errorOf("the NATS server is at its storage limit: "+
			"try again later, or raise max_file_store or the account's limit", ErrFull, err)
	case transport.InboxClosed(err) && subject == c.pool.Submit(c.name):
		return errorOf("the NATS server is at its storage limit, or the message is over its stream's max_msg_size: "+
			"try again later, or raise max_file_store or the account's limit", ErrFull, err)
	}
	return err
}

const startServer = `start one with "billet dev" or "scheduler --embedded --data-dir DIR", or name another with --server or NATS_URL`

func (c *Client) noServer() error {
	return fmt.Errorf("%w at %s: %s", ErrNoServer, c.server, startServer)
}

func (c *Client) noWorker() error {
	return fmt.Errorf(`pool %[1]s at %[2]s has %[3]w: start one with "scheduler --server %[2]s --pool %[1]s", `+
		`or a server and a worker together with "billet dev" or "scheduler --embedded --data-dir DIR"`,
		c.pool, c.server, ErrNoWorker)
}
