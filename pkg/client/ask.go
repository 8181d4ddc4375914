package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// defaultPatience outlasts a takeover from a worker that was killed.
	defaultPatience = 6 * time.Second
	// A cluster must first elect leaders, which takes up to 9 s, so it gets 20 s for those 6.
	clusterTimes, clusterPer = 10, 3
	// behindPatience multiplies the patience for a worker that answers and has a backlog.
	behindPatience = 10
	// replyTimeout allows for a query that a worker holds and then an agent does.
	replyTimeout = 2*protocol.MaxHold + 500*time.Millisecond
	// The pause between tries doubles from the first to the longest.
	firstPause   = 10 * time.Millisecond
	longestPause = 250 * time.Millisecond
)

// persistence says what a query does when nobody answers.
type persistence bool

const (
	giveUp  persistence = false
	outlast persistence = true
)

// ask sends a query until a worker that has seen this client's writes answers.
func (c *Client) ask(ctx context.Context, op protocol.Op, q protocol.Query, p persistence) (*protocol.Answer, error) {
	q.Version = protocol.Version
	began := time.Now()
	silence := retrier{since: began}
	for {
		q.After = c.position()
		reply, err := c.request(ctx, &nats.Msg{Subject: c.pool.Query(c.name, string(op)), Data: codec.MustMarshal(q)}, replyTimeout)
		if err != nil {
			if err := c.bear(ctx, err, &silence, p); err != nil {
				return nil, err
			}
			continue
		}
		var answer protocol.Answer
		if err := codec.Unmarshal(reply.Data, &answer); err != nil {
			return nil, fmt.Errorf("read the answer to a %s query: %w", op, err)
		}
		if answer.Failure != nil && answer.Failure.Code == protocol.Full {
			// The worker often makes room within a moment.
			if err := failureError(answer.Failure); p == outlast {
				c.reportOutage(err)
			} else if time.Since(began) > c.patience/3 {
				return nil, err
			}
			if err := silence.pause(ctx); err != nil {
				return nil, err
			}
			continue
		}
		if answer.Failure != nil && answer.Failure.Code == protocol.Behind {
			c.heard(protocol.Cursor{})
			if time.Since(began) > c.patience {
				c.forgetIfRewound()
			}
			if p == giveUp && time.Since(began) > behindPatience*c.patience {
				return nil, errorOf(answer.Failure.Message, ErrNoWorker)
			}
			silence = retrier{since: time.Now()}
			if err := silence.pause(ctx); err != nil {
				return nil, err
			}
			continue
		}
		c.heard(q.After)
		if answer.Failure != nil {
			return nil, failureError(answer.Failure)
		}
		return &answer, nil
	}
}

// request tries once. An error that matches ErrNoServer or ErrNoWorker may pass,
// and also matches what NATS said.
func (c *Client) request(ctx context.Context, msg *nats.Msg, timeout time.Duration) (*nats.Msg, error) {
	watched, done := c.refusals.watch(ctx, msg.Subject)
	defer done()
	try, cancel := context.WithTimeout(watched, timeout)
	defer cancel()
	reply, err := c.nc.RequestMsgWithContext(try, msg)
	if watched.Err() == nil {
		c.noteReply(err)
	}
	switch {
	case err == nil:
		return reply, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case c.nc.IsClosed() && bus.Explain(c.nc.LastError()) != nil:
		return nil, bus.Explain(c.nc.LastError())
	case c.nc.IsClosed(), errors.Is(err, nats.ErrMaxPayload):
		return nil, err
	case watched.Err() != nil:
		return nil, fmt.Errorf("the credentials do not let client %s do that in pool %s: %w", c.name, c.pool, context.Cause(watched))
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

// bear pauses after a query that failed with err, or returns why not to try again.
func (c *Client) bear(ctx context.Context, err error, silence *retrier, p persistence) error {
	if !isOutage(err) {
		return err
	}
	known, lasted := c.hasAnswered(), time.Since(silence.since)
	switch {
	case known && p == outlast:
		if lasted > c.patience/3 {
			c.reportOutage(err)
		}
	case lasted > c.silenceLimit():
		return err
	case !known && !c.inCluster() && lasted > c.patience/4 && c.poolIsMissing(ctx):
		// A worker that is starting has had time to make the streams, and without
		// them there is no takeover to wait for. In a cluster, a stream without a
		// leader is as silent as one that is missing.
		return fmt.Errorf("%w (this server does not know the pool, so check its name too)", err)
	}
	return silence.pause(ctx)
}

// inCluster remembers its answer, since a connection that has lost its server cannot tell.
func (c *Client) inCluster() bool {
	if c.nc.ConnectedClusterName() != "" {
		c.clustered.Store(true)
	}
	return c.clustered.Load()
}

// silenceLimit is how long a call that does not wait goes on without an answer.
func (c *Client) silenceLimit() time.Duration {
	if c.inCluster() {
		return c.patience * clusterTimes / clusterPer
	}
	return c.patience
}

// poolIsMissing reports whether no stream listens on the control subject. Where
// one does, it refuses the probe for naming another stream, and stores nothing.
func (c *Client) poolIsMissing(ctx context.Context) bool {
	probe := nats.NewMsg(c.pool.Control(c.name))
	probe.Header.Set(jetstream.ExpectedStreamHeader, "probe")
	_, err := c.request(ctx, probe, longestPause)
	return errors.Is(err, nats.ErrNoResponders)
}

// retrier spaces out the tries of one call.
type retrier struct {
	since time.Time
	last  time.Duration
}

func (r *retrier) pause(ctx context.Context) error {
	r.last = min(max(2*r.last, firstPause), longestPause)
	select {
	case <-time.After(r.last):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
