package scheduler

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// relayWindow is how many events go out for one acknowledgement.
	relayWindow = 512
	// relayBacklog bounds the events held in memory. Beyond it the oldest are
	// dropped, and read from the ledger when their turn comes.
	relayBacklog = 1 << 18
)

// relay copies committed events to the events stream. Event n is fenced to
// sequence n, so a rival relay can neither double nor skip one.
type relay struct {
	*session
	published *wakeup.Broadcast
	wake      chan struct{}

	mu      sync.Mutex
	pending []batch
	// held counts the events in pending.
	held int
	// next is the sequence after the last committed event.
	next uint64
}

// batch is consecutive events, and is never empty.
type batch struct {
	events   []api.Event
	encoding api.Encoding
}

func newRelay(s *session, published *wakeup.Broadcast) *relay {
	return &relay{session: s, published: published, wake: make(chan struct{}, 1), next: s.firstEvent}
}

// add never blocks, so the events stream cannot hold up a commit.
func (r *relay) add(events []api.Event, encoding api.Encoding) {
	if len(events) == 0 {
		return
	}
	r.mu.Lock()
	r.pending = append(r.pending, batch{events, encoding})
	r.held += len(events)
	r.next = events[len(events)-1].Seq + 1
	for r.held > relayBacklog && len(r.pending) > 1 {
		r.held -= len(r.pending[0].events)
		r.pending = r.pending[1:]
	}
	r.mu.Unlock()
	wakeup.Poke(r.wake)
}

// lag returns how many events have not been taken for publishing.
func (r *relay) lag() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.held
}

// take returns what is pending, and the sequence of the first event in it or after it.
func (r *relay) take() ([]batch, uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pending := r.pending
	first := r.next - uint64(r.held)
	r.pending = nil
	r.held = 0
	return pending, first
}

func (r *relay) run(ctx context.Context) error {
	lastWarning := ""
	for {
		err := r.copy(ctx)
		if !wakeup.Sleep(ctx, retryPause) {
			return ctx.Err()
		}
		if errors.Is(err, jetstream.ErrStreamNotFound) { // A new session makes it again.
			return err
		}
		if !errors.Is(err, streams.ErrFenced) && err.Error() != lastWarning {
			lastWarning = err.Error()
			r.Log.Warn().Err(err).Msg("cannot publish events; trying again")
		}
	}
}

// copy goes on from wherever the stream ends, until something fails.
func (r *relay) copy(ctx context.Context) error {
	last, err := r.lastSeq(ctx, bus.Events, 0)
	if err != nil {
		return err
	}
	for {
		pending, first := r.take()
		if last+1 < first {
			last, err = r.refill(ctx, last, first-1)
			if err != nil {
				return err
			}
		}
		last, err = r.publish(ctx, last, pending)
		if err != nil {
			return err
		}
		select {
		case <-r.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// refill publishes the events after last, at least up to until, from the ledger. They
// are usually near its end, so it looks there first and then ever further back.
func (r *relay) refill(ctx context.Context, last, until uint64) (uint64, error) {
	held, err := r.extent(ctx, bus.Ledger, requestTimeout)
	if err != nil {
		return last, err
	}
	for back := uint64(16); ; back *= 4 {
		from := max(held.First, held.Last-min(back, held.Last))
		var next uint64
		last, next, err = r.replay(ctx, from, last, until)
		if err != nil || next == 0 {
			return last, err
		}
		if from == held.First {
			return last, r.skip(ctx, last, next)
		}
	}
}

// replay publishes from the first commit at or after a record. If it meets a commit
// whose events do not follow on from last, it returns the first of those as next.
func (r *relay) replay(ctx context.Context, from, last, until uint64) (_, next uint64, _ error) {
	reader := ledger.Reader{Seeking: true}
	for record, err := range r.store.Tail(ctx, bus.Ledger, from) {
		if err != nil {
			return last, 0, err
		}
		commit, err := reader.Read(record.Seq, record.Data)
		if err != nil {
			return last, 0, err
		}
		if commit == nil {
			continue
		}
		if commit.FirstEvent > last+1 {
			return last, commit.FirstEvent, nil
		}
		last, err = r.publish(ctx, last, []batch{{commit.Events(), commit.Encoding}})
		if err != nil || last >= until {
			return last, 0, err
		}
	}
	return last, 0, ctx.Err()
}

// skip gives up the events between last and next, which the ledger no longer has. A stream cannot
// have a hole, so the older ones go too, and readers find them trimmed. Unless something fails, it
// returns streams.ErrFenced, so that the relay starts again from the stream's end.
func (r *relay) skip(ctx context.Context, last, next uint64) error {
	ctx, cancel := context.WithTimeout(ctx, electionTimeout)
	defer cancel()
	// A successor trims the ledger only after it has published what was in it.
	now, err := r.store.LastFrom(ctx, bus.Events, next-1)
	if err == nil && now == last {
		err = r.compactor.checkStillWriter(ctx)
	}
	if err != nil || now != last {
		return cmp.Or(err, streams.ErrFenced)
	}
	r.Log.Error().Uint64("from", last+1).Uint64("to", next-1).
		Msg("events are in neither the events stream nor the ledger; the stream starts again after them")
	return cmp.Or(r.store.Trim(ctx, bus.Events, next), streams.ErrFenced)
}

// publish stores the events after last, and returns the new last.
func (r *relay) publish(ctx context.Context, last uint64, batches []batch) (uint64, error) {
	var window []*nats.Msg
	store := func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		return r.store.AppendEvents(ctx, window, last)
	}
	flush := func() error {
		if len(window) == 0 {
			return nil
		}
		err := store(ctx)
		if transport.StoreFull(err) {
			err = r.compactor.retryEvents(ctx, store)
		}
		if err != nil {
			return err
		}
		last += uint64(len(window))
		window = window[:0]
		r.published.Fire()
		return nil
	}
	for _, b := range batches {
		for i := range b.events {
			event := &b.events[i]
			if event.Seq <= last {
				continue
			}
			msg, err := bus.NewMessage(r.pool.Event(string(event.Kind), event.Host), event, b.encoding, event.Traceparent)
			if err != nil {
				return last, err
			}
			window = append(window, msg)
			if len(window) == relayWindow {
				if err := flush(); err != nil {
					return last, err
				}
			}
		}
	}
	err := flush()
	return last, err
}
