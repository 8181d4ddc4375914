// Package agent owns a host's side of the bus: heartbeats, orders, reports and
// requests for output. Package desk decides, and package runner runs.
package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-sched/billet/internal/agent/desk"
	"github.com/billet-sched/billet/internal/agent/journal"
	"github.com/billet-sched/billet/internal/codec"
	"github.com/billet-sched/billet/internal/dirlock"
	"github.com/billet-sched/billet/internal/machine"
	"github.com/billet-sched/billet/internal/runner"
	"github.com/billet-sched/billet/internal/wire"
	"github.com/billet-sched/billet/pkg/bus"
)

// orderBacklog is how many messages may wait for the loop. NATS drops any more,
// which the desk then sees as a gap.
const orderBacklog = 4096

// agent is the shell around a desk. One goroutine runs its loop and owns the
// fields, apart from those that are safe for concurrent use.
type agent struct {
	Config
	pool     bus.Pool
	machine  *machine.Machine
	desk     *desk.Desk
	journal  *journal.Journal
	runner   *runner.Runner
	reporter *reporter
	// started fires after each batch of starts.
	started broadcast
	// refused is set while the pool has turned this instance away.
	refused atomic.Bool

	parts    bus.Assembler
	spans    map[string]trace.Span
	contact  contact
	measured time.Time
	leaving  bool
}

// Run is the agent of one host. It returns nil once ctx has ended, and waits for
// as long as it takes for a server and a worker to appear.
//
// The program's main, or TestMain, must call runner.Main first.
func Run(ctx context.Context, cfg Config) (err error) {
	if cfg, err = cfg.withDefaults(); err != nil {
		return err
	}
	if err := os.MkdirAll(cfg.DataDir, 0o700); err != nil {
		return fmt.Errorf("create the data directory: %w", err)
	}
	lock, err := dirlock.Acquire(cfg.DataDir)
	if err != nil {
		return err
	}
	defer lock.Close()

	a := &agent{Config: cfg, pool: bus.Pool(cfg.Pool), machine: machine.Detect(ctx, cfg.Host), spans: map[string]trace.Span{}}
	a.Host = a.machine.Host
	if err := a.Host.Validate(); err != nil {
		return fmt.Errorf("describe this host: %w", err)
	}
	for _, warning := range a.machine.Warnings {
		a.Log.Warn().Msg(warning)
	}

	boot := runner.BootID()
	var stored journal.Contents
	if a.journal, stored, err = journal.Open(cfg.DataDir, journal.Owner{Pool: cfg.Pool, Host: a.Host.ID, Boot: boot}); err != nil {
		return err
	}
	defer a.journal.Close()
	var known []runner.Status
	if a.runner, known, err = runner.Open(cfg.DataDir); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.runner.Close()) }()

	a.desk = desk.New(a.Host, stored.Instance, stored.State)
	a.adopt(stored.State, known, boot != "" && boot == stored.Owner.Boot)
	a.Log.Info().Str("host", a.Host.ID).Str("pool", a.Pool).Stringer("capacity", a.Host.Capacity).
		Str("data_dir", a.DataDir).Int("adopted", a.desk.Running()).Msg("agent started")
	return a.serve(ctx)
}

// serve runs the loop and the goroutines beside it.
func (a *agent) serve(ctx context.Context) error {
	// The helpers outlast ctx, since a shutdown has reports and output to deliver.
	helping, dismiss := context.WithCancel(context.WithoutCancel(ctx))
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer dismiss()

	orders, requests := make(chan *nats.Msg, orderBacklog), make(chan *nats.Msg, maxReaders)
	for subject, messages := range map[string]chan *nats.Msg{a.pool.Orders(a.Host.ID): orders, a.pool.Output(a.Host.ID): requests} {
		sub, err := a.Conn.ChanSubscribe(subject, messages)
		if err != nil {
			return fmt.Errorf("subscribe to %s: %w", subject, err)
		}
		defer func() { _ = sub.Unsubscribe() }()
	}
	a.reporter = newReporter(a.Conn, a.pool.Report(a.Host.ID), a.Log)
	helpers.Go(func() { a.reporter.run(helping) })
	helpers.Go(func() { a.serveOutput(helping, requests) })

	err := a.loop(ctx, orders)
	return errors.Join(err, a.leave(helping, err == nil))
}

