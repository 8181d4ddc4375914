package scheduler

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/metric"
	nometric "go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/api"
)

// Defaults for Config.
const (
	DefaultHostTimeout  = 15 * time.Second
	DefaultReserveAfter = time.Minute
	DefaultKeepFor      = 24 * time.Hour
	DefaultKeepTasks    = 100_000
	DefaultBrakeFor     = 5 * time.Minute
	DefaultMaxTasks     = core.DefaultMaxTasks
)

// minHostTimeout keeps heartbeats, which come five times as often, affordable.
const minHostTimeout, maxHostTimeout = time.Second, 24 * time.Hour

// Config describes a worker. Zero values are defaults.
type Config struct {
	// Conn is required. Make it with bus.Connect, as bus.AsWorker(ID).
	Conn *nats.Conn
	Pool string
	// ID must differ from every other worker's. NewID makes one.
	ID     string
	Log    zerolog.Logger
	Tracer trace.Tracer
	Meter  metric.Meter
	// Health, if set, is kept up to date.
	Health *Health
	// HostTimeout is how long a host may be silent before it is lost.
	HostTimeout time.Duration
	// ReserveAfter is how long a task waits before it reserves a host.
	ReserveAfter time.Duration
	// KeepFor and KeepTasks bound how long, and how many, ended tasks are kept.
	KeepFor   time.Duration
	KeepTasks int
	// BrakeFor is how long work is kept on hosts that vanished together.
	BrakeFor time.Duration
	// MaxTasks bounds the tasks that have not ended.
	MaxTasks int
	// Replicas is how many servers hold each stream. See streams.Options.
	Replicas int
	// Storage bounds what the pool stores.
	Storage Storage
	// Administrators count beside those in the pool's settings.
	Administrators []string
	// Encoding, if set, becomes the pool's encoding of events and activity when
	// this worker starts to write. A pool keeps it until another is set.
	Encoding api.Encoding

	// load is shared by the pools of one worker.
	load *load
	// embedded says that the server runs in this process.
	embedded bool
	// status and meters are one pool's.
	status *poolStatus
	meters *meters
}

// NewID returns a name for a worker that says where it runs.
func NewID() string {
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	if api.CheckHostID(host) != nil {
		host = "worker"
	}
	return host + "-" + strings.ToLower(rand.Text()[:8])
}

func (c Config) withDefaults() Config {
	c.Pool = cmp.Or(c.Pool, api.DefaultPool)
	c.ID = cmp.Or(c.ID, NewID())
	c.HostTimeout = cmp.Or(c.HostTimeout, DefaultHostTimeout)
	c.ReserveAfter = cmp.Or(c.ReserveAfter, DefaultReserveAfter)
	c.KeepFor = cmp.Or(c.KeepFor, DefaultKeepFor)
	c.KeepTasks = cmp.Or(c.KeepTasks, DefaultKeepTasks)
	c.BrakeFor = cmp.Or(c.BrakeFor, DefaultBrakeFor)
	c.load = cmp.Or(c.load, new(load))
	c.Storage = c.Storage.withDefaults()
	c.Health = cmp.Or(c.Health, new(Health))
	if c.Meter == nil {
		c.Meter = nometric.Meter{}
	}
	if c.Tracer == nil {
		c.Tracer = noop.NewTracerProvider().Tracer("")
	}
	return c
}

// Validate reports every fault in the settings.
func (c Config) Validate() error {
	c = c.withDefaults()
	faults := []error{api.CheckPool(c.Pool), c.Storage.validate()}
	if c.HostTimeout < minHostTimeout || c.HostTimeout > maxHostTimeout {
		faults = append(faults, fmt.Errorf("host timeout %s: use 1s to 24h", c.HostTimeout))
	}
	if c.ReserveAfter < 0 {
		faults = append(faults, fmt.Errorf("reserve after %s: use a positive time", c.ReserveAfter))
	}
	if c.KeepFor < 0 || c.KeepTasks < 0 {
		faults = append(faults, errors.New("the time and the number for keeping ended tasks must be positive"))
	}
	if c.BrakeFor < 0 {
		faults = append(faults, fmt.Errorf("brake for %s: use a positive time", c.BrakeFor))
	}
	if c.MaxTasks < 0 {
		faults = append(faults, fmt.Errorf("max tasks %d: use a positive number", c.MaxTasks))
	}
	if c.Replicas < 0 || c.Replicas > streams.MaxReplicas {
		faults = append(faults, fmt.Errorf("replicas %d: use 1 to %d", c.Replicas, streams.MaxReplicas))
	}
	if c.Encoding != "" && c.Encoding != api.JSON && c.Encoding != api.MessagePack {
		faults = append(faults, fmt.Errorf("encoding %q: use json or msgpack", c.Encoding))
	}
	return errors.Join(faults...)
}

func (c Config) coreConfig(ctx context.Context) core.Config {
	return core.Config{
		HostTimeout:    c.HostTimeout,
		ReserveAfter:   c.ReserveAfter,
		KeepFor:        c.KeepFor,
		KeepTasks:      c.KeepTasks,
		BrakeFor:       c.BrakeFor,
		MaxTasks:       c.MaxTasks,
		Administrators: c.Administrators,
		Secret:         rand.Text(),
		NewTrace:       func(cause string) string { return newTrace(ctx, c, cause) },
	}
}
