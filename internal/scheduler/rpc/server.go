// Package rpc answers clients' queries. Only the pool's writer does, so answers never go back in time.
//
// Server.Serve decodes a query and puts it on Server.Calls. Between two steps, the writer's loop
// passes it to Server.Answer, which runs its handler (table.go) on the committed state. A handler
// replies at once, holds the query until a later step, or moves to a goroutine if it needs the network.
package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/logstore"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// maxWaiting bounds the queries that are held, and those that are answered in the
	// background. A query beyond that is answered at once, and its client asks again.
	maxWaiting = 4096
	// callBacklog is how many decoded queries may wait for the loop.
	callBacklog = 256
	// storeTimeout allows for an election among the NATS servers.
	storeTimeout = 15 * time.Second
	// readTimeout is for one read of a stream.
	readTimeout = 2 * time.Second
)

// Config is what a Server answers from.
type Config struct {
	Conn   *nats.Conn
	Pool   bus.Pool
	Worker string
	Store  *streams.Store
	Logs   *logstore.Store
	Log    zerolog.Logger
	// State is read only by the methods that the writer's loop calls.
	State *core.State
}

// Server answers one pool's queries for as long as this worker is its writer.
// Answer, AnswerHeld, Redirect and RedirectHeld are for the writer's loop alone.
type Server struct {
	Config
	// NewEvents and NewActivity must be fired when their stream has grown.
	NewEvents, NewActivity wakeup.Broadcast
	// MaySubmit reports whether a client has shown that it is more than a reader. It must be set before Serve.
	MaySubmit func(client string) bool

	handlers   table
	calls      chan *Call
	background chan func(context.Context)
	history    history
	// historyLoaded is closed once history has what earlier writers published.
	historyLoaded chan struct{}

	// The rest belongs to the loop.
	held      []*Call
	preview   *preview
	followers followers
}

// Call is one query from one client.
type Call struct {
	handler handler
	request protocol.Query
	client  string
	replyTo string
	// deadline is when the query must be answered with whatever there is.
	deadline time.Time
	// held is set once the handler has returned errHold.
	held bool
}

func (c *Call) mayHold() bool { return time.Now().Before(c.deadline) }

// NewServer returns a server that takes no queries until Serve is called.
func NewServer(cfg Config) *Server {
	return &Server{
		Config:        cfg,
		handlers:      handlers(),
		calls:         make(chan *Call, callBacklog),
		background:    make(chan func(context.Context), maxWaiting),
		historyLoaded: make(chan struct{}),
	}
}

// Serve receives queries, and runs their background work, until ctx ends.
func (s *Server) Serve(ctx context.Context) error {
	service, err := micro.AddService(s.Conn, micro.Config{
		Name:        "billet",
		Version:     fmt.Sprintf("%d.0.0", protocol.Version),
		Description: "Queries about one Billet pool",
		Metadata:    map[string]string{"pool": string(s.Pool), "worker": s.Worker},
		// In a queue group, a deposed writer that is paused would take queries from its successor.
		QueueGroupDisabled: true,
	})
	if err != nil {
		return fmt.Errorf("serve queries: %w", err)
	}
	defer service.Stop() //nolint:errcheck // It fails only on a closed connection.
	// Each operation has a subscription of its own, so that the file store's chunks do not come to this connection.
	for name, handler := range s.handlers {
		receive := micro.HandlerFunc(func(msg micro.Request) { s.receive(ctx, handler, msg) })
		if err := service.AddEndpoint(name, receive, micro.WithEndpointSubject(s.Pool.Query("*", name))); err != nil {
			return fmt.Errorf("serve queries: %w", err)
		}
	}

	var running errgroup.Group
	running.SetLimit(maxWaiting)
	for {
		select {
		case work := <-s.background:
			running.Go(func() error {
				work(ctx)
				return nil
			})
		case <-ctx.Done():
			return cmp.Or(running.Wait(), ctx.Err())
		}
	}
}