func (a *agent) loop(ctx context.Context, orders <-chan *nats.Msg) error {
	connection := a.Conn.StatusChanged(nats.CONNECTED, nats.RECONNECTING, nats.CLOSED)
	defer a.Conn.RemoveStatusListener(connection)
	a.contact.begin()
	for {
		if err := a.act(ctx); err != nil {
			return err
		}
		if a.Conn.IsClosed() && ctx.Err() == nil {
			return errors.Join(errors.New("the NATS connection was closed"), a.Conn.LastError())
		}
		select {
		case <-ctx.Done():
			return nil
		case <-a.runner.Done():
			// Run returns the cause, when it closes the runner.
			return errors.New("tasks can no longer be run")
		case <-connection:
			a.connectionChanged()
		case <-a.contact.timer.C:
			a.pulse()
		case <-a.runner.Ready():
		case msg := <-orders:
			a.receive(ctx, msg)
		}
		// Whatever arrived during the last sync shares the next one.
		a.observe(a.runner.Updates())
		for range len(orders) {
			a.receive(ctx, <-orders)
		}
	}
}

func (a *agent) receive(ctx context.Context, msg *nats.Msg) {
	data, whole := a.parts.Add(msg)
	if !whole {
		return
	}
	var order wire.Order
	if err := codec.Unmarshal(data, &order); err != nil {
		a.Log.Warn().Err(err).Msg("ignored an unreadable order")
		return
	}
	if len(order.Start) > 0 {
		a.measure(ctx)
	}
	a.heard(order, a.desk.Order(order))
}

// act carries out the desk's effects.
func (a *agent) act(ctx context.Context) error {
	effects := a.desk.Effects()
	if effects.Store != nil {
		if err := a.journal.Append(*effects.Store); err != nil {
			return err
		}
	}
	unstartable := false
	for _, attempt := range effects.Start {
		if err := a.start(ctx, attempt); err != nil {
			unstartable = true
			a.observe([]runner.Status{{Key: attempt.Key, Outcome: runner.Exited, Reason: err.Error()}})
		}
	}
	if len(effects.Start) > 0 {
		a.started.fire()
	}
	for _, key := range effects.Stop {
		a.runner.Stop(key)
	}
	for _, key := range effects.Release {
		a.runner.Forget(key)
	}
	if effects.Beat {
		a.beat(ctx)
	}
	for _, r := range effects.Reports {
		if r.Outcome == wire.Declined {
			a.Log.Warn().Str("key", r.Key).Str("reason", r.Reason).Msg("declined an attempt")
		}
	}
	a.reporter.add(effects.Reports)
	if unstartable {
		return a.act(ctx)
	}
	return nil
}

// leave is the shutdown. After a failure the journal is in doubt, so it neither
// stores nor reports: the next agent learns the results from the runner.
func (a *agent) leave(ctx context.Context, sound bool) (err error) {
	a.leaving = true
	a.beat(ctx)
	if a.StopTasks {
		a.stopTasks()
	}
	a.observe(a.runner.Updates())
	if sound {
		err = a.act(ctx)
	}

	a.endSpans()
	if a.Conn.IsConnected() {
		a.reporter.drain()
		a.beat(ctx)
		_ = a.Conn.FlushTimeout(time.Second)
	}
	if n := a.runner.Live(); n > 0 {
		a.Log.Warn().Int("tasks", n).Int("supervisor_pid", a.runner.SupervisorPID()).Str("data_dir", a.DataDir).
			Msg("agent stopped, but its tasks keep running; start it again on the same data directory within the pool's host timeout, or they count as lost")
	} else {
		a.Log.Info().Msg("agent stopped")
	}
	return err
}

func (a *agent) stopTasks() {
	a.runner.StopAll()
	for a.runner.Live() > 0 {
		select {
		case <-a.runner.Ready():
		case <-a.runner.Done():
			return
		}
	}
}
