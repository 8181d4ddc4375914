// Package logstore keeps the output of ended attempts in a stream, so that it outlives their hosts.
// It runs on the pool's writer, outside the loop.
//
// Hosts send batches of pages. The store gathers many hosts' batches, checks them against the
// ledger, and writes them as few messages (write.go). The subject of a message follows from the
// attempt's owner and key, so a reader looks through one or two subjects of bounded size (read.go).
// When the stream is full, whoever has most in it loses their oldest (evict.go).
package logstore

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// smallOutput is the most that an attempt may print and still share a subject with others.
	smallOutput = 32 << 10
	// Keys end in a count of the pool's events. Those that differ only in
	// the last sharedDigits share a subject, which so has at most a thousand attempts.
	sharedDigits = 3
	// minAge lets a follower that lags finish, however soon the pool forgets its task.
	minAge = 2 * time.Minute
	// streamTimeout allows for an election among the NATS servers.
	streamTimeout = 15 * time.Second
)

// Config sets up a Store.
type Config struct {
	Pool   bus.Pool
	Limits streams.Limits
	// KeepFor is how long the pool keeps ended tasks, without which their output cannot be asked for.
	KeepFor time.Duration
	Log     zerolog.Logger
	// InLoop has the writer's loop call read between two steps, and waits for that.
	InLoop func(ctx context.Context, read func(Ledger)) error
	// Confirm returns nil only if no other writer has taken over.
	Confirm func(context.Context) error
	// DiskFull returns an error while the server's disk is full.
	DiskFull func() error
}

// Ledger says where attempts ran. It is a *core.State.
type Ledger interface {
	Attempt(task string, number int) (core.Whereabouts, bool)
	Resyncing() bool
}

// Store is one writer's view of the stored output. Read is safe for concurrent use.
type Store struct {
	Config
	indexes indexCache
	// serving is closed once Serve has set conn and streams.
	serving chan struct{}
	conn    *nats.Conn
	streams *streams.Store

	mu sync.Mutex
	// stream is nil until it has been opened.
	stream *streams.LogStream

	// The rest belongs to Serve.
	received receivedPages
	usage    usage
}

// New returns a store that takes no output until Serve is called.
func New(cfg Config) *Store {
	return &Store{Config: cfg, serving: make(chan struct{}), usage: usage{totals: map[string]int64{}}}
}

// open returns nil if the stream is missing and is not to be created.
func (s *Store) open(ctx context.Context, create bool) (*streams.LogStream, error) {
	select {
	case <-s.serving:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stream != nil {
		return s.stream, nil
	}
	stream, err := s.streams.FindLogs(ctx)
	if stream == nil && err == nil && create {
		stream, err = s.streams.EnsureLogs(ctx, 0)
	}
	if stream == nil {
		return nil, err
	}
	if err := stream.Limit(ctx, max(s.KeepFor, minAge), s.Limits.LogsBytes); ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		s.Log.Warn().Err(err).Msg("the limits on stored output stay as they were")
	}
	s.stream = stream
	return stream, nil
}

// reset forgets the stream after a failed write, since it may have been deleted.
func (s *Store) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stream = nil
	s.usage = usage{totals: map[string]int64{}}
}

// A subject is an account and one more token. Each owner has two accounts, so that
// its large outputs do not push out its small ones.

func sharedSubject(owner, key string) string {
	return ownerToken(owner) + ".small." + key[:max(len(key)-sharedDigits, 0)] + "_"
}

func ownSubject(owner, key string) string { return ownerToken(owner) + ".large." + key }

func ownerToken(owner string) string { return naming.Token(cmp.Or(owner, "_")) }

// subjectOf returns where a page is stored.
func subjectOf(owner string, page protocol.LogPage) string {
	out := page.Output
	size := dataSize(out)
	if out.Done && size == end(out) && size <= smallOutput {
		return sharedSubject(owner, page.Key)
	}
	return ownSubject(owner, page.Key)
}

func dataSize(out protocol.Output) int64 { return int64(len(out.Stdout.Data) + len(out.Stderr.Data)) }

// end counts the bytes of both streams up to a page's end.
func end(out protocol.Output) int64 { return out.Stdout.Next + out.Stderr.Next }
