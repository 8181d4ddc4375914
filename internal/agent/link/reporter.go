package link

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/transport"
)

const (
	firstRetryPause = 100 * time.Millisecond
	lastRetryPause  = 2 * time.Second
	// drainTimeout is how long a shutdown waits for reports. The journal keeps the rest.
	drainTimeout = 2 * time.Second
	// reportOverhead is more than a report encodes to, beside its key and reason.
	reportOverhead = 96
)

// reporter delivers reports to the inbox with one request in flight. Those that
// arrive meanwhile share the next message, so batches form only under load.
type reporter struct {
	conn    *nats.Conn
	subject string
	log     *slog.Logger
	wake    chan struct{}
	retry   chan struct{}
	// Only run uses timeout.
	timeout ReportTimeout

	mu sync.Mutex
	// latest has one report for each key in queue, which bounds both by the
	// number of attempts and replicas.
	latest map[string]report
	queue  []string
	// settled, if set, is closed when the reporter has sent everything or a request has failed.
	settled chan struct{}
}

// report has one of its parts set.
type report struct {
	attempt protocol.Report
	replica protocol.ReplicaReport
}

// key keeps the two kinds apart, since no key has a space.
func (r report) key() string { return r.attempt.Key + " " + r.replica.Key }

func newReporter(conn *nats.Conn, subject string, log *slog.Logger) *reporter {
	return &reporter{
		conn:    conn,
		subject: subject,
		log:     log,
		wake:    make(chan struct{}, 1),
		retry:   make(chan struct{}, 1),
		latest:  map[string]report{},
	}
}

func (r *reporter) add(attempts []protocol.Report, replicas []protocol.ReplicaReport) {
	if len(attempts)+len(replicas) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, attempt := range attempts {
		r.put(report{attempt: attempt})
	}
	for _, replica := range replicas {
		r.put(report{replica: replica})
	}
	wakeup.Poke(r.wake)
}

func (r *reporter) put(report report) {
	key := report.key()
	if _, queued := r.latest[key]; !queued {
		r.queue = append(r.queue, key)
	}
	r.latest[key] = report
}

// settle releases drain. The caller holds mu.
func (r *reporter) settle() {
	if r.settled != nil {
		close(r.settled)
		r.settled = nil
	}
}

// retryNow cuts short the pause after a failure.
func (r *reporter) retryNow() { wakeup.Poke(r.retry) }

// drain waits until all is delivered, a request fails, or drainTimeout has passed.
func (r *reporter) drain() {
	settled := make(chan struct{})
	r.mu.Lock()
	r.settled = settled
	r.mu.Unlock()
	wakeup.Poke(r.wake)
	r.retryNow()
	select {
	case <-settled:
	case <-time.After(drainTimeout):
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
		r.mu.Lock()
		r.settle()
		r.mu.Unlock()
		if pause == 0 && r.conn.IsConnected() && ctx.Err() == nil {
			r.log.Warn("the pool's inbox did not take a report; trying until it does", "error", err)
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
func (r *reporter) peek() (batch []report) {
	room := min(protocol.MaxControlBytes, transport.PartSize(r.conn)) - reportOverhead
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range r.queue {
		report := r.latest[key]
		room -= len(key) + len(report.attempt.Reason) + len(report.replica.Reason) + reportOverhead
		if room < 0 && len(batch) > 0 {
			break
		}
		batch = append(batch, report)
	}
	if len(batch) == 0 {
		r.settle()
	}
	return batch
}

// remove takes a delivered batch off the queue, apart from reports that have been replaced.
func (r *reporter) remove(batch []report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queue = r.queue[len(batch):]
	for _, report := range batch {
		if key := report.key(); r.latest[key] == report {
			delete(r.latest, key)
		} else {
			r.queue = append(r.queue, key)
		}
	}
}

func (r *reporter) send(ctx context.Context, batch []report) error {
	message := protocol.Reports{Version: protocol.Version}
	for _, report := range batch {
		if report.replica.Key != "" {
			message.Replicas = append(message.Replicas, report.replica)
		} else {
			message.Reports = append(message.Reports, report.attempt)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, r.timeout.Sending(time.Now()))
	defer cancel()
	reply, err := r.conn.RequestWithContext(ctx, r.subject, codec.MustMarshal(message))
	if err == nil {
		_, err = transport.Acknowledgement(reply)
	}
	switch {
	case err == nil:
		r.timeout.Acknowledged(time.Now())
	case !r.conn.IsConnected(), errors.Is(err, nats.ErrNoResponders):
		r.timeout.Reset()
	}
	return err
}

// maxReason bounds a reason, which may quote a command or an error of any length.
const maxReason = 1 << 10

// BoundedReason makes a text valid UTF-8, and short enough for a report.
func BoundedReason(text string) string {
	if len(text) > maxReason {
		return strings.ToValidUTF8(text[:maxReason], "") + "…"
	}
	return strings.ToValidUTF8(text, "?")
}
