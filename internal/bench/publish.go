package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// At most so many tasks, and so many messages, await their acknowledgement.
const tasksInFlight, messagesInFlight = 8192, 512

// publisher stores messages in order with many in flight, as a bulk user of plain NATS would.
type publisher struct {
	harness *harness
	nc      *nats.Conn
	acks    *nats.Subscription
	// open messages, at most window, have no acknowledgement yet.
	window, open int
}

func (r *harness) publisher(batch int) (*publisher, error) {
	nc, err := r.connect(bus.AsClient(clientName))
	if err != nil {
		return nil, err
	}
	acks, err := nc.SubscribeSync(nc.NewInbox())
	return &publisher{harness: r, nc: nc, acks: acks, window: min(max(2, tasksInFlight/batch), messagesInFlight)}, err
}

// submission checks and encodes tasks as the Go client does.
func submission(subject string, tasks []api.Task) (*nats.Msg, error) {
	doc := api.Document{Tasks: tasks}
	if err := doc.Validate(api.ForSubmit); err != nil {
		return nil, err
	}
	return bus.NewMessage(subject, doc, api.MessagePack, "")
}

func (p *publisher) publish(msg *nats.Msg) error {
	if err := p.await(p.window - 1); err != nil {
		return err
	}
	p.open++
	msg.Reply = p.acks.Subject
	err := p.nc.PublishMsg(msg)
	if errors.Is(err, nats.ErrMaxPayload) {
		err = fmt.Errorf("a submission takes %d bytes, and the server accepts %d: use a smaller batch", len(msg.Data), p.nc.MaxPayload())
	}
	return err
}

// await returns once at most so many messages are unacknowledged.
func (p *publisher) await(open int) error {
	if p.open <= open {
		return nil
	}
	ctx, cancel := context.WithTimeout(p.harness.ctx, idleTimeout)
	defer cancel()
	for ; p.open > open; p.open-- {
		ack, err := p.acks.NextMsgWithContext(ctx)
		if err == nil {
			_, err = transport.Acknowledgement(ack)
		}
		if err != nil {
			return fmt.Errorf("store a message: %w", err)
		}
	}
	return nil
}

// rawRate is how many one-task messages a second are acknowledged by a stream that is
// configured as the submissions' is, and that nothing reads. Encoding is not timed.
func (p *publisher) rawRate(tasks []api.Task) (float64, error) {
	ctx, cancel := context.WithTimeout(p.harness.ctx, idleTimeout)
	defer cancel()
	js, err := jetstream.New(p.nc)
	if err != nil {
		return 0, err
	}
	model, err := js.Stream(ctx, p.harness.pool.StreamName(bus.Submissions))
	if err != nil {
		return 0, err
	}
	cfg := model.CachedInfo().Config
	cfg.Name = p.harness.pool.StreamName("raw")
	cfg.Subjects = []string{"billet." + string(p.harness.pool) + ".raw"}
	raw, err := js.CreateStream(ctx, cfg)
	// A server that gains a route forgets that peer's room until its next report, and places nothing there meanwhile.
	for streams.LacksServers(err) && wakeup.Sleep(ctx, 100*time.Millisecond) {
		raw, err = js.CreateStream(ctx, cfg)
	}
	if err != nil {
		return 0, err
	}
	if err := streams.AwaitListener(ctx, p.nc, raw); err != nil {
		return 0, err
	}
	msgs := make([]*nats.Msg, len(tasks))
	for i := range tasks {
		msgs[i], err = submission(cfg.Subjects[0], tasks[i:i+1])
		if err != nil {
			return 0, err
		}
	}
	began := time.Now()
	for i, msg := range msgs {
		if err := p.publish(msg); err != nil {
			return 0, err
		}
		p.harness.throttledProgressf("%d of %d raw messages are sent", i+1, len(msgs))
	}
	err = p.await(0)
	return float64(len(msgs)) / time.Since(began).Seconds(), err
}
