// Package storeclient makes a host's requests to the pool's file store. It asks until it has an
// answer, through outages and takeovers, and bounds the requests of the whole agent together.
package storeclient

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// window is how many requests are in flight. Each carries at most one chunk.
	window = 8
	// A request's time limit follows the latest round trip, and doubles each time that it passes.
	minTimeout = 5 * time.Second
	maxTimeout = time.Minute
	firstPause = 20 * time.Millisecond
	maxPause   = time.Second
	// pingInterval allows for a ping that waits behind a whole window on a slow link.
	pingInterval = 15 * time.Second
	// redialAfter is how long the agent's own connection serves once a second one has been refused.
	redialAfter = time.Minute
)

// Client is safe for concurrent use.
type Client struct {
	control *nats.Conn
	// options are those of bulk.
	options nats.Options
	pool    bus.Pool
	host    string
	slots   chan struct{}
	// roundTrip is the time that the latest answer took.
	roundTrip atomic.Int64

	mu sync.Mutex
	// bulk is a second connection, so that heartbeats and orders never queue behind chunks.
	bulk    *nats.Conn
	dialled time.Time
}

// New returns a client that connects as control did, once it has a request to make.
func New(control *nats.Conn, pool bus.Pool, host string) *Client {
	options := transport.SecondOptions(control, "files")
	options.PingInterval = pingInterval
	return &Client{control: control, options: options, pool: pool, host: host, slots: make(chan struct{}, window)}
}

// Close must follow the last request.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bulk != nil {
		c.bulk.Close()
	}
}

func (c *Client) conn() *nats.Conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bulk != nil && !c.bulk.IsClosed() {
		return c.bulk
	}
	if !c.control.IsConnected() || time.Since(c.dialled) < redialAfter {
		return c.control
	}
	c.dialled = time.Now()
	bulk, err := c.options.Connect()
	if err != nil {
		return c.control
	}
	c.bulk = bulk
	return bulk
}

// ask returns the store's answer, its refusal as a *protocol.Failure, or the error of ctx.
func ask[Request protocol.Query, Reply any](ctx context.Context, c *Client, op protocol.Op[Request, Reply], request Request) (*Reply, error) {
	request.Header().Version = protocol.Version
	subject := c.pool.Chunk(c.host, string(op))
	timeout := max(minTimeout, 4*time.Duration(c.roundTrip.Load()))
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		data, err := c.send(ctx, subject, request, min(timeout, maxTimeout))
		switch {
		case err == nil:
			reply, err := op.DecodeReply(data)
			if !isPassing(err) {
				return reply, err
			}
		case errors.Is(err, nats.ErrMaxPayload):
			return nil, err
		case errors.Is(err, context.DeadlineExceeded):
			timeout = min(2*timeout, maxTimeout)
		}
		if !wakeup.Sleep(ctx, pause) {
			return nil, ctx.Err()
		}
	}
}

// isPassing reports whether the store has refused only for now.
func isPassing(err error) bool {
	failure, ok := errors.AsType[*protocol.Failure](err)
	return ok && (failure.Code == protocol.Behind || failure.Code == protocol.Unavailable || failure.Code == protocol.Full)
}

func (c *Client) send(ctx context.Context, subject string, request any, timeout time.Duration) (answer []byte, err error) {
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	conn := c.conn()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	sent := time.Now()
	err = codec.Lend(request, func(data []byte) error {
		reply, err := conn.RequestWithContext(ctx, subject, data)
		if err == nil {
			answer = reply.Data
			c.roundTrip.Store(int64(time.Since(sent)))
		}
		return err
	})
	return answer, err
}

// Answers reports whether the pool has a writer that the agent's own connection reaches. A refusal shows that too.
func (c *Client) Answers(ctx context.Context) bool {
	request := &protocol.OutputsRequest{}
	request.Version = protocol.Version
	reply, err := c.control.RequestWithContext(ctx, c.pool.Chunk(c.host, protocol.OpFilesOutputs.Name()), codec.MustMarshal(request))
	if err != nil {
		return false
	}
	_, err = protocol.OpFilesOutputs.DecodeReply(reply.Data)
	return !isPassing(err)
}

// Get returns one compressed chunk of a tree.
func (c *Client) Get(ctx context.Context, scope protocol.FileScope, manifest, chunk protocol.Digest) ([]byte, error) {
	reply, err := ask(ctx, c, protocol.OpFilesGet, &protocol.GetRequest{Scope: scope, Manifest: manifest, Chunk: chunk})
	if err != nil {
		return nil, err
	}
	return reply.Data, nil
}

// Outputs lists the outputs of a task or an array that an attempt takes as inputs.
func (c *Client) Outputs(ctx context.Context, key, task string) ([]protocol.TaskOutputs, error) {
	request := protocol.OutputsRequest{Scope: protocol.FileScope{Key: key}, Task: task}
	return protocol.AllOutputs(request, func(page *protocol.OutputsRequest) (*protocol.OutputsReply, error) {
		return ask(ctx, c, protocol.OpFilesOutputs, page)
	})
}

// For returns the store that takes an attempt's outputs.
func (c *Client) For(key string) files.Store { return sender{c, protocol.FileScope{Key: key}} }

type sender struct {
	client *Client
	scope  protocol.FileScope
}

func (s sender) Missing(ctx context.Context, chunks []protocol.Digest) (protocol.MissingReply, error) {
	reply, err := ask(ctx, s.client, protocol.OpFilesMissing, &protocol.MissingRequest{Scope: s.scope, Chunks: chunks})
	if err != nil {
		return protocol.MissingReply{}, err
	}
	return *reply, nil
}

func (s sender) Put(ctx context.Context, chunk protocol.Digest, compressed []byte) error {
	_, err := ask(ctx, s.client, protocol.OpFilesPut, &protocol.PutRequest{Scope: s.scope, Chunk: chunk, Data: compressed})
	return err
}

func (s sender) Commit(ctx context.Context, manifest protocol.Digest) error {
	_, err := ask(ctx, s.client, protocol.OpFilesCommit, &protocol.CommitRequest{Scope: s.scope, Manifest: manifest})
	return err
}
