package agent

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/codec"
	"github.com/billet-sched/billet/internal/wire"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	ackTimeout      = 3 * time.Second
	firstRetryPause = 100 * time.Millisecond
	lastRetryPause  = 2 * time.Second
	// drainLimit is how long a shutdown waits for reports. The journal keeps the rest.
	drainLimit = 2 * time.Second
	// reportOverhead is more than a report encodes to, beside its key and reason.
	reportOverhead = 80
)

// reporter delivers reports to the inbox with one request in flight. Those that
// arrive meanwhile share the next message, so batches form only under load.
type reporter struct {
	conn    *nats.Conn
	subject string
	log     zerolog.Logger
	wake    chan struct{}
	retry   chan struct{}
	// settled fires when the reporter has run dry, or a request has failed.
	settled broadcast

	mu sync.Mutex
	// latest has one report for each key in queue, which bounds both by the
	// number of attempts.
	latest map[string]wire.Report
	queue  []string
}

func newReporter(conn *nats.Conn, subject string, log zerolog.Logger) *reporter {
	return &reporter{
		conn: conn, subject: subject, log: log,
		wake: make(chan struct{}, 1), retry: make(chan struct{}, 1), latest: map[string]wire.Report{},
	}
}

func (r *reporter) add(reports []wire.Report) {
	if len(reports) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, report := range reports {
		if _, queued := r.latest[report.Key]; !queued {
			r.queue = append(r.queue, report.Key)
		}
		r.latest[report.Key] = report
	}
	poke(r.wake)
}

// retryNow cuts short the pause after a failure.
func (r *reporter) retryNow() { poke(r.retry) }

// drain waits until all is delivered, a request fails, or drainLimit has passed.
func (r *reporter) drain() {
	settled := r.settled.next()
	poke(r.wake)
	r.retryNow()
	select {
	case <-settled:
	case <-time.After(drainLimit):
	}
}

func (r *reporter) run(ctx context.Context) {
	var pause time.Duration
	for ctx.Err() == nil {
		batch := r.peek()
		if len(batch) == 0 {
			select {
			case <-r.wake:
			case <-ctx.Done():
			}
			continue
		}
		err := r.send(ctx, batch)
		if err == nil {
			r.remove(batch)
			pause = 0
			continue
		}
		r.settled.fire()
		if pause == 0 && r.conn.IsConnected() && ctx.Err() == nil {
			r.log.Warn().Err(err).Msg("the pool's inbox did not take a report; trying until it does")
		}
		pause = min(max(2*pause, firstRetryPause), lastRetryPause)
		select {
		case <-time.After(pause):
		case <-r.retry:
		case <-ctx.Done():
		}
	}
}

// peek returns the oldest reports, as many as fit in a message.
func (r *reporter) peek() (batch []wire.Report) {
	room := min(wire.MaxControlBytes, bus.PartSize(r.conn)) - reportOverhead
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range r.queue {
		report := r.latest[key]
		if room -= len(key) + len(report.Reason) + reportOverhead; room < 0 && len(batch) > 0 {
			break
		}
		batch = append(batch, report)
	}
	if len(batch) == 0 {
		r.settled.fire()
	}
	return batch
}

// remove takes a delivered batch off the queue, apart from reports that have been replaced.
func (r *reporter) remove(batch []wire.Report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queue = r.queue[len(batch):]
	for _, report := range batch {
		if r.latest[report.Key] == report {
			delete(r.latest, report.Key)
		} else {
			r.queue = append(r.queue, report.Key)
		}
	}
}

func (r *reporter) send(ctx context.Context, batch []wire.Report) error {
	ctx, cancel := context.WithTimeout(ctx, ackTimeout)
	defer cancel()
	reply, err := r.conn.RequestWithContext(ctx, r.subject, codec.MustMarshal(wire.Reports{Version: wire.Version, Reports: batch}))
	if err != nil {
		return err
	}
	var ack struct {
		Error *struct{ Description string }
	}
	if err := json.Unmarshal(reply.Data, &ack); err != nil {
		return err
	}
	if ack.Error != nil {
		return errors.New(ack.Error.Description)
	}
	return nil
}
