package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/internal/scheduler/gcpace"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/internal/telemetry"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/bus/embedded"
)

// childName is the argv[0] that makes a process one of a harness's schedulers.
const childName = "billet-bench-scheduler"

// mainCalled lets a harness refuse to start a binary that would not act as a scheduler.
var mainCalled bool

// tuning is what a workload changes of a worker's defaults.
type tuning struct {
	MaxTasks, KeepTasks int
	HostTimeout         time.Duration
	EventsBytes         int64
	// SeparateWorkers keeps workers out of the servers' processes, so that they can be killed alone.
	SeparateWorkers bool
}

// childConfig is the first value on a child's standard input. Requests follow, and the
// child stops when the input ends, as it does if the parent dies.
type childConfig struct {
	tuning
	Pool     string
	Replicas int
	LogLevel string
	// With a DataDir the child runs a server, and otherwise it connects by Access.
	DataDir string
	Cluster embedded.Cluster
	Access  bus.Access
	// Profile is the start of the profiles' paths, or empty.
	Profile string
}

type request string

const (
	askUsage request = "usage"
	// askHeap is askUsage after a collection.
	askHeap request = "heap"
	// askProfile starts the processor profile afresh.
	askProfile request = "profile"
	// askLast is askHeap before a kill, and saves the profiles.
	askLast request = "last"
)

// childMessage is a value on a child's standard output. One field is set.
type childMessage struct {
	URL   string `json:",omitempty"`
	Role  role   `json:",omitempty"`
	Usage *Usage `json:",omitempty"`
	Error string `json:",omitempty"`
}

// role is what a worker logs once it has read the pool, and once it holds the lease.
type role string

const (
	following role = "following"
	writing   role = "writing"
)

// Main returns at once, unless a benchmark started this process as a scheduler: then
// it serves and exits. Call it early in main, and in TestMain.
func Main() {
	mainCalled = true
	if os.Args[0] != childName {
		return
	}
	// A parent that has died must not keep the child from removing its store.
	signal.Ignore(syscall.SIGPIPE)
	gcpace.Start()
	c := &child{in: json.NewDecoder(os.Stdin), out: json.NewEncoder(os.Stdout)}
	if err := c.run(); err != nil {
		c.send(childMessage{Error: err.Error()})
		os.Exit(1)
	}
	os.Exit(0)
}

type child struct {
	childConfig
	in *json.Decoder

	mu  sync.Mutex
	out *json.Encoder
	cpu *os.File
}

func (c *child) send(n childMessage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.out.Encode(n) // If the parent has died, the input ends and the child stops.
}

// run does what the scheduler command does.
func (c *child) run() error {
	if err := c.in.Decode(&c.childConfig); err != nil {
		return err
	}
	log, err := telemetry.NewLogger(os.Stderr, c.LogLevel)
	err = errors.Join(err, c.startProfile())
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	go func() { stop(errors.Join(c.answer(), c.endProfiles())) }()
	tracer, flush, err := telemetry.NewTracer(ctx, "billet-scheduler", log)
	if err != nil {
		return err
	}
	defer flush()
	meter, _, err := telemetry.NewMeter()
	if err != nil {
		return err
	}
	pools := scheduler.Pools{Names: []string{c.Pool}, Embedded: c.DataDir != "", Config: scheduler.Config{
		ID: scheduler.NewID(), Log: c.watch(log), Tracer: tracer, Meter: meter, Replicas: c.Replicas,
		MaxTasks: c.MaxTasks, KeepTasks: c.KeepTasks, HostTimeout: c.HostTimeout,
		Storage: scheduler.Storage{Limits: streams.Limits{EventsBytes: c.EventsBytes}},
	}}
	var login bus.Login
	if pools.Embedded {
		defer os.RemoveAll(c.DataDir) //nolint:errcheck // The parent tries as well.
		server, failure := embedded.Start(embedded.Config{
			Listen:  "127.0.0.1:0",
			DataDir: c.DataDir,
			Cluster: c.Cluster,
			Log:     log.Hook(quietRoutes),
		})
		if failure != nil {
			return failure
		}
		defer server.Stop()
		pools.Storage.DiskFull = server.DiskFull
		c.send(childMessage{URL: server.URL()})
		if c.SeparateWorkers {
			c.send(childMessage{Role: following})
			<-ctx.Done()
			return nil
		}
		login, err = server.Login()
	} else {
		login, err = c.Access.Resolve()
	}
	if err != nil {
		return err
	}
	pools.Conn, err = login.Connect(bus.AsWorker(pools.ID))
	if err != nil {
		return err
	}
	defer pools.Conn.Close()
	if err := scheduler.RunPools(ctx, pools); err != nil {
		return cmp.Or(bus.Explain(pools.Conn.LastError()), err)
	}
	if err := context.Cause(ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// quietRoutes drops what members that start together say of those that are not up yet.
var quietRoutes = zerolog.HookFunc(func(e *zerolog.Event, _ zerolog.Level, message string) {
	if strings.Contains(message, "Error trying to connect to route") {
		e.Discard()
	}
})

// watch tells the parent of the worker's role, at whatever level the log is.
func (c *child) watch(log zerolog.Logger) zerolog.Logger {
	least := log.GetLevel()
	return log.Level(min(least, zerolog.InfoLevel)).Hook(zerolog.HookFunc(func(e *zerolog.Event, level zerolog.Level, message string) {
		if r := role(message); r == following || r == writing {
			c.send(childMessage{Role: r})
		}
		if level < least {
			e.Discard()
		}
	}))
}

func (c *child) answer() error {
	for r := request(""); c.in.Decode(&r) == nil; {
		var memory runtime.MemStats
		switch r {
		case askUsage:
		case askLast:
			if err := c.endProfiles(); err != nil {
				return err
			}
			fallthrough
		case askHeap:
			runtime.GC()
			runtime.ReadMemStats(&memory)
		case askProfile:
			if err := c.startProfile(); err != nil {
				return err
			}
		}
		usage := ownUsage()
		usage.Heap = int64(memory.HeapAlloc)
		c.send(childMessage{Usage: &usage})
	}
	return nil
}

func (c *child) startProfile() (err error) {
	if c.Profile == "" {
		return nil
	}
	if c.cpu != nil {
		pprof.StopCPUProfile()
		_ = c.cpu.Close() // It is replaced.
	}
	c.cpu, err = os.Create(c.Profile + ".cpu.pprof")
	if err != nil {
		return fmt.Errorf("write a profile: %w", err)
	}
	return pprof.StartCPUProfile(c.cpu)
}

// endProfiles runs before the worker stops, so that the heap still holds the pool.
func (c *child) endProfiles() error {
	if c.cpu == nil {
		return nil
	}
	pprof.StopCPUProfile()
	heap, err := os.Create(c.Profile + ".heap.pprof")
	if err != nil {
		return fmt.Errorf("write a profile: %w", err)
	}
	runtime.GC()
	return errors.Join(c.cpu.Close(), pprof.WriteHeapProfile(heap), heap.Close())
}
