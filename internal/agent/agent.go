// Package agent owns the program that offers a machine to a pool. Packages desk and
// replica decide, package uplink talks to the pool, and package runner runs.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-sched/billet/internal/agent/journal"
	"github.com/billet-sched/billet/internal/agent/link"
	"github.com/billet-sched/billet/internal/agent/machine"
	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/platform/dirlock"
	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// measureLife spares a burst of orders from reading the memory use for each.
const measureLife = 250 * time.Millisecond

// agent is the shell around a desk. One goroutine runs its loop and owns the
// fields, apart from those that are safe for concurrent use.
type agent struct {
	Config
	pool    bus.Pool
	machine *machine.Machine
	desk    *reconcile.Desk
	journal *journal.Journal
	dir     workdir.Layout
	runner  *supervisor.Client
	janitor *workdir.Cleaner
	link    *link.Link
	// user is nil if tasks run as the agent does. tmp is their temporary directory.
	user *taskuser.User
	tmp  string
	// started fires after each batch of starts.
	started wakeup.Broadcast

	spans    map[string]trace.Span
	measured time.Time
	// short is what the disk lacked when it was last measured.
	short string
}

// Run is the agent of one host. It returns nil once ctx has ended, and waits for
// as long as it takes for a server and a worker to appear.
//
// The program's main, or TestMain, must call supervisor.Main first.
func Run(ctx context.Context, cfg Config) (err error) {
	if cfg, err = cfg.withDefaults(); err != nil {
		return err
	}
	user, err := cfg.chooseUser()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUser, err)
	}
	lock, err := dirlock.Create(cfg.DataDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := workdir.CheckFormat(cfg.DataDir); err != nil {
		return err
	}

	a := &agent{Config: cfg, user: user, pool: bus.Pool(cfg.Pool), machine: machine.Detect(ctx, cfg.Host), spans: map[string]trace.Span{}}
	a.Host = a.machine.Host
	a.Host.Features = protocol.AgentFeatures()
	a.Host.KillGrace = new(api.Duration(cfg.KillGrace))
	if err := a.Host.Validate(); err != nil {
		return fmt.Errorf("describe this host: %w", err)
	}

	shut, err := cfg.openWay(user)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUser, err)
	}
	defer func() {
		if a.runner == nil {
			err = errors.Join(err, shut())
		}
	}()
	if a.tmp, err = cfg.admitUser(user); err != nil {
		return fmt.Errorf("%w: %w", ErrUser, err)
	}

	boot := machine.BootID()
	var stored journal.Contents
	if a.journal, stored, err = journal.Open(cfg.DataDir, journal.Owner{Pool: cfg.Pool, Host: a.Host.ID, Boot: boot}); err != nil {
		return err
	}
	defer a.journal.Close()
	a.journal.OnFull = a.awaitRoom
	a.prepareCgroups()
	var known []supervisor.Status
	if a.runner, known, err = supervisor.Open(cfg.DataDir); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.runner.Close()) }()
	a.dir = a.runner.Dir()

	a.keepDevices(stored.State, known)
	for _, warning := range a.machine.Warnings {
		a.Log.Warn().Msg(warning)
	}
	a.hireJanitor(stored.State)
	a.desk = reconcile.New(a.Host, stored.Instance, stored.State)
	a.adopt(stored.State, known, boot != "" && boot == stored.Owner.Boot)
	a.Log.Info().Str("host", a.Host.ID).Str("pool", a.Pool).Stringer("capacity", a.Host.Capacity).
		Str("data_dir", a.DataDir).Int("adopted", a.desk.Running()+a.desk.Replicas.Running()).Msg("agent started")
	if a.OnStart != nil {
		if err := a.OnStart(); err != nil {
			return err
		}
	}
	return a.serve(ctx)
}

