// Package agent owns the program that offers a machine to a pool. It joins its subpackages:
//
//   - link carries orders, heartbeats and reports between the pool and the agent.
//   - reconcile decides, from those orders, what to start, stop and report.
//   - journal stores each decision before the agent acts on it.
//   - supervisor runs the attempts, through a driver, in a process that outlives the agent.
//   - output and workdir keep what the attempts print and leave on disk.
//   - inputs and outputs move their files, through storeclient.
//   - image pulls the container images that they run in.
//   - logship sends what ended attempts printed to the pool.
//   - machine detects what the host has to offer.
//
// An order goes from Link.receive to Reconciler.Order, and its effects through act (agent.go) and
// startTask (start.go) to the supervisor. An attempt's start and end come back through observe
// (attempt.go) to Reconciler.Observe, and Link.Send reports them.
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

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/agent/journal"
	"github.com/billet-sched/billet/internal/agent/link"
	"github.com/billet-sched/billet/internal/agent/logship"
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

// measureEvery limits how often memory and disk are measured during a burst of orders.
const measureEvery = 250 * time.Millisecond

// agent does the I/O for a reconciler, which only decides. One goroutine runs its loop and owns the
// fields, apart from those that are safe for concurrent use.
type agent struct {
	Config
	pool       bus.Pool
	machine    *machine.Machine
	reconciler *reconcile.Reconciler
	journal    *journal.Journal
	dir        workdir.Layout
	supervisor *supervisor.Client
	cleaner    *workdir.Cleaner
	shipper    *logship.Shipper
	link       *link.Link
	// sharedUser is the --task-user, or nil if that is self, the agent's own. See userFor.
	sharedUser, self *taskuser.User
	// submitters is nil without RunAsSubmitter. replicaUsers has the user of each running process of a replica, by its key.
	submitters   *taskuser.Submitters
	replicaUsers map[string]*taskuser.User
	// tempBase is where the temporary directories of attempts go, or "" if they can have none.
	tempBase string
	enforced enforcement
	// containers is empty if the host runs none.
	containers driver.ContainerConfig
	// policy says what sandboxes hide. Its mode is off if there are none.
	policy sandbox.Policy
	// started fires after each batch of starts.
	started wakeup.Broadcast
	callers callers
	fileState

	spans    map[string]trace.Span
	measured time.Time
	// shortage is what the disk lacked when it was last measured.
	shortage string
}

// Run is the agent of one host. It returns nil once ctx has ended, and waits for
// as long as it takes for a server and a worker to appear.
//
// The program's main, or TestMain, must call supervisor.Main first.
func Run(ctx context.Context, cfg Config) (err error) {
	cfg, err = cfg.withDefaults()
	if err != nil {
		return err
	}
	user, err := cfg.chooseUser(ctx)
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

	a := &agent{
		Config:       cfg,
		sharedUser:   user,
		replicaUsers: map[string]*taskuser.User{},
		self:         taskuser.Self(ctx),
		pool:         bus.Pool(cfg.Pool),
		machine:      machine.Detect(ctx, cfg.Host),
		spans:        map[string]trace.Span{},
	}
	a.Host = a.machine.Host
	a.Host.Features = protocol.AgentFeatures()
	a.Host.KillGrace = new(api.Duration(cfg.KillGrace))
	a.offerDisk()
	if err := a.Host.Validate(); err != nil {
		return fmt.Errorf("describe this host: %w", err)
	}

	if err := a.setUpSubmitters(); err != nil {
		return err
	}
	// With RunAsSubmitter this stands for the submitters, each of whom is checked in turn.
	user = a.userFor("")
	undo, err := cfg.allowTraversal(user)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUser, err)
	}
	defer func() {
		if a.supervisor == nil {
			err = errors.Join(err, undo())
		}
	}()
	if err := cfg.checkUser(user); err != nil {
		return fmt.Errorf("%w: %w", ErrUser, err)
	}
	a.tempBase = cfg.chooseTempBase(user)
	if err := a.setUpSeparation(); err != nil {
		return err
	}

	boot := machine.BootID()
	var stored journal.Contents
	owner := journal.Owner{Pool: cfg.Pool, Host: a.Host.ID, Boot: boot}
	a.journal, stored, err = journal.Open(cfg.DataDir, owner)
	if err != nil {
		return err
	}
	defer a.journal.Close()
	a.journal.OnFull = a.awaitRoom
	a.checkGPUAccess()
	a.prepareCgroups()
	var known []supervisor.Status
	a.supervisor, known, err = supervisor.Open(cfg.DataDir, a.policy)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.supervisor.Close()) }()
	a.dir = a.supervisor.Dir()
	if err := a.prepareContainers(ctx); err != nil {
		return err
	}

	sameBoot := boot != "" && boot == stored.Owner.Boot
	a.restore(stored, known, sameBoot)
	defer a.closeFiles()
	if a.OnStart != nil {
		if err := a.OnStart(); err != nil {
			return err
		}
	}
	return a.serve(ctx)
}

// restore takes up the work of the last agent, from its journal and from what the supervisor knows.
func (a *agent) restore(stored journal.Contents, known []supervisor.Status, sameBoot bool) {
	a.keepDevices(stored.State, known)
	for _, warning := range a.machine.Warnings {
		a.Log.Warn().Msg(warning)
	}
	a.warnOfUnseparated()
	a.setUpCleaner(stored.State)
	a.setUpFiles(stored.State, known)
	a.setUpShipper(stored.State)
	a.reconciler = reconcile.New(a.Host, stored.Instance, stored.State)
	a.adopt(stored.State, known, sameBoot)
	adopted := a.reconciler.Running() + a.reconciler.Replicas.Running()
	a.callers.heard.Store(adopted > 0)
	a.Log.Info().Str("host", a.Host.ID).Str("pool", a.Pool).Stringer("capacity", a.Host.Capacity).
		Str("data_dir", a.DataDir).Int("adopted", adopted).Msg("agent started")
}

