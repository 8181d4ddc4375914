package scheduler

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/filestore"
	"github.com/billet-sched/billet/internal/scheduler/rpc"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// stepWeight bounds the tasks, reports and heartbeats of one step, so that a
	// burst reaches subscribers in a steady flow. One message is never split.
	stepWeight = 1024
	// bytesPerWeight makes large submissions count for more, so that a commit fits in the store's reserve.
	bytesPerWeight = 512
	// While more than maxRelayLag events wait to be published, each slice of large work,
	// which makes more events, is put off by relayLagPause.
	maxRelayLag   = 4096
	relayLagPause = 20 * time.Millisecond
	// reviewBudget is how many hosts one review of waiting tasks looks at, and
	// reviewRest how many times its duration must pass before the next.
	reviewBudget = 20_000
	reviewRest   = 9
)

// input is a decoded message, ready to be fed to the core. Its weight counts against stepWeight.
type input struct {
	weight int
	feed   func(*core.State)
}

// writer is a session that has taken over. Only its loop touches the state, and
// the other goroutines reach that through channels.
type writer struct {
	*session
	// urgent carries reports, requests and heartbeats, which go before submissions.
	urgent      chan input
	submissions chan input
	orders      chan []protocol.Order
	// jobs takes a rebalance to the goroutine that solves it. The core has one out at a time.
	jobs    chan *core.Job
	queries *rpc.Server
	files   *filestore.Store
	// reads has the file store's work on the state.
	reads      chan func()
	relay      *relay
	activity   *activityPublisher
	nextReview time.Time
}

func newWriter(s *session) *writer {
	queries := rpc.NewServer(rpc.Config{Conn: s.Conn, Pool: s.pool, Worker: s.ID, Store: s.store, Log: s.Log, State: s.state})
	w := &writer{
		session:     s,
		urgent:      make(chan input, 4*stepWeight),
		submissions: make(chan input, 64),
		orders:      make(chan []protocol.Order, orderBacklog),
		jobs:        make(chan *core.Job, 1),
		queries:     queries,
		relay:       newRelay(s, &queries.NewEvents),
		activity:    newActivityPublisher(s, &queries.NewActivity),
		reads:       make(chan func()),
	}
	queries.Logs = w.newLogStore()
	w.files = w.newFileStore()
	queries.MaySubmit = w.files.HasAnnounced
	return w
}

// write runs the pool until this worker is no longer the writer.
func (s *session) write(ctx context.Context) error {
	s.compactor.lowerInboxLimits(ctx)
	w := newWriter(s)
	// Once the loop runs, no other goroutine may read the state.
	cursor := s.state.Cursor()
	pass := s.state.CommitNumber()
	size := s.state.Size()
	s.state.Resume(s.found)
	s.status.files.Store(w.files)
	defer s.status.files.Store(nil)
	s.status.writing.Store(true)
	defer s.status.writing.Store(false)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return w.readInbox(ctx, bus.Submissions, cursor.Submissions, w.submissions, w.decodeSubmission)
	})
	group.Go(func() error { return w.readInbox(ctx, bus.Control, cursor.Control, w.urgent, w.decodeControl) })
	group.Go(func() error { return w.watchHeartbeats(ctx) })
	group.Go(func() error { return w.loop(ctx) })
	group.Go(func() error { return w.sendOrders(ctx) })
	group.Go(func() error { return w.relay.run(ctx) })
	group.Go(func() error { return w.activity.run(ctx) })
	group.Go(func() error { return w.solve(ctx) })
	group.Go(func() error { return w.compactor.run(ctx, size) })
	group.Go(func() error { return w.queries.Serve(ctx) })
	group.Go(func() error { return w.files.Run(ctx) })
	group.Go(func() error {
		w.queries.LoadRecords(ctx, pass)
		return nil
	})
	return group.Wait()
}

