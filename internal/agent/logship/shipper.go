// Package logship sends the output of ended attempts to the pool, so that it outlives the host.
//
// The agent's loop only tells a Shipper what has ended. The Shipper's own goroutine reads the output
// into batches (batch.go), and has one in flight. What is unsent is listed in a file (backlog.go).
package logship

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/agent/output"
	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/logbatch"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// linger is how long an ended attempt waits for others to share its batch.
	linger = 500 * time.Millisecond
	// The pause after a failure doubles from the first to the longest.
	firstPause   = 250 * time.Millisecond
	longestPause = 30 * time.Second
	// requestTimeout is for one batch, and flushTimeout for all that is left at a shutdown.
	requestTimeout = 15 * time.Second
	flushTimeout   = 5 * time.Second
	// keepUnsent is how long unsent output outranks the limits on old directories.
	keepUnsent = 10 * time.Minute
)

// Config sets up a Shipper.
type Config struct {
	Conn *nats.Conn
	Pool bus.Pool
	Host string
	// Path is the file that lists what is unsent.
	Path string
	Log  zerolog.Logger
	// Read returns the page of an ended attempt's output that follows a position.
	Read func(key string, from output.Offsets) (protocol.Output, error)
	// Tail returns the position that the last n bytes follow.
	Tail func(key string, n int64) output.Offsets
}

// Shipper sends one host's output. Its methods are safe for concurrent use, but Flush must follow Run.
type Shipper struct {
	Config
	// wake receives when there may be something to send, and hurry when a pause is to be cut short.
	wake, hurry chan struct{}

	mu      sync.Mutex
	backlog *backlog
	// running has the attempts that have not ended, exclusive those of them that
	// run alone, and silent those that are about to end without output.
	running, exclusive, silent map[string]bool
	// lastCall lets one batch go, although an exclusive attempt is starting.
	lastCall bool
	joined   bool
	// stored means that the pool has taken a batch, and unheard that nobody listened for the last one.
	stored, unheard bool

	// The rest belongs to Run. unconfirmed is the batch to send again, and progress where the one after it begins.
	unconfirmed *batch
	progress    progress
}

// New returns a Shipper that takes up what the last agent left unsent, and what its journal holds.
func New(cfg Config, stored reconcile.State) *Shipper {
	s := &Shipper{
		Config:    cfg,
		wake:      make(chan struct{}, 1),
		hurry:     make(chan struct{}, 1),
		backlog:   openBacklog(cfg.Path),
		running:   map[string]bool{},
		exclusive: map[string]bool{},
		silent:    map[string]bool{},
	}
	var held reconcile.Change
	for key, e := range stored.Entries {
		s.running[key] = true
		held.Put = append(held.Put, e)
	}
	s.Note(held)
	s.lastCall = false
	return s
}

// Note learns from a change which attempts have begun and ended. Call it before the change is
// stored, so that no crash leaves an ended attempt in neither the journal nor the backlog.
func (s *Shipper) Note(change reconcile.Change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var ended []attempt
	end := func(e protocol.InventoryEntry) {
		if s.running[e.Key] && e.Task != "" && e.Outcome != protocol.Declined {
			ended = append(ended, attempt{Key: e.Key, Task: e.Task, Number: e.Number, Silent: s.silent[e.Key]})
		}
		delete(s.running, e.Key)
		delete(s.exclusive, e.Key)
		delete(s.silent, e.Key)
	}
	for _, e := range change.Put {
		if e.Ended() {
			end(e.InventoryEntry)
			continue
		}
		s.running[e.Key] = true
		if e.Exclusivity == api.Exclusive && !s.exclusive[e.Key] {
			// Without this, a host that runs one exclusive task after another would never send anything.
			s.exclusive[e.Key] = true
			s.lastCall = true
		}
	}
	// An attempt can end and be dropped within one change.
	for _, e := range change.Past {
		end(e)
	}
	for _, key := range change.Drop {
		end(protocol.InventoryEntry{Report: protocol.Report{Key: key}})
	}
	s.backlog.add(ended)
	if len(s.backlog.waiting) == 0 {
		s.lastCall = false
		return
	}
	wakeup.Poke(s.wake)
	if s.lastCall {
		wakeup.Poke(s.hurry)
	}
}

