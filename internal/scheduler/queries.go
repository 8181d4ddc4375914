package scheduler

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/micro"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/pkg/bus"
)

// maxHeld bounds the queries that wait in the loop, and those that wait on an
// agent or a stream. One more is told to ask again.
const maxHeld = 4096

// queries answers clients. Only the writer does, so answers never go back in time.
type queries struct {
	*session
	incoming chan *query
	// held belongs to the loop.
	held []*query
	// errands are the parts of answers that need the network rather than the state.
	errands          chan func(context.Context)
	events, activity wakeup.Broadcast
	// preview is the dry run in hand. It belongs to the loop.
	preview   *preview
	followers followers
	// inherited is closed once history has what earlier writers published.
	history   history
	inherited chan struct{}
}

type query struct {
	protocol.Query
	op            protocol.Op
	client, reply string
	deadline      time.Time
	// checked means that the tasks named have been found to exist.
	checked bool
}

func (q *query) expired() bool { return !time.Now().Before(q.deadline) }

func newQueries(s *session) *queries {
	return &queries{session: s, inherited: make(chan struct{}), incoming: make(chan *query, 256), errands: make(chan func(context.Context), maxHeld)}
}

func (qs *queries) serve(ctx context.Context) error {
	// Without a queue group, a deposed writer that is paused takes no queries from its successor.
	service, err := micro.AddService(qs.Conn, micro.Config{
		Name: "billet", Version: fmt.Sprintf("%d.0.0", protocol.Version), QueueGroupDisabled: true,
		Description: "Queries about one Billet pool", Metadata: map[string]string{"pool": qs.Pool, "worker": qs.ID},
	})
	if err != nil {
		return fmt.Errorf("serve queries: %w", err)
	}
	defer service.Stop() //nolint:errcheck // It fails only on a closed connection.
	handler := micro.ContextHandler(ctx, qs.receive)
	if err := service.AddEndpoint("query", handler, micro.WithEndpointSubject(qs.pool.Query("*", "*"))); err != nil {
		return fmt.Errorf("serve queries: %w", err)
	}
	var running sync.WaitGroup
	defer running.Wait()
	for slots := make(chan struct{}, maxHeld); send(ctx, slots, struct{}{}); {
		select {
		case errand := <-qs.errands:
			running.Go(func() { errand(ctx); <-slots })
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (qs *queries) receive(ctx context.Context, req micro.Request) {
	// A reply is published with the worker's rights, so the caller does not get to aim it.
	_, client := naming.Sender(req.Subject())
	if !ownsReply(client, req.Reply()) {
		return
	}
	q := &query{
		op: protocol.Op(req.Subject()[strings.LastIndex(req.Subject(), ".")+1:]), client: client, reply: req.Reply(),
		deadline: time.Now().Add(protocol.MaxHold),
	}
	if err := decodeInternal(req.Data(), &q.Query, &q.Version); err != nil {
		qs.respond(q, failure(protocol.BadQuery, "%v", err))
		return
	}
	send(ctx, qs.incoming, q)
}

// answer answers a query or holds it. Only the loop calls it.
func (qs *queries) answer(q *query) {
	if len(qs.held) >= maxHeld {
		q.deadline = time.Time{}
	}
	if !qs.try(q) {
		qs.held = append(qs.held, q)
	}
}

// answerHeld looks at the held queries again, after a step.
func (qs *queries) answerHeld() { qs.held = slices.DeleteFunc(qs.held, qs.try) }

// leaving sends a client to this worker's successor without waiting for a timeout.
var leaving = failure(protocol.Behind, "the worker is handing over")

// dismiss answers the held queries when the loop ends. It reads no state, which
// may by then hold decisions that were never committed.
func (qs *queries) dismiss() {
	for _, q := range qs.held {
		qs.respond(q, leaving)
	}
}

// try reports whether the query has been dealt with.
func (qs *queries) try(q *query) bool {
	if cursor := qs.state.Cursor(); !cursor.Reached(q.After) || !cursor.Reached(q.Of) {
		if !q.expired() {
			return false
		}
		qs.respond(q, failure(protocol.Behind, "the worker has not read that far into the inbox yet"))
		return true
	}
	if qs.mustHold(q) && !q.expired() {
		return false
	}
	if answer := qs.fromState(q); answer != nil {
		qs.respond(q, answer)
	}
	return true
}

// later hands a query to a goroutine of its own. It returns an answer only if it cannot.
// An errand that returns nil has answered by itself.
func (qs *queries) later(q *query, errand func(context.Context) *protocol.Answer) *protocol.Answer {
	select {
	case qs.errands <- func(ctx context.Context) {
		answer := errand(ctx)
		if answer == nil {
			return
		}
		if ctx.Err() != nil {
			answer = leaving
		}
		qs.respond(q, answer)
	}:
		return nil
	default:
		return failure(protocol.Behind, "the worker is busy")
	}
}

func (qs *queries) respond(q *query, answer *protocol.Answer) {
	data := codec.MustMarshal(answer)
	if limit := qs.Conn.MaxPayload(); int64(len(data)) > limit {
		data = codec.MustMarshal(failure(protocol.BadQuery, "the answer has %d bytes, and the server's max_payload is %d", len(data), limit))
	}
	if err := qs.Conn.Publish(q.reply, data); err != nil {
		qs.Log.Debug().Err(err).Msg("cannot answer a query")
	}
}

func failure(code protocol.FailureCode, format string, args ...any) *protocol.Answer {
	return &protocol.Answer{Failure: &protocol.Failure{Code: code, Message: fmt.Sprintf(format, args...)}}
}

// ownsReply reports whether a reply subject can reach nobody but a client: it is in the
// client's inbox, or is the server's way back into the account that asked, which no client
// may name itself.
func ownsReply(client, reply string) bool {
	return strings.HasPrefix(reply, bus.AsClient(client).InboxPrefix()+".") || strings.HasPrefix(reply, "_R_.")
}
