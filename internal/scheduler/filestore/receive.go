package filestore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// The requests of all clients may hold maxHeld bytes, as may those of all hosts, and one sender's maxHeldBySender.
	// A request beyond that is told to ask again. Each counts requestOverhead for its goroutine.
	maxHeld         = 32 << 20
	maxHeldBySender = 12 << 20
	requestOverhead = 8 << 10
)

// call is one request.
type call struct {
	// One of client and host is set.
	client, host string
	// patience ends when the request has waited so long that its sender must be told to ask again.
	patience context.Context
}

// handler decodes a request and carries it out.
type handler func(ctx context.Context, c *call, data []byte) (reply any, err error)

func (s *Store) handlers() map[string]handler {
	all := map[string]handler{}
	handle(all, protocol.OpFilesMissing, s.missing)
	handle(all, protocol.OpFilesPut, s.put)
	handle(all, protocol.OpFilesCommit, s.commit)
	handle(all, protocol.OpFilesGet, s.get)
	handle(all, protocol.OpFilesOutputs, s.outputs)
	return all
}

// pointerTo is the type of a request whose struct is T.
type pointerTo[T any] interface {
	*T
	protocol.Query
}

func handle[T any, Request pointerTo[T], Reply any](
	all map[string]handler, op protocol.Op[Request, Reply], run func(context.Context, *call, Request) (*Reply, error),
) {
	all[op.Name()] = func(ctx context.Context, c *call, data []byte) (any, error) {
		request := Request(new(T))
		if err := protocol.DecodeLarge(data, request, &request.Header().Version); err != nil {
			return nil, failure(protocol.BadQuery, "%v", err)
		}
		return run(ctx, c, request)
	}
}

// receiver takes the requests of all clients, or of all hosts.
type receiver struct {
	*Store
	ofHosts bool
	running sync.WaitGroup

	mu      sync.Mutex
	stopped bool
	// held is the bytes of the requests in progress, in all and by sender.
	held   int
	heldBy map[string]int
}

// serve answers the requests of clients, or of hosts, until ctx ends, and then waits for those in progress.
func (s *Store) serve(ctx context.Context, ofHosts bool) {
	r := &receiver{Store: s, ofHosts: ofHosts, heldBy: map[string]int{}}
	defer r.stop()
	subject := s.Pool.Query
	if ofHosts {
		subject = s.Pool.Chunk
	}
	for op, run := range s.handlers() {
		sub, err := s.conn.Subscribe(subject("*", op), func(msg *nats.Msg) { r.receive(ctx, msg, run) })
		if err == nil {
			defer sub.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
			err = sub.SetPendingLimits(-1, maxHeld)
		}
		if err != nil {
			s.Log.Error().Err(err).Msg("cannot serve files")
			return
		}
	}
	<-ctx.Done()
}

func (r *receiver) stop() {
	r.mu.Lock()
	r.stopped = true
	r.mu.Unlock()
	r.running.Wait()
}

func (r *receiver) receive(ctx context.Context, msg *nats.Msg, run handler) {
	_, from := naming.Sender(msg.Subject)
	c := &call{client: from}
	identity := bus.AsClient(from)
	if r.ofHosts {
		c.client, c.host = "", from
		identity = bus.AsHost(from)
	}
	if !transport.OwnsReply(identity.InboxPrefix(), msg.Reply) {
		return
	}
	size := len(msg.Data) + requestOverhead
	if !r.admit(from, size) {
		r.respond(msg, nil, errBusy)
		return
	}
	go func() {
		defer r.release(from, size)
		reply, err := r.answer(ctx, c, run, msg.Data)
		r.respond(msg, reply, err)
	}()
}

// admit counts a request, unless too many are in progress.
func (r *receiver) admit(from string, size int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	// The last quarter is for senders that have nothing in progress.
	crowded := r.held > maxHeld*3/4 && r.heldBy[from] > 0
	if r.stopped || crowded || r.held+size > maxHeld || r.heldBy[from]+size > maxHeldBySender {
		return false
	}
	r.held += size
	r.heldBy[from] += size
	r.running.Add(1)
	return true
}

func (r *receiver) release(from string, size int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.held -= size
	r.heldBy[from] -= size
	if r.heldBy[from] == 0 {
		delete(r.heldBy, from)
	}
	r.running.Done()
}

// answer carries a request out once the index is loaded.
func (s *Store) answer(ctx context.Context, c *call, run handler, data []byte) (any, error) {
	var cancel context.CancelFunc
	c.patience, cancel = context.WithTimeout(ctx, protocol.MaxHold)
	defer cancel()
	select {
	case <-s.loaded:
	case <-c.patience.Done():
		return nil, failure(protocol.Behind, "the worker is still opening the pool's file store")
	}
	reply, err := run(ctx, c, data)
	// A deposed writer hears every request too. It must not end a transfer that its successor would serve.
	if refusal, ok := errors.AsType[*protocol.Failure](err); ok && refusal.Code != protocol.Behind && refusal.Code != protocol.BadQuery {
		err = cmp.Or(s.confirm(ctx), err)
	}
	return reply, err
}

func (s *Store) confirm(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return s.Writer.Confirm(ctx)
}

// respond sends a reply or a failure. An error without a code may pass, so the sender is told to ask again.
func (s *Store) respond(msg *nats.Msg, reply any, err error) {
	if err != nil {
		coded, ok := errors.AsType[*protocol.Failure](err)
		if !ok {
			coded = failure(protocol.Behind, "the pool's file store cannot answer yet: %v", err)
		}
		reply = protocol.FailureReply{Failure: coded}
	}
	err = codec.Lend(reply, msg.Respond)
	if errors.Is(err, nats.ErrMaxPayload) {
		s.respond(msg, nil, failure(protocol.BadQuery, "files need a max_payload of 1 MiB, and the server's is %d", s.conn.MaxPayload()))
	} else if err != nil {
		s.Log.Debug().Err(err).Msg("cannot answer a request for files")
	}
}

var (
	errBusy    = failure(protocol.Behind, "the pool's file store is busy")
	errNoChunk = failure(protocol.NotFound, "the pool's store does not have all of those files")
)

func failure(code protocol.FailureCode, format string, args ...any) *protocol.Failure {
	return &protocol.Failure{Code: code, Message: fmt.Sprintf(format, args...)}
}
