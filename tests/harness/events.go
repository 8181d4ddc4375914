package harness

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
)

// StreamMessages returns all that one of the pool's streams holds now, as JetStream has it.
func (c *Cluster) StreamMessages(name bus.Stream) []*jetstream.RawStreamMsg {
	c.T.Helper()
	stream, err := c.JS.Stream(c.Context(), Pool.StreamName(name))
	expect.NoError(c.T, err)
	state := stream.CachedInfo().State
	var all []*jetstream.RawStreamMsg
	for seq := max(1, state.FirstSeq); seq <= state.LastSeq; seq++ {
		// A replica that lags may answer, so each message is retried by itself.
		expect.Eventually(c.T, func() error {
			ctx, cancel := context.WithTimeout(c.T.Context(), 5*time.Second)
			defer cancel()
			msg, err := stream.GetMsg(ctx, seq)
			if err == nil {
				all = append(all, msg)
			}
			return err
		})
	}
	return all
}

// Events are in the order of the events stream.
type Events []api.Event

// Events returns the whole events stream, once it has the final event of each given task.
// It fails the test unless the nth message is event n.
func (c *Cluster) Events(endedTasks ...string) (events Events) {
	c.T.Helper()
	expect.Eventually(c.T, func() error {
		events = nil
		ended := map[string]bool{}
		for i, msg := range c.StreamMessages(bus.Events) {
			var e api.Event
			expect.NoError(c.T, bus.Decode(msg.Data, bus.EncodingOf(msg.Header), &e))
			if e.Seq != uint64(i+1) {
				c.T.Fatalf("message %d of the events stream is event %d", i+1, e.Seq)
			}
			events = append(events, e)
			if api.TaskState(e.Kind).Final() {
				ended[e.Task] = true
			}
		}
		missing := filter(endedTasks, func(id string) bool { return !ended[id] })
		return expect.That(len(missing) == 0, "the events stream has no final event for %v", missing)
	})
	return events
}

// EventsSince waits for the events stream to catch up with the pool, and returns all but
// its first n events.
func (c *Cluster) EventsSince(n int) Events {
	c.T.Helper()
	// A rejected request is a barrier: it changes nothing, and its event follows all earlier decisions.
	var rejection *client.RejectedError
	c.Retry(func() error {
		err := c.Client.Cancel(c.Context(), "no-such-task")
		if errors.As(err, &rejection) {
			return nil
		}
		return err
	})
	isBarrier := func(e api.Event) bool { return e.Request == rejection.Sequence }
	var events Events
	expect.Eventually(c.T, func() error {
		events = c.Events()
		return expect.That(slices.ContainsFunc(events, isBarrier), "the events stream lags")
	})
	return events[n:]
}

// OfTask returns a task's events, without those that only say that it had to wait.
func (events Events) OfTask(id string) Events {
	return filter(events, func(e api.Event) bool { return e.Task == id && e.Kind != api.EventQueued })
}

// OfKind returns the events of any of the given kinds.
func (events Events) OfKind(kinds ...api.EventKind) Events {
	return filter(events, func(e api.Event) bool { return slices.Contains(kinds, e.Kind) })
}

// Kinds returns each event's kind.
func (events Events) Kinds() []api.EventKind {
	kinds := make([]api.EventKind, len(events))
	for i, e := range events {
		kinds[i] = e.Kind
	}
	return kinds
}
