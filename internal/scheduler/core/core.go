// Package core is a pool's state machine. It has no goroutines, clock or I/O, and nor has anything beneath it.
//
// The state changes only by applying a change, through the same code on the writer, on followers
// and in replay. A follower calls Replay. A worker that takes over calls Resume, and then for each
// step calls Begin, feeds inputs, and calls Finish. It must store the commit that it gets before it
// sends anything or answers a query, and drop the State if it cannot.
//
// This package is only the order of a step's phases, and the dispatch of inputs and queries:
//
//   - change and snapshot are the stored formats;
//   - state, and the packages beneath it, are what is replicated;
//   - the packages beneath writer are the rules that decide changes, and what only the writer knows.
package core

import (
	"io"
	"time"

	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/snapshot"
	"github.com/billet-sched/billet/internal/scheduler/core/state"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/admit"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/liveness"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/replicas"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/api"
)

// These are the types of the packages beneath that the scheduler's loop deals in.
type (
	Config      = step.Config
	Commit      = change.Commit
	Snapshot    = snapshot.Snapshot
	Streams     = state.Streams
	Submission  = admit.Submission
	Job         = replicas.Job
	Whereabouts = task.Whereabouts
)

const (
	// ProbeInterval is how often the writer should probe the heartbeat bucket.
	ProbeInterval = step.ProbeInterval
	// BlindAfter is the gap between probes that means that heartbeats may have been lost.
	BlindAfter = liveness.BlindAfter
	// DefaultMaxTasks is the default of Config.MaxTasks.
	DefaultMaxTasks = admit.DefaultMaxTasks
)

// State is one worker's copy of a pool.
type State struct {
	cfg        Config
	replicated *state.State
	// writer is nil on a follower.
	writer *writer
}

// New returns the state of a pool without history.
func New(cfg Config) *State { return &State{cfg: cfg, replicated: state.New()} }

// Restore returns the state that a snapshot holds. Replay goes on with the next commit.
func Restore(cfg Config, from io.Reader) (*State, error) {
	replicated, err := state.Restore(from)
	if err != nil {
		return nil, err
	}
	return &State{cfg: cfg, replicated: replicated}, nil
}

// Snapshot copies the replicated state. Call it between steps.
func (s *State) Snapshot() *Snapshot { return s.replicated.Snapshot() }

// Replay applies a commit from the ledger. After an error the State is unusable.
func (s *State) Replay(c *Commit) error { return s.replicated.Replay(c) }

// Takeover returns the commit with which a worker starts to write. It changes
// nothing, so a worker that loses the race can go on following; the winner passes
// it to Replay, and then calls Resume. An empty encoding keeps the pool's.
func (s *State) Takeover(now time.Time, found Streams, encoding api.Encoding) *Commit {
	return s.replicated.Takeover(now, found, encoding, s.cfg.Secret)
}

// Resume makes the worker the writer. It resyncs with the hosts, and goes on with the work that it has inherited.
func (s *State) Resume(found Streams) {
	w := newWriter(s.replicated, &s.cfg)
	s.writer = w
	s.replicated.Observe(w)
	w.resync.Start(found)
	w.replicas.Resume()
	w.explainer.RecordAll()
}