// NoteSilent says that an attempt has no output. Call it before Note is told of its end.
func (s *Shipper) NoteSilent(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running[key] {
		s.silent[key] = true
	}
}

// SetJoined says whether the host has its orders. Nothing is sent before then, since
// a pool whose store has gone back in time has yet to learn which attempts ran here.
func (s *Shipper) SetJoined(joined bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if joined && !s.joined && len(s.backlog.waiting) > 0 {
		wakeup.Poke(s.wake)
		wakeup.Poke(s.hurry)
	}
	s.joined = joined
}

// Awaits reports whether an attempt's directory should stay a little longer, because its output is unsent.
// It should not in a pool whose workers are too old to store output.
func (s *Shipper) Awaits(key string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	since, unsent := s.backlog.since[key]
	return unsent && time.Since(since) < keepUnsent && (s.stored || !s.unheard)
}

// Run sends batches until ctx ends.
func (s *Shipper) Run(ctx context.Context) {
	for {
		select {
		case <-s.wake:
		case <-ctx.Done():
			return
		}
		s.pause(ctx, linger)
		s.sendWaiting(ctx)
	}
}

// sendWaiting goes on through failures, until it has caught up or may not send.
func (s *Shipper) sendWaiting(ctx context.Context) {
	var pause time.Duration
	warned := false
	for ctx.Err() == nil && s.maySend() {
		more, err := s.sendBatch(ctx)
		if err == nil && !more {
			return
		}
		if err == nil {
			pause = 0
			continue
		}
		// Only a refusal is news. Silence is a takeover, an outage, or an older worker.
		if failure, refused := errors.AsType[*protocol.Failure](err); refused && failure.Code != protocol.Behind && !warned {
			warned = true
			s.Log.Warn().Err(err).Msg("the pool did not store tasks' output; trying until it does")
		}
		pause = min(max(2*pause, firstPause), longestPause)
		s.pause(ctx, pause)
	}
}

func (s *Shipper) pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-s.hurry:
	case <-ctx.Done():
	}
}

// maySend keeps the host quiet while an exclusive task may be measuring something.
func (s *Shipper) maySend() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	may := s.joined && (len(s.exclusive) == 0 || s.lastCall)
	s.lastCall = false
	return may
}

// Flush sends what is left, if the pool takes it soon. The next agent sends the rest.
// The host may be going away for good, so not even an exclusive task holds it back.
func (s *Shipper) Flush() {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	s.mu.Lock()
	more := s.joined
	s.mu.Unlock()
	for more {
		more, _ = s.sendBatch(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backlog.close()
}

// sendBatch sends the oldest output that is waiting. more says that not all of it fitted.
func (s *Shipper) sendBatch(ctx context.Context) (more bool, err error) {
	repeated := s.unconfirmed != nil
	if !repeated {
		s.mu.Lock()
		waiting := s.backlog.waiting
		s.mu.Unlock()
		s.unconfirmed = s.readBatch(waiting)
	}
	b := s.unconfirmed
	if len(b.pages) > 0 {
		err = s.request(ctx, b.pages)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unheard = errors.Is(err, nats.ErrNoResponders)
	if err != nil {
		return false, err
	}
	s.stored = s.stored || len(b.pages) > 0
	s.unconfirmed = nil
	s.backlog.remove(b.finished)
	return b.full || repeated, nil
}

func (s *Shipper) request(ctx context.Context, pages []protocol.LogPage) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request := protocol.LogsRequest{QueryHeader: protocol.QueryHeader{Version: protocol.Version}, Batch: logbatch.Pack(pages)}
	reply, err := s.Conn.RequestWithContext(ctx, s.Pool.Chunk(s.Host, protocol.OpLogsPut.Name()), codec.MustMarshal(request))
	if err == nil {
		_, err = protocol.OpLogsPut.DecodeReply(reply.Data)
	}
	return err
}
