package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// defaultTimeout outlasts a takeover from a worker that was killed.
	defaultTimeout = 6 * time.Second
	// behindTimeouts is how many timeouts a call gives a worker that answers and has a backlog.
	behindTimeouts = 10
	// replyTimeout is for one try. It allows for a query that a worker holds and then an agent does.
	replyTimeout = 2*protocol.MaxHold + 500*time.Millisecond
	// The pause between tries doubles from the first to the longest.
	firstPause   = 10 * time.Millisecond
	longestPause = 250 * time.Millisecond
)

// retryPolicy says how long a query is repeated while the pool cannot answer it.
type retryPolicy bool

const (
	// untilTimeout gives up after the client's timeout.
	untilTimeout retryPolicy = false
	// untilCancelled goes on until the context ends, provided that the pool has answered this client before.
	untilCancelled retryPolicy = true
)

// call sends a query until a worker that has seen this client's writes answers.
// It fills in the request's header.
func call[Request protocol.Query, Reply any](
	ctx context.Context, c *Client, op protocol.Op[Request, Reply], request Request, policy retryPolicy,
) (*Reply, error) {
	return callWith(ctx, c, op, request, policy, func(ctx context.Context, msg *nats.Msg) (*nats.Msg, error) {
		return c.request(ctx, msg, replyTimeout)
	})
}

// callWith is call with another way to try once.
func callWith[Request protocol.Query, Reply any](
	ctx context.Context, c *Client, op protocol.Op[Request, Reply], request Request, policy retryPolicy,
	try func(context.Context, *nats.Msg) (*nats.Msg, error),
) (*Reply, error) {
	subject := c.pool.Query(c.name, op.Name())
	retry := queryRetry{c: c, policy: policy, began: time.Now(), silentSince: time.Now()}
	for {
		position := c.position()
		*request.Header() = protocol.QueryHeader{Version: protocol.Version, After: position}
		var msg *nats.Msg
		err := codec.Lend(request, func(data []byte) (err error) {
			msg, err = try(ctx, &nats.Msg{Subject: subject, Data: data})
			return err
		})
		if err != nil {
			if errors.Is(err, nats.ErrNoResponders) && op.Name() != protocol.OpPing.Name() && c.answersPing(ctx) {
				err = retry.afterUnserved(ctx, op.Name())
			} else {
				err = retry.afterSilence(ctx, err)
			}
			if err != nil {
				return nil, err
			}
			continue
		}
		retry.unservedSince = time.Time{}
		reply, err := op.DecodeReply(msg.Data)
		failure, failed := errors.AsType[*protocol.Failure](err)
		switch {
		case err == nil:
			c.noteAnswer(position)
			return reply, nil
		case !failed: // The reply is unreadable.
		case failure.Code == protocol.Full:
			err = retry.afterFull(ctx, failure)
		case failure.Code == protocol.Behind:
			err = retry.afterBehind(ctx, failure)
		default:
			c.noteAnswer(position)
			err = failureError(failure)
		}
		if err != nil {
			return nil, err
		}
	}
}

// queryRetry decides whether one query is sent again. Each method either pauses and
// returns nil, or returns the error that ends the call.
type queryRetry struct {
	c      *Client
	policy retryPolicy
	began  time.Time
	// silentSince is when a worker last said that it was behind, or else when the call began.
	silentSince time.Time
	// unservedSince is when a worker began to answer pings but not the query, or else zero.
	unservedSince time.Time
	backoff       backoff
}

// afterSilence is for a try that got no reply.
func (r *queryRetry) afterSilence(ctx context.Context, err error) error {
	if !isOutage(err) {
		return err
	}
	r.unservedSince = time.Time{}
	c := r.c
	known := c.hasAnswered()
	lasted := time.Since(r.silentSince)
	switch {
	case known && r.policy == untilCancelled:
		if lasted > c.timeout/3 {
			c.reportOutage(err)
		}
	case lasted > c.outageLimit():
		return err
	case !known && !c.inCluster() && lasted > c.timeout/4 && c.poolIsMissing(ctx):
		// A worker that is starting has had time to make the streams, and without
		// them there is no takeover to wait for. In a cluster, a stream without a
		// leader is as silent as one that is missing.
		return fmt.Errorf("%w (this server does not know the pool, so check its name too)", err)
	}
	return r.backoff.pause(ctx)
}

