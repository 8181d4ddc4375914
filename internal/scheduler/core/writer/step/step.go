// Package step is what the writer's rules share: the replicated state to read, and the commit,
// orders and activity records that one step gathers.
package step

import (
	"fmt"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/activity"
)

// MaxChanges is how many changes or events a step may have before work that can wait is left to the next.
const MaxChanges = 2048

// Step is the step in hand. Decide is its rules' only way to change the state.
type Step struct {
	*state.View
	Config  *Config
	Index   *placement.Index
	Records Recorder

	state *state.State
	codec change.Codec
	// dirty means that there is something to commit, even without changes.
	dirty      bool
	firstEvent uint64
	changes    []change.Record
	waiting    []*task.Task
	outbox

	agents   map[*host.Host]*Agent
	lastPass []*activity.Record
}

// New returns a step that is used again after each Begin.
func New(s *state.State, cfg *Config) *Step {
	return &Step{View: &s.View, Config: cfg, Index: s.Hosts.Index(), state: s, agents: map[*host.Host]*Agent{}}
}

// Begin starts a step.
func (s *Step) Begin(now time.Time) {
	s.state.SetTime(now)
	s.firstEvent = s.NextEvent()
}

// Decide records a change and applies it.
func (s *Step) Decide(c change.Change) {
	s.dirty = true
	// What lies beyond the length is still zero, so a record of some 500 bytes need not be cleared again.
	s.changes = slices.Grow(s.changes, 1)[:len(s.changes)+1]
	stored := &s.changes[len(s.changes)-1]
	s.codec.Encode(c, stored)
	if err := s.state.Apply(c, stored); err != nil {
		panic(fmt.Errorf("the core decided a change that it cannot apply: %w", err))
	}
}

// Expect makes room for so many more changes.
func (s *Step) Expect(changes int) { s.changes = slices.Grow(s.changes, changes) }

// Changes counts those of the step so far.
func (s *Step) Changes() int { return len(s.changes) }

// Full reports whether work that can wait should be left to the next step.
func (s *Step) Full() bool {
	return len(s.changes) >= MaxChanges || s.NextEvent()-s.firstEvent >= MaxChanges
}

// Consume notes that the inbox is decided up to a cursor.
func (s *Step) Consume(cursor protocol.Cursor) {
	s.dirty = true
	s.state.SetCursor(cursor)
}

// NewIncarnation begins an incarnation after the present one and the given one.
func (s *Step) NewIncarnation(after uint64) {
	s.dirty = true
	s.state.NewIncarnation(after)
}

// NoteWaiting marks a task that has begun to wait, and needs a `queued` event if it still waits when the step ends.
func (s *Step) NoteWaiting(t *task.Task) { s.waiting = append(s.waiting, t) }

// Waiting returns those tasks. It may list one twice.
func (s *Step) Waiting() []*task.Task { return s.waiting }

// Commit ends the step's decisions. It returns nil if there is nothing to store.
func (s *Step) Commit() *change.Commit {
	s.waiting = nil
	if !s.dirty {
		return nil
	}
	s.state.EndCommit()
	commit := &change.Commit{
		Incarnation: s.Token().Incarnation, Number: s.Token().Ledger, Time: s.Now(), Cursor: s.Cursor(),
		FirstEvent: s.firstEvent, Encoding: s.Encoding(), Changes: s.changes,
	}
	s.dirty = false
	s.changes = nil
	return commit
}

// TakeRecords returns the step's activity records. Call it after Commit.
func (s *Step) TakeRecords() []*activity.Record {
	for _, run := range s.Records.runs {
		if _, decided := run.First(); decided {
			s.lastPass = s.Records.runs
			break
		}
	}
	records := s.Records.Close(s.Now(), s.Token().Ledger)
	s.Records = Recorder{}
	return records
}

// LastPass returns the tallies of the last pass that placed or reserved.
func (s *Step) LastPass() []*activity.Record { return s.lastPass }