// receive decodes a query outside the loop.
func (s *Server) receive(ctx context.Context, handler handler, msg micro.Request) {
	_, client := naming.Sender(msg.Subject())
	if !ownsReply(client, msg.Reply()) {
		return
	}
	c := &Call{handler: handler, client: client, replyTo: msg.Reply(), deadline: time.Now().Add(protocol.MaxHold)}
	c.request = handler.newRequest()
	if err := protocol.Decode(msg.Data(), c.request, &c.request.Header().Version); err != nil {
		s.respond(c, nil, failure(protocol.BadQuery, "%v", err))
		return
	}
	select {
	case s.calls <- c:
	case <-ctx.Done():
	}
}

func ownsReply(client, reply string) bool {
	return transport.OwnsReply(bus.AsClient(client).InboxPrefix(), reply)
}

// Calls has the queries that wait for the loop.
func (s *Server) Calls() <-chan *Call { return s.calls }

// Answer answers a query or holds it.
func (s *Server) Answer(c *Call) {
	if len(s.held) >= maxWaiting {
		c.deadline = time.Time{}
	}
	if !s.try(c) {
		s.held = append(s.held, c)
	}
}

// AnswerHeld tries the held queries again. Call it after each step.
func (s *Server) AnswerHeld() { s.held = slices.DeleteFunc(s.held, s.try) }

// try reports whether the query has been dealt with.
func (s *Server) try(c *Call) bool {
	if err := s.awaitInbox(c, c.request.Header().After); err != nil {
		return s.finish(c, nil, err)
	}
	reply, err := c.handler.run(s, c)
	c.held = errors.Is(err, errHold)
	return s.finish(c, reply, err)
}

// finish responds, unless the query is to be held.
func (s *Server) finish(c *Call, reply any, err error) bool {
	if errors.Is(err, errHold) {
		return false
	}
	s.respond(c, reply, err)
	return true
}

// awaitInbox returns nil once the state reflects the inbox up to a position.
func (s *Server) awaitInbox(c *Call, position protocol.Cursor) error {
	switch {
	case s.State.Cursor().Reached(position):
		return nil
	case c.mayHold():
		return errHold
	}
	return failure(protocol.Behind, "the worker has not read that far into the inbox yet")
}

// Redirect tells a client to ask again, which takes it to the next writer without a timeout.
// It reads no state, which may by then hold decisions that were never committed.
func (s *Server) Redirect(c *Call) {
	s.respond(c, nil, failure(protocol.Behind, "the worker is handing over"))
}

// RedirectHeld redirects every held query. Call it when the loop ends.
func (s *Server) RedirectHeld() {
	for _, c := range s.held {
		s.Redirect(c)
	}
}

// inBackground finishes a query in a goroutine of its own. work must not read the state.
func inBackground[Reply any](s *Server, c *Call, work func(context.Context) (*Reply, error)) (*Reply, error) {
	queued := s.enqueue(func(ctx context.Context) {
		reply, err := work(ctx)
		if ctx.Err() != nil && !errors.Is(err, errAnswered) {
			s.Redirect(c)
			return
		}
		s.respond(c, reply, err)
	})
	if !queued {
		return nil, failure(protocol.Behind, "the worker is busy")
	}
	return nil, errAnswered
}

// enqueue has work done outside the loop. It reports false if too much is waiting already.
func (s *Server) enqueue(work func(context.Context)) bool {
	select {
	case s.background <- work:
		return true
	default:
		return false
	}
}

// respond sends what a handler returned. An error without a code counts as Unavailable.
func (s *Server) respond(c *Call, reply any, err error) {
	if errors.Is(err, errAnswered) {
		return
	}
	if err != nil {
		coded, ok := errors.AsType[*protocol.Failure](err)
		if !ok {
			coded = failure(protocol.Unavailable, "%v", err)
		}
		reply = protocol.FailureReply{Failure: coded}
	}
	data := codec.MustMarshal(reply)
	if limit := s.Conn.MaxPayload(); int64(len(data)) > limit {
		tooLarge := failure(protocol.BadQuery, "the answer has %d bytes, and the server's max_payload is %d", len(data), limit)
		data = codec.MustMarshal(protocol.FailureReply{Failure: tooLarge})
	}
	if err := s.Conn.Publish(c.replyTo, data); err != nil {
		s.Log.Debug().Err(err).Msg("cannot answer a query")
	}
}
