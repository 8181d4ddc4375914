// Package bench measures Billet on a pool of its own, and verifies each result.
// Servers and workers run in child processes, apart from what makes the load.
package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/bus/embedded"
	"github.com/billet-sched/billet/pkg/client"
)

// Options tunes a run. Zero values are defaults.
type Options struct {
	// Batch is how many tasks go in one submission.
	Batch int
	// Starts makes the agents of a placement run report each start.
	Starts bool
	// Dir is where the server's temporary store goes, and so which disk is synced.
	Dir string
	// Replicas is how many servers hold each stream. Unless Remote, so many are started.
	Replicas int
	// Access, if it names a server or a context, is used in place of servers of the run's own.
	Access bus.Access
	// Profiles is a directory for each process's profiles.
	Profiles string
	Log      zerolog.Logger
	// LogLevel is the children's, which log to standard error.
	LogLevel string
	// Progress is told how the run is going.
	Progress func(format string, args ...any)

	// trustedUsers turns a real agent's sandboxes off.
	trustedUsers bool
	// taskUser is who a root agent runs tasks as, if not root.
	taskUser string
}

// Remote reports whether the run uses the user's servers. The environment alone never
// asks for that, since a benchmark loads them heavily.
func (o Options) Remote() bool { return o.Access.Server != "" || o.Access.Context != "" }

// harness is a pool whose schedulers run as `scheduler --embedded` does, or as
// `scheduler --server` does. Everything in it talks to the servers over TCP.
type harness struct {
	ctx    context.Context
	fail   context.CancelCauseFunc
	opts   Options
	tuning tuning
	pool   bus.Pool
	// dir is removed at the end.
	dir     string
	access  bus.Access
	login   bus.Login
	client  *client.Client
	running sync.WaitGroup
	// cleanups runs in reverse before the children stop.
	cleanups []func()
	// lastProgress is when progress was last shown, in Unix nanoseconds.
	lastProgress atomic.Int64

	mu        sync.Mutex
	processes []*process
}

// newHarness returns once the pool has a writing worker.
func newHarness(ctx context.Context, opts Options, tune tuning) (_ *harness, err error) {
	r := &harness{opts: opts, tuning: tune, pool: api.DefaultPool}
	r.ctx, r.fail = context.WithCancelCause(ctx)
	defer func() {
		if err != nil {
			err = r.rootCause(err)
			r.close()
		}
	}()
	r.dir, err = os.MkdirTemp(opts.Dir, "billet-bench-")
	if err != nil {
		return nil, err
	}
	if opts.Profiles != "" {
		if err := os.MkdirAll(opts.Profiles, 0o750); err != nil {
			return nil, err
		}
	}
	if opts.Remote() {
		err = r.useRemoteServers()
	} else {
		err = r.startServers(max(1, opts.Replicas))
	}
	if err != nil {
		return nil, err
	}
	r.client, err = client.Connect(r.ctx, client.Config{Access: r.access, Pool: string(r.pool), Name: clientName})
	if err != nil {
		return nil, err
	}
	r.cleanups = append(r.cleanups, r.client.Close)
	for _, n := range r.children() {
		if _, err := n.await(following); err != nil {
			return nil, err
		}
	}
	// On a busy machine the worker may take longer to start than a client waits.
	for began := time.Now(); ; {
		err = r.client.Ping(r.ctx)
		if !errors.Is(err, client.ErrNoWorker) || time.Since(began) > idleTimeout {
			return r, err
		}
	}
}

func (r *harness) startServers(count int) (err error) {
	r.progressf("starting %d of NATS and a worker", count)
	routes, err := freeAddresses(count)
	if err != nil {
		return err
	}
	for i, route := range routes {
		b := childConfig{DataDir: filepath.Join(r.dir, "nats-"+strconv.Itoa(i))}
		if count > 1 {
			b.Cluster = embedded.Cluster{Name: "n" + strconv.Itoa(i), Listen: route, Routes: routes}
		}
		if _, err := r.start("scheduler", b); err != nil {
			return err
		}
	}
	var urls []string
	for _, n := range r.children() {
		if err := n.wait(n.url, "listening"); err != nil {
			return err
		}
		urls = append(urls, n.address)
	}
	r.access = bus.Access{Server: strings.Join(urls, ","), Alone: true}
	r.login, err = r.access.Resolve()
	if err == nil && r.tuning.SeparateWorkers {
		_, err = r.startWorker()
	}
	return err
}

// freeAddresses finds ports for members, which must know each other's before they start.
func freeAddresses(count int) (addresses []string, err error) {
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}