// loop alternates steps and queries. Since a step ends only when its commit is
// stored, a query never sees what is uncommitted. Inputs queue up while a commit is
// in flight, so batches form under load and no timer is needed.
func (w *writer) loop(ctx context.Context) error {
	ticker := time.NewTicker(core.ProbeInterval)
	defer ticker.Stop()
	defer w.queries.RedirectHeld()
	next := input{feed: (*core.State).Tick}
	for {
		err := w.step(ctx, next)
		if err != nil {
			return err
		}
		if job := w.state.NextJob(time.Now()); job != nil {
			w.jobs <- job
		}
		w.queries.AnswerHeld()
		w.review()
		next, err = w.awaitInput(ctx, ticker.C)
		if err != nil {
			return err
		}
	}
}

// awaitInput returns the input that begins the next step. Until there is one, it serves
// those who only read the state: queries, the file store, snapshots and metrics.
func (w *writer) awaitInput(ctx context.Context, ticks <-chan time.Time) (input, error) {
	for {
		select {
		case in := <-w.urgent:
			return in, nil
		case in := <-w.submissions:
			return in, nil
		case <-w.nextSlice():
			return input{feed: (*core.State).Continue}, nil
		case <-ticks:
			w.awaitDisk(ctx)
			return input{feed: (*core.State).Tick}, nil
		case reply := <-w.compactor.captures:
			reply <- w.compactor.capture()
		case reply := <-w.status.census:
			reply <- w.state.Census(time.Now())
		case read := <-w.reads:
			read()
		case call := <-w.queries.Calls():
			// A store that has gone back in time gives out sequences that this state takes for decided.
			if w.reconnected() {
				w.queries.Redirect(call)
				return input{}, errReconnect
			}
			w.queries.Answer(call)
		case <-ctx.Done():
			return input{}, ctx.Err()
		}
	}
}

// nextSlice returns a channel that is ready when the next slice of large work is due, or nil if there
// is none. It is only one case of awaitInput, so other inputs and queries get turns between slices.
func (w *writer) nextSlice() <-chan time.Time {
	switch {
	case !w.state.Behind():
		return nil
	case w.relay.lag() > maxRelayLag:
		return time.After(relayLagPause)
	}
	return time.After(0)
}

// step has the core decide on a batch of inputs, stores the decisions, and then sends what follows from them.
func (w *writer) step(ctx context.Context, first input) error {
	began := time.Now()
	w.state.Begin(began)
	first.feed(w.state)
	w.feedWaiting(w.urgent, 4*stepWeight)
	w.feedWaiting(w.submissions, stepWeight-first.weight)
	effects := w.state.Finish()
	if commit := effects.Commit; commit != nil {
		decided := time.Now()
		if err := w.commit(ctx, commit); err != nil {
			return err
		}
		w.compactor.noteCommit(w.head)
		events := commit.Events()
		w.relay.add(events, commit.Encoding)
		w.meters.committed(ctx, events, began, decided)
		w.trace(ctx, effects, events, began, decided)
		logEvents(&w.Log, events)
	}
	if len(effects.Orders) > 0 {
		send(ctx, w.orders, effects.Orders)
	}
	w.addRecords(effects.Records)
	return nil
}

// feedWaiting feeds the core the inputs that have already arrived, up to a total weight.
func (w *writer) feedWaiting(from <-chan input, weight int) {
	for weight > 0 {
		select {
		case in := <-from:
			in.feed(w.state)
			weight -= max(1, in.weight)
		default:
			return
		}
	}
}

func (w *writer) addRecords(records []*activity.Record) {
	w.queries.AddRecords(records)
	w.activity.add(records, w.state.Encoding())
}

// review records why tasks wait, in a tenth of the loop's time at most.
func (w *writer) review() {
	began := time.Now()
	if began.Before(w.nextReview) {
		return
	}
	w.addRecords(w.state.Review(began, reviewBudget))
	w.nextReview = time.Now().Add(reviewRest * time.Since(began))
}
