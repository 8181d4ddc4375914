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
}

// Remote reports whether the run uses the user's servers. The environment alone never
// asks for that, since a benchmark loads them heavily.
func (o Options) Remote() bool { return o.Access.Server != "" || o.Access.Context != "" }

// rig is a pool whose schedulers run as `scheduler --embedded` does, or as
// `scheduler --server` does. Everything in it talks to the servers over TCP.
type rig struct {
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
	// undo runs in reverse before the children stop.
	undo []func()
	// ticked is when progress was last shown, in Unix nanoseconds.
	ticked atomic.Int64

	mu    sync.Mutex
	nodes []*node
}

// newRig returns once the pool has a writing worker.
func newRig(ctx context.Context, opts Options, tune tuning) (_ *rig, err error) {
	r := &rig{opts: opts, tuning: tune, pool: api.DefaultPool}
	r.ctx, r.fail = context.WithCancelCause(ctx)
	defer func() {
		if err != nil {
			err = r.blame(err)
			r.close()
		}
	}()
	if r.dir, err = os.MkdirTemp(opts.Dir, "billet-bench-"); err != nil {
		return nil, err
	}
	if opts.Profiles != "" {
		if err := os.MkdirAll(opts.Profiles, 0o750); err != nil {
			return nil, err
		}
	}
	if opts.Remote() {
		err = r.borrowServers()
	} else {
		err = r.startServers(max(1, opts.Replicas))
	}
	if err != nil {
		return nil, err
	}
	if r.client, err = client.Connect(r.ctx, client.Config{Access: r.access, Pool: string(r.pool), Name: clientName}); err != nil {
		return nil, err
	}
	r.undo = append(r.undo, r.client.Close)
	for _, n := range r.children() {
		if _, err := n.await(following); err != nil {
			return nil, err
		}
	}
	// On a busy machine the worker may take longer to start than a client waits.
	for began := time.Now(); ; {
		if err = r.client.Ping(r.ctx); !errors.Is(err, client.ErrNoWorker) || time.Since(began) > quietLimit {
			return r, err
		}
	}
}

func (r *rig) startServers(count int) (err error) {
	r.sayf("starting %d of NATS and a worker", count)
	routes, err := freeAddresses(count)
	if err != nil {
		return err
	}
	for i, route := range routes {
		b := brief{DataDir: filepath.Join(r.dir, "nats-"+strconv.Itoa(i))}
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
	if r.login, err = r.access.Resolve(); err == nil && r.tuning.Apart {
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

func (r *rig) borrowServers() (err error) {
	r.access = r.opts.Access
	if r.login, err = r.access.Resolve(); err != nil {
		return err
	}
	if len(r.login.Grant.Pools) > 0 {
		return errors.New("credentials from billet setup are for one role and given pools, and a benchmark is the worker, " +
			"the hosts and the client of a new pool: use a login that may do all that")
	}
	// A worker would wait for a server to appear.
	nc, err := r.login.Connect(bus.AsClient(clientName))
	if err != nil {
		return err
	}
	nc.Close()
	r.pool = bus.Pool("bench-" + strings.ToLower(rand.Text()[:10]))
	r.sayf("starting a worker for the scratch pool %s on %s", r.pool, transport.Redacted(r.login.Server))
	_, err = r.startWorker()
	return err
}

// removePool deletes the scratch pool's streams and buckets, all of which have its name in theirs.
func (r *rig) removePool() error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.ctx), stopLimit)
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

func (r *rig) connect(id bus.Identity) (*nats.Conn, error) {
	nc, err := r.login.Connect(id)
	if err == nil {
		r.undo = append(r.undo, nc.Close)
	}
	return nc, err
}

// Cost is what a timed part of a run used. Its peaks are those since each process began.
type Cost struct {
	// Scheduler sums the child processes: servers and workers, or with Remote the workers alone.
	Scheduler Usage `json:"scheduler"`
	// Load is this process: clients, subscriber and simulated agents.
	Load Usage `json:"load"`
}

// measure begins a timed part, and the processor profiles afresh. Call the result at its end.
func (r *rig) measure() func() Cost {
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

func (r *rig) profileLoad() error {
	pprof.StopCPUProfile()
	file, err := os.Create(filepath.Join(r.opts.Profiles, "load.cpu.pprof"))
	if err != nil {
		return fmt.Errorf("write a profile: %w", err)
	}
	r.undo = append(r.undo, func() {
		pprof.StopCPUProfile()
		_ = file.Close() // Its writes were not buffered.
	})
	return pprof.StartCPUProfile(file)
}

func (r *rig) sayf(format string, args ...any) {
	if r.ticked.Store(time.Now().UnixNano()); r.opts.Progress != nil {
		r.opts.Progress(format, args...)
	}
}

// tickf is sayf, unless something was said in the last two seconds.
func (r *rig) tickf(format string, args ...any) {
	if time.Now().UnixNano()-r.ticked.Load() > int64(2*time.Second) {
		r.sayf(format, args...)
	}
}

func (r *rig) failIf(err error) {
	if err != nil {
		r.fail(err)
	}
}

// blame returns what ended the run in place of err, which can only have followed from it.
func (r *rig) blame(err error) error {
	if cause := context.Cause(r.ctx); cause != nil {
		return cause
	}
	return err
}

func (r *rig) close() {
	r.fail(nil)
	r.running.Wait()
	for _, undo := range slices.Backward(r.undo) {
		undo()
	}
	var stopping sync.WaitGroup
	for _, n := range r.children() {
		// Nothing but profiles is wanted of a child any more, and a lone member is slow to stop.
		if r.opts.Profiles == "" {
			n.kill()
		}
		stopping.Go(n.stop)
	}
	stopping.Wait()
	if r.pool != api.DefaultPool {
		if err := r.removePool(); err != nil {
			r.sayf("cannot remove the streams of the scratch pool %s: %v", r.pool, err)
		}
	}
	_ = os.RemoveAll(r.dir) // It is temporary.
}