func (r *harness) useRemoteServers() (err error) {
	r.access = r.opts.Access
	r.login, err = r.access.Resolve()
	if err != nil {
		return err
	}
	if len(r.login.Grant.Pools) > 0 {
		return errors.New("credentials from billet setup are for one role and given pools, and a benchmark is the worker, " +
			"the hosts and the client of a new pool: use a login that may do all that")
	}
	// Check the connection here, because a worker would wait for ever for a missing server.
	nc, err := r.login.Connect(bus.AsClient(clientName))
	if err != nil {
		return err
	}
	nc.Close()
	r.pool = bus.Pool("bench-" + strings.ToLower(rand.Text()[:10]))
	r.progressf("starting a worker for the scratch pool %s on %s", r.pool, transport.Redacted(r.login.Server))
	_, err = r.startWorker()
	return err
}

// removePool deletes the scratch pool's streams and buckets, all of which have its name in theirs.
func (r *harness) removePool() error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.ctx), stopTimeout)
	defer cancel()
	nc, err := r.login.Connect(bus.AsClient(clientName))
	if err != nil {
		return err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	var own []string
	names := js.StreamNames(ctx)
	for name := range names.Name() {
		if strings.Contains(name, r.pool.StreamName("")) {
			own = append(own, name)
		}
	}
	for _, name := range own {
		err = errors.Join(err, js.DeleteStream(ctx, name))
	}
	return errors.Join(err, names.Err())
}

func (r *harness) connect(id bus.Identity) (*nats.Conn, error) {
	nc, err := r.login.Connect(id)
	if err == nil {
		r.cleanups = append(r.cleanups, nc.Close)
	}
	return nc, err
}

// submitUntilStored submits a document until the inbox has it, whether or not a worker answers.
// On a busy machine an answer may take longer than a client waits.
func (r *harness) submitUntilStored(doc api.Document) error {
	for {
		switch _, err := r.client.Submit(r.ctx, doc); {
		case errors.Is(err, client.ErrStored):
			return nil
		case !errors.Is(err, client.ErrNoWorker):
			return err
		}
	}
}

// Cost is what a timed part of a run used. Its peaks are those since each process began.
type Cost struct {
	// Scheduler sums the child processes: servers and workers, or with Remote the workers alone.
	Scheduler Usage `json:"scheduler"`
	// Load is this process: clients, subscriber and simulated agents.
	Load Usage `json:"load"`
}

// measure begins a timed part, and the processor profiles afresh. Call the result at its end.
func (r *harness) measure() func() Cost {
	if r.opts.Profiles != "" {
		r.failIf(r.profileLoad())
	}
	theirs, err := r.ask(askProfile)
	r.failIf(err)
	own := ownUsage()
	return func() Cost {
		load := ownUsage().since(own)
		now, err := r.ask(askUsage)
		r.failIf(err)
		if r.opts.Profiles != "" {
			pprof.StopCPUProfile()
		}
		return Cost{Scheduler: now.since(theirs), Load: load}
	}
}

func (r *harness) profileLoad() error {
	pprof.StopCPUProfile()
	file, err := os.Create(filepath.Join(r.opts.Profiles, "load.cpu.pprof"))
	if err != nil {
		return fmt.Errorf("write a profile: %w", err)
	}
	r.cleanups = append(r.cleanups, func() {
		pprof.StopCPUProfile()
		_ = file.Close() // Its writes were not buffered.
	})
	return pprof.StartCPUProfile(file)
}

func (r *harness) progressf(format string, args ...any) {
	r.lastProgress.Store(time.Now().UnixNano())
	if r.opts.Progress != nil {
		r.opts.Progress(format, args...)
	}
}

// throttledProgressf is progressf, unless there was a message in the last two seconds.
func (r *harness) throttledProgressf(format string, args ...any) {
	if time.Now().UnixNano()-r.lastProgress.Load() > int64(2*time.Second) {
		r.progressf(format, args...)
	}
}

func (r *harness) failIf(err error) {
	if err != nil {
		r.fail(err)
	}
}

// rootCause returns the error that ended the run, if there is one, since err is then only a consequence.
func (r *harness) rootCause(err error) error {
	if cause := context.Cause(r.ctx); cause != nil {
		return cause
	}
	return err
}

func (r *harness) close() {
	r.fail(nil)
	r.running.Wait()
	for _, cleanups := range slices.Backward(r.cleanups) {
		cleanups()
	}
	var stopping sync.WaitGroup
	for _, n := range r.children() {
		// A clean stop is only needed for profiles, and the last member of a cluster is slow to stop.
		if r.opts.Profiles == "" {
			n.kill()
		}
		stopping.Go(n.stop)
	}
	stopping.Wait()
	if r.pool != api.DefaultPool {
		if err := r.removePool(); err != nil {
			r.progressf("cannot remove the streams of the scratch pool %s: %v", r.pool, err)
		}
	}
	_ = os.RemoveAll(r.dir) // It is temporary.
}