// serve runs the loop and the goroutines beside it.
func (a *agent) serve(ctx context.Context) (err error) {
	// These goroutines outlast ctx, since a shutdown has reports and output to deliver.
	background, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	defer stopBackground()

	a.link, err = link.Open(link.Config{
		Conn:       a.Conn,
		Pool:       a.pool,
		Host:       a.Host.ID,
		Reconciler: a.reconciler,
		Log:        slog.New(zerolog.NewSlogHandler(a.Log)),
		Measure:    func() { a.measure(background) },
		Enforce:    a.setDeadline,
		Wake:       a.transfers.wake,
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
	goroutines.Go(func() { a.serveOutput(background, requests) })
	goroutines.Go(func() { a.cleaner.Run(background) })
	goroutines.Go(func() { a.shipOutput(background) })

	err = a.loop(ctx, a.link.Closed)
	journalOK := err == nil
	if journalOK && ctx.Err() == nil {
		err = a.link.Err()
	}
	return errors.Join(err, a.leave(background, journalOK))
}

// loop acts on the reconciler's decisions, waits for an order or for news from the supervisor,
// and repeats until done holds or ctx ends.
func (a *agent) loop(ctx context.Context, done func() bool) error {
	for {
		if err := a.act(ctx); err != nil || ctx.Err() != nil || done() {
			return err
		}
		a.noteHealth()
		a.shipper.SetJoined(a.link.Joined())
		a.link.Wait(ctx, a.supervisor.Ready(), a.supervisor.Done())
		select {
		case <-a.supervisor.Done():
			// Run returns the cause, when it closes the supervisor.
			return errors.New("tasks can no longer be run")
		default:
		}
		// Whatever arrived during the last sync shares the next one.
		a.observe(a.supervisor.Updates())
		a.transfers.collect()
		a.link.ReceiveWaiting()
	}
}

func (a *agent) measure(ctx context.Context) {
	if time.Since(a.measured) < measureEvery {
		return
	}
	a.measured = time.Now()
	a.measureDisk()
	a.machine.FollowSupervisor(a.supervisor.SupervisorPID())
	if use, ok := a.machine.Memory(ctx); ok {
		a.reconciler.Measure(&fleet.MemoryUse{Used: use.Used, Total: use.Total})
	} else {
		a.reconciler.Measure(nil)
	}
}

// act carries out the reconciler's effects. An attempt that cannot be started ends at once,
// which calls for another round.
func (a *agent) act(ctx context.Context) error {
	effects := a.link.Decide()
	if effects.Store != nil {
		a.shipper.Note(*effects.Store)
		if err := a.journal.Append(*effects.Store); err != nil {
			return err
		}
		a.updatePins(*effects.Store)
	}
	a.forgetFiles(effects.Release)
	endedAtOnce := !a.actOnReplicas(ctx, effects)
	for _, attempt := range effects.Start {
		if err := a.beginTask(ctx, attempt); err != nil {
			endedAtOnce = true
			a.observe([]supervisor.Status{{Key: attempt.Key, Outcome: supervisor.Exited, Reason: err.Error()}})
		}
	}
	if len(effects.Start)+len(effects.Actions) > 0 {
		a.started.Fire()
	}
	for _, key := range effects.Stop {
		a.transfers.stop(key)
		a.supervisor.Stop(key)
	}
	for _, key := range effects.Release {
		a.supervisor.Forget(key)
	}
	for _, r := range effects.Reports {
		if r.Outcome == protocol.Declined {
			a.Log.Warn().Str("key", r.Key).Str("reason", r.Reason).Msg("declined an attempt")
		}
	}
	a.link.Send(effects)
	if endedAtOnce {
		return a.act(ctx)
	}
	return nil
}

// leave is the shutdown. After a failure the journal is in doubt, so it neither
// stores nor reports: the next agent learns the results from the supervisor, and the
// supervisor kills any leader at its fencing deadline.
func (a *agent) leave(ctx context.Context, journalOK bool) (err error) {
	a.link.Leave()
	if journalOK {
		err = a.link.HandOver(a.loop)
	}
	if a.StopTasks {
		a.reconciler.Replicas.Halt()
	}
	if journalOK && err == nil {
		err = a.link.Resign(a.KillGrace, a.loop)
	}
	if a.StopTasks {
		a.stopTasks()
	}
	a.observe(a.supervisor.Updates())
	if a.StopTasks {
		a.finishTransfers()
	}
	if journalOK && err == nil {
		a.reconciler.Flush()
		err = a.act(ctx)
	}

	a.endSpans()
	a.link.Flush()
	if tasks, replicas := a.reconciler.Running(), a.reconciler.Replicas.Running(); tasks+replicas > 0 {
		a.Log.Warn().Int("tasks", tasks).Int("replicas", replicas).
			Int("supervisor_pid", a.supervisor.SupervisorPID()).Str("data_dir", a.DataDir).
			Msg("agent stopped, but its tasks keep running; " +
				"start it again on the same data directory within their lost_after, or they count as lost")
	} else {
		a.Log.Info().Msg("agent stopped")
	}
	return err
}

func (a *agent) stopTasks() {
	a.supervisor.StopAll()
	for a.supervisor.Live() > 0 {
		select {
		case <-a.supervisor.Ready():
		case <-a.supervisor.Done():
			return
		}
	}
}
