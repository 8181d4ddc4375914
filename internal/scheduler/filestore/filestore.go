// Package filestore serves a pool's file store: the operations of protocol/files.go, for clients and hosts.
//
// Only the pool's writer serves it, outside its loop and on a connection of its own. A request is
// received (receive.go), its sender's rights are looked up (rights.go), and its operation is carried
// out (operations.go) on an index in memory (index.go) of the objects in the files stream (names.go).
// A sweep finds the objects that nothing needs (sweep.go), and removes them behind a fence (fence.go).
// When a sender lacks room (shortage.go), it also removes some that would only have saved time (spare.go).
// The writer's loop has the store check and keep the trees that submissions and reports name (hold.go).
package filestore

import (
	"cmp"
	"context"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// Lease is how long an upload is kept for its sender to finish it and submit it, unless it is abandoned and room is short.
	Lease = time.Hour
	// storeTimeout is for work on the stream, and allows for an election among the NATS servers.
	storeTimeout = 15 * time.Second
	retryPause   = time.Second
)

// State is what the store reads of core.State, which describes the methods.
type State interface {
	Cursor() protocol.Cursor
	Resyncing() bool
	MayTouch(client, owner string) bool
	MayStoreOutputs(host, key string) (owner string, ok bool)
	MayReadTree(host string, scope protocol.FileScope, manifest protocol.Digest) (owner string, ok bool)
	TakesOutputsOf(host, key, task string) bool
	Outputs(task, context string, attempt int, after uint64) (iter.Seq2[uint64, protocol.TaskOutputs], bool)
	TreesInUse() iter.Seq[protocol.Tree]
	EndedInputs() iter.Seq2[protocol.Tree, time.Time]
}

// Writer is the pool's writer, in whose name the store acts.
type Writer interface {
	// Read calls read in the writer's loop, with the committed state, unless it returns an error.
	Read(ctx context.Context, read func(State)) error
	// InboxEnd returns the position of the newest messages in the inbox.
	InboxEnd(ctx context.Context) (protocol.Cursor, error)
	// Confirm returns nil only if no successor had taken over when it was called.
	Confirm(ctx context.Context) error
}

// Config describes a store. Only the last three fields are optional.
type Config struct {
	// Conn is the worker's connection. The store makes another like it.
	Conn    *nats.Conn
	Pool    bus.Pool
	Streams *streams.Store
	Writer  Writer
	Log     zerolog.Logger
	Limits  streams.FileLimits
	Now     func() time.Time
	// Beside is other bulk work, which shares the store's connection until its context ends.
	Beside func(context.Context, *nats.Conn, *streams.Store)
}

// Store is a pool's file store, for as long as this worker is the writer.
type Store struct {
	Config
	index  *index
	trees  *treeCache
	rights rights
	turns  *fairQueue

	// conn is the store's own connection. It and the Streams on it are set before any request is received.
	conn *nats.Conn
	// stream is nil while the pool has no files stream.
	stream atomic.Pointer[streams.FileStream]
	fence  fence
	// loaded is closed once the index has what earlier writers stored.
	loaded chan struct{}
	lookup lookup

	sweeps sweeps
}

// New returns a store that serves nothing until Run is called.
func New(cfg Config) *Store {
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	return &Store{
		Config: cfg,
		index:  newIndex(cfg.Now),
		trees:  newTreeCache(),
		turns:  newFairQueue(),
		fence:  fence{lock: make(chan struct{}, 1)},
		loaded: make(chan struct{}),
		lookup: lookup{streams: cfg.Streams, timeout: lookupTimeout},
		sweeps: sweeps{wanted: make(chan struct{}, 1), short: map[sender]shortage{}, remove: cutoffs{}},
	}
}

// Run serves the store until ctx ends. It waits out whatever goes wrong, so that files never stop the scheduling.
func (s *Store) Run(ctx context.Context) error {
	if !s.untilDone(ctx, s.connect) {
		return ctx.Err()
	}
	var running sync.WaitGroup
	defer s.conn.Close()
	defer running.Wait()
	for _, ofHosts := range []bool{false, true} {
		running.Go(func() { s.serve(ctx, ofHosts) })
	}
	if s.Beside != nil {
		running.Go(func() { s.Beside(ctx, s.conn, s.Streams) })
	}
	if s.untilDone(ctx, s.load) {
		close(s.loaded)
		s.keepSweeping(ctx)
	}
	return ctx.Err()
}

// untilDone repeats work until it succeeds, and reports false if ctx ended first.
func (s *Store) untilDone(ctx context.Context, work func(context.Context) error) bool {
	lastWarning := ""
	for {
		err := work(ctx)
		if err == nil {
			return true
		}
		if !wakeup.Sleep(ctx, retryPause) {
			return false
		}
		if err.Error() != lastWarning {
			lastWarning = err.Error()
			s.Log.Warn().Err(err).Msg("not serving files; trying again")
		}
	}
}

// connect makes the store's connection, so that no commit queues behind a chunk. It goes to the
// worker's own server if it can, since the worker leaves a server that is cut off from the others.
func (s *Store) connect(context.Context) error {
	options := transport.SecondOptions(s.Conn, "files")
	options.Url = cmp.Or(s.Conn.ConnectedUrl(), options.Url)
	options.NoRandomize = true
	options.IgnoreAuthErrorAbort = true
	sampled := s.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	options.AsyncErrorCB = func(_ *nats.Conn, _ *nats.Subscription, err error) {
		sampled.Warn().Err(err).Msg("the file store's connection has a fault")
	}
	conn, err := options.Connect()
	if err != nil {
		return err
	}
	s.conn = conn
	s.Streams, err = s.Streams.On(conn)
	return err
}

// Usage is how full the store is.
type Usage struct{ Bytes, Limit, Objects int64 }

// Usage returns zeros while the pool has no files stream.
func (s *Store) Usage() Usage { return s.index.usage() }