// serve runs the loop and the goroutines beside it.
func (a *agent) serve(ctx context.Context) (err error) {
	// The helpers outlast ctx, since a shutdown has reports and output to deliver.
	helping, dismiss := context.WithCancel(context.WithoutCancel(ctx))
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer dismiss()

	a.link, err = link.Open(link.Config{
		Conn: a.Conn, Pool: a.pool, Host: a.Host.ID, Desk: a.desk, Log: slog.New(zerolog.NewSlogHandler(a.Log)),
		Measure: func() { a.measure(helping) }, Enforce: a.enforce,
	})
	if err != nil {
		return err
	}
	defer a.link.Close()
	requests := make(chan *nats.Msg, maxReaders)
	sub, err := a.Conn.ChanSubscribe(a.pool.Output(a.Host.ID), requests)
	if err != nil {
		return fmt.Errorf("subscribe to requests for output: %w", err)
	}
	defer func() { _ = sub.Unsubscribe() }()
	helpers.Go(func() { a.serveOutput(helping, requests) })
	helpers.Go(func() { a.janitor.Run(helping) })

	err = a.loop(ctx, a.Conn.IsClosed)
	sound := err == nil
	if sound && ctx.Err() == nil {
		err = a.link.Err()
	}
	return errors.Join(err, a.leave(helping, sound))
}

// loop is an uplink.Loop.
func (a *agent) loop(ctx context.Context, done func() bool) error {
	for {
		if err := a.act(ctx); err != nil || ctx.Err() != nil || done() {
			return err
		}
		a.noteHealth()
		a.link.Wait(ctx, a.runner.Ready(), a.runner.Done())
		select {
		case <-a.runner.Done():
			// Run returns the cause, when it closes the runner.
			return errors.New("tasks can no longer be run")
		default:
		}
		// Whatever arrived during the last sync shares the next one.
		a.observe(a.runner.Updates())
		a.link.Gather()
	}
}

func (a *agent) measure(ctx context.Context) {
	if time.Since(a.measured) < measureLife {
		return
	}
	a.measured = time.Now()
	a.measureDisk()
	a.machine.FollowSupervisor(a.runner.SupervisorPID())
	if use, ok := a.machine.Memory(ctx); ok {
		a.desk.Measure(&fleet.MemoryUse{Used: use.Used, Total: use.Total})
	} else {
		a.desk.Measure(nil)
	}
}

// act carries out the desk's effects.
func (a *agent) act(ctx context.Context) error {
	effects := a.link.Decide()
	if effects.Store != nil {
		if err := a.journal.Append(*effects.Store); err != nil {
			return err
		}
		a.retain(*effects.Store)
	}
	unstartable := !a.actOnReplicas(ctx, effects)
	for _, attempt := range effects.Start {
		if err := a.start(ctx, attempt); err != nil {
			unstartable = true
			a.observe([]supervisor.Status{{Key: attempt.Key, Outcome: supervisor.Exited, Reason: err.Error()}})
		}
	}
	if len(effects.Start)+len(effects.Actions) > 0 {
		a.started.Fire()
	}
	for _, key := range effects.Stop {
		a.runner.Stop(key)
	}
	for _, key := range effects.Release {
		a.runner.Forget(key)
	}
	for _, r := range effects.Reports {
		if r.Outcome == protocol.Declined {
			a.Log.Warn().Str("key", r.Key).Str("reason", r.Reason).Msg("declined an attempt")
		}
	}
	a.link.Send(effects)
	if unstartable {
		return a.act(ctx)
	}
	return nil
}

// leave is the shutdown. After a failure the journal is in doubt, so it neither
// stores nor reports: the next agent learns the results from the runner, and the
// supervisor's fence ends any leader.
func (a *agent) leave(ctx context.Context, sound bool) (err error) {
	a.link.Leave()
	if sound {
		err = a.link.HandOver(a.loop)
	}
	if a.StopTasks {
		a.desk.Replicas.Halt()
	}
	if sound && err == nil {
		err = a.link.Resign(a.KillGrace, a.loop)
	}
	if a.StopTasks {
		a.stopTasks()
	}
	a.observe(a.runner.Updates())
	if sound && err == nil {
		a.desk.Settle()
		err = a.act(ctx)
	}

	a.endSpans()
	a.link.Farewell()
	if tasks, replicas := a.desk.Running(), a.desk.Replicas.Running(); tasks+replicas > 0 {
		a.Log.Warn().Int("tasks", tasks).Int("replicas", replicas).Int("supervisor_pid", a.runner.SupervisorPID()).Str("data_dir", a.DataDir).
			Msg("agent stopped, but its tasks keep running; start it again on the same data directory within their lost_after, or they count as lost")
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
