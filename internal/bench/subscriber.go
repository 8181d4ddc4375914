package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// idleTimeout is how long a run may go without an event before it has failed.
const idleTimeout = time.Minute

// subscriber reads the events stream from its start, as any JetStream consumer would.
type subscriber struct {
	harness  *harness
	messages jetstream.MessagesContext
	last     uint64
	// limit is how long it waits for an event.
	limit time.Duration
}

func (r *harness) subscribe() (*subscriber, error) {
	nc, err := r.connect(bus.AsClient("subscriber"))
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	consumer, err := js.OrderedConsumer(r.ctx, r.pool.StreamName(bus.Events), jetstream.OrderedConsumerConfig{})
	if err != nil {
		return nil, fmt.Errorf("subscribe to events: %w", err)
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(4096))
	if err != nil {
		return nil, fmt.Errorf("subscribe to events: %w", err)
	}
	r.cleanups = append(r.cleanups, messages.Stop)
	return &subscriber{harness: r, messages: messages, limit: idleTimeout}, nil
}

// until passes events to done until it returns true, and insists on an unbroken sequence.
func (s *subscriber) until(done func(*api.Event) bool) error {
	quiet := time.AfterFunc(s.limit, func() { s.harness.fail(fmt.Errorf("no event came for %s", s.limit)) })
	defer quiet.Stop()
	for wait := jetstream.NextContext(s.harness.ctx); ; quiet.Reset(s.limit) {
		msg, err := s.messages.Next(wait)
		if err != nil {
			return errors.Join(err, context.Cause(s.harness.ctx))
		}
		event := new(api.Event)
		if err := bus.Decode(msg.Data(), bus.EncodingOf(msg.Headers()), event); err != nil {
			return err
		}
		s.last++
		if event.Seq != s.last {
			return fmt.Errorf("event %d came in place of event %d", event.Seq, s.last)
		}
		if done(event) {
			return nil
		}
	}
}
