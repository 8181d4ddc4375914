package scheduler

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/rpc"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// stepWeight bounds the tasks, reports and heartbeats of one step, so that a
	// burst reaches subscribers in a steady flow. One message is never split.
	stepWeight = 1024
	// bytesPerWeight makes large submissions count for more, so that a commit fits in the store's reserve.
	bytesPerWeight = 512
	// relayLag is how many events may wait to be published before large work, which makes more, has to.
	relayLag = 4096
	// reviewBudget is how many hosts one review of waiting tasks looks at, and
	// reviewRest how many times its duration must pass before the next.
	reviewBudget = 20_000
	reviewRest   = 9
)

// input is something for the core, ready to be fed to it.
type input struct {
	weight int
	feed   func(*core.State)
}

// writer is the one goroutine that touches the state, and those that serve it.
type writer struct {
	*session
	// urgent carries reports, requests and heartbeats, which go before submissions.
	urgent, submissions chan input
	orders              chan []protocol.Order
	queries             *rpc.Server
	relay               *relay
	activity            *recordPublisher
	nextReview          time.Time
	// jobs takes a rebalance to the goroutine that solves it. The core has one out at a time.
	jobs chan *core.Job
}

// write runs the pool until this worker is no longer the writer.
func (s *session) write(ctx context.Context) error {
	w := &writer{session: s, urgent: make(chan input, 4*stepWeight), submissions: make(chan input, 64)}
	w.queries = rpc.NewServer(rpc.Config{Conn: s.Conn, Pool: s.pool, Worker: s.ID, Store: s.store, Log: s.Log, State: s.state})
	w.jobs, w.orders = make(chan *core.Job, 1), make(chan []protocol.Order, orderBacklog)
	w.relay = newRelay(s, &w.queries.NewEvents)
	w.activity = newRecordPublisher(s, &w.queries.NewActivity)
	cursor, pass, size := s.state.Cursor(), s.state.Pass(), s.state.Size()
	s.state.Resume(s.found)
	s.standing.writing.Store(true)
	defer s.standing.writing.Store(false)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return w.readInbox(ctx, bus.Submissions, cursor.Submissions, w.submissions, w.submission)
	})
	group.Go(func() error { return w.readInbox(ctx, bus.Control, cursor.Control, w.urgent, control) })
	group.Go(func() error { return w.watchHosts(ctx) })
	group.Go(func() error { return w.solve(ctx) })
	group.Go(func() error { w.queries.LoadRecords(ctx, pass); return nil })
	group.Go(func() error { return w.sendOrders(ctx) })
	group.Go(func() error { return w.relay.run(ctx) })
	group.Go(func() error { return w.keeper.run(ctx, size) })
	group.Go(func() error { return w.activity.run(ctx) })
	group.Go(func() error { return w.queries.Serve(ctx) })
	group.Go(func() error { return w.loop(ctx) })
	return group.Wait()
}

// loop alternates steps and queries. Since a step ends only when its commit is
// stored, a query never sees what is uncommitted. Inputs gather while a commit is
// in flight, so batches form under load and no timer is needed.
func (w *writer) loop(ctx context.Context) error {
	ticker := time.NewTicker(core.ProbeInterval)
	defer ticker.Stop()
	defer w.queries.RedirectHeld()
	tick := input{feed: (*core.State).Tick}
	for next := tick; ; {
		if err := w.step(ctx, next); err != nil {
			return err
		}
		if job := w.state.NextJob(time.Now()); job != nil {
			w.jobs <- job
		}
		w.queries.AnswerHeld()
		w.review()
		for next.feed = nil; next.feed == nil; {
			select {
			case next = <-w.urgent:
			case next = <-w.submissions:
			case <-w.continuing():
				next = input{feed: (*core.State).Continue}
			case <-ticker.C:
				w.awaitDisk(ctx)
				next = tick
			case reply := <-w.keeper.asks:
				reply <- w.keeper.capture()
			case reply := <-w.standing.census:
				reply <- w.state.Census(time.Now())
			case q := <-w.queries.Calls():
				// A store that went back gives out sequences that this state takes for decided.
				if w.reconnected() {
					w.queries.Redirect(q)
					return errReconnect
				}
				w.queries.Answer(q)
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

// continuing returns a channel that is ready when the next slice of large work is due, or nil if there
// is none. It is one case among the loop's, so other inputs and queries get their turns between slices.
func (w *writer) continuing() <-chan time.Time {
	switch {
	case !w.state.Behind():
		return nil
	case w.relay.lag() > relayLag:
		return time.After(20 * time.Millisecond)
	}
	return time.After(0)
}

func (w *writer) step(ctx context.Context, first input) error {
	began := time.Now()
	w.state.Begin(began)
	first.feed(w.state)
	w.drain(w.urgent, 4*stepWeight)
	w.drain(w.submissions, stepWeight-first.weight)
	effects := w.state.Finish()
	if commit := effects.Commit; commit != nil {
		decided := time.Now()
		if err := w.commit(ctx, commit); err != nil {
			return err
		}
		w.keeper.note(w.head)
		events := commit.Events()
		w.relay.add(events, commit.Encoding)
		w.meters.committed(ctx, events, began, decided)
		w.trace(ctx, effects, events, began, decided)
		w.logEvents(events)
	}
	if len(effects.Orders) > 0 {
		send(ctx, w.orders, effects.Orders)
	}
	w.record(effects.Records)
	return nil
}

func (w *writer) record(records []*activity.Record) {
	w.queries.AddRecords(records)
	w.activity.add(records, w.state.Encoding())
}

func (w *writer) drain(from <-chan input, room int) {
	for room > 0 {
		select {
		case in := <-from:
			in.feed(w.state)
			room -= max(1, in.weight)
		default:
			return
		}
	}
}

// review explains waiting tasks in a tenth of the loop's time at most.
func (w *writer) review() {
	began := time.Now()
	if began.Before(w.nextReview) {
		return
	}
	w.record(w.state.Review(began, reviewBudget))
	w.nextReview = time.Now().Add(reviewRest * time.Since(began))
}

func (w *writer) logEvents(events []api.Event) {
	for i := range events {
		switch e := &events[i]; e.Kind { //nolint:exhaustive // The rest are routine.
		case api.EventHostUp:
			w.Log.Info().Str("host", e.Host).Msg("host is up")
		case api.EventHostLost:
			w.Log.Warn().Str("host", e.Host).Str("reason", e.Reason).Msg("host is lost")
		case api.EventHostQuarantined, api.EventPoolRewound:
			w.Log.Warn().Str("host", e.Host).Str("reason", e.Reason).Msg(string(e.Kind))
		case api.EventRebalance:
			w.Log.Info().Str("reason", e.Reason).Msg("rebalancing")
		case api.EventReplicaFailing:
			w.Log.Warn().Str("service", e.Service).Int("partition", *e.Partition).Str("host", e.Host).Str("reason", e.Reason).Msg("replica is failing")
		case api.EventPartitionWaiting:
			w.Log.Error().Str("service", e.Service).Int("partition", *e.Partition).Str("reason", e.Reason).Msg("partition waits for a copy of its data")
		case api.EventPartitionResumed:
			w.Log.Warn().Str("service", e.Service).Int("partition", *e.Partition).Str("reason", e.Reason).Msg("partition resumes")
		case api.EventRejected:
			w.Log.Info().Str("client", e.Client).Str("reason", e.Reason).Msg("rejected")
		default:
			w.Log.Debug().Str("task", e.Task).Str("host", e.Host).Msg(string(e.Kind))
		}
	}
}