// afterUnserved is for a query that nobody listens to, though the pool has a worker. That
// is an older worker, unless it has only just taken over.
func (r *queryRetry) afterUnserved(ctx context.Context, name string) error {
	r.silentSince = time.Now()
	r.unservedSince = cmp.Or(r.unservedSince, r.silentSince)
	limit := r.c.outageLimit()
	if r.policy == untilCancelled {
		limit = behindTimeouts * r.c.timeout
	}
	if time.Since(r.unservedSince) > limit {
		return fmt.Errorf("the worker of pool %s does not serve the query %q: upgrade the schedulers, or see the worker's log", r.c.pool, name)
	}
	return r.backoff.pause(ctx)
}

// answersPing tries once.
func (c *Client) answersPing(ctx context.Context) bool {
	ping := &protocol.EmptyRequest{}
	ping.Version = protocol.Version
	_, err := c.request(ctx, &nats.Msg{Subject: c.pool.Query(c.name, protocol.OpPing.Name()), Data: codec.MustMarshal(ping)}, replyTimeout)
	return err == nil
}

// afterFull is for a worker that can store nothing. It often makes room within a moment.
func (r *queryRetry) afterFull(ctx context.Context, failure *protocol.Failure) error {
	err := failureError(failure)
	if r.policy == untilCancelled {
		r.c.reportOutage(err)
	} else if time.Since(r.began) > r.c.timeout/3 {
		return err
	}
	return r.backoff.pause(ctx)
}

// afterBehind is for a worker that is alive and cannot answer yet.
func (r *queryRetry) afterBehind(ctx context.Context, failure *protocol.Failure) error {
	r.c.noteAnswer(protocol.Cursor{})
	if time.Since(r.began) > r.c.timeout {
		r.c.forgetIfRewound()
	}
	if r.policy == untilTimeout && time.Since(r.began) > behindTimeouts*r.c.timeout {
		return errorOf(failure.Message, ErrNoWorker)
	}
	r.silentSince = time.Now()
	r.backoff = backoff{}
	return r.backoff.pause(ctx)
}

// request tries once. An error that matches ErrNoServer or ErrNoWorker may go away by
// itself, and also matches what NATS said.
func (c *Client) request(ctx context.Context, msg *nats.Msg, timeout time.Duration) (*nats.Msg, error) {
	permitted, done := c.denials.watch(ctx, msg.Subject)
	defer done()
	try, cancel := context.WithTimeout(permitted, timeout)
	defer cancel()
	reply, err := c.nc.RequestMsgWithContext(try, msg)
	if err == nil {
		c.failover.Answered()
		return reply, nil
	}
	if permitted.Err() == nil {
		c.failover.Unanswered(c.nc, c.timeout/2)
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case c.nc.IsClosed() && bus.Explain(c.nc.LastError()) != nil:
		return nil, bus.Explain(c.nc.LastError())
	case c.nc.IsClosed(), errors.Is(err, nats.ErrMaxPayload):
		return nil, err
	case permitted.Err() != nil:
		return nil, fmt.Errorf("the credentials do not let client %s do that in pool %s: %w", c.name, c.pool, context.Cause(permitted))
	case errors.Is(err, context.DeadlineExceeded):
		// The caller's own deadline has not passed, so its error must not say so.
		err = nats.ErrTimeout
	}
	cause := c.noWorker()
	if !c.nc.IsConnected() {
		cause = c.noServer()
	}
	return nil, errorOf(cause.Error(), cause, err)
}

func isOutage(err error) bool { return errors.Is(err, ErrNoServer) || errors.Is(err, ErrNoWorker) }

// inCluster remembers its answer, since a connection that has lost its server cannot tell.
func (c *Client) inCluster() bool {
	if c.nc.ConnectedClusterName() != "" {
		c.clustered.Store(true)
	}
	return c.clustered.Load()
}

// outageLimit is how long a call that does not wait goes on without an answer. A cluster
// must first elect leaders, which takes up to 9 s, so it gets 20 s in place of 6.
func (c *Client) outageLimit() time.Duration {
	if c.inCluster() {
		return c.timeout * 20 / 6
	}
	return c.timeout
}

// poolIsMissing reports whether no stream listens on the control subject. Where
// one does, it refuses the probe for naming another stream, and stores nothing.
func (c *Client) poolIsMissing(ctx context.Context) bool {
	probe := nats.NewMsg(c.pool.Control(c.name))
	probe.Header.Set(jetstream.ExpectedStreamHeader, "probe")
	_, err := c.request(ctx, probe, longestPause)
	return errors.Is(err, nats.ErrNoResponders)
}

// backoff spaces out the tries of one call.
type backoff struct{ last time.Duration }

func (b *backoff) pause(ctx context.Context) error {
	b.last = min(max(2*b.last, firstPause), longestPause)
	if !wakeup.Sleep(ctx, b.last) {
		return ctx.Err()
	}
	return nil
}
