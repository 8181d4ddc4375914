// Package core is a pool's state machine: the life cycles of tasks, services and
// hosts, and the passes that place waiting work. It has no goroutines, clock or I/O.
//
// State changes only by applying a Change, through the same code on the writer,
// on followers and in replay. A follower calls Replay. The writer calls Begin,
// feeds inputs, and calls Finish; it must store the commit that it gets before it
// sends anything or answers a query, and drop the State if it cannot.
package core

import (
	"cmp"
	"container/list"
	"fmt"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Config holds what a writer's decisions depend on. Replay does not read it.
type Config struct {
	HostTimeout  time.Duration
	ReserveAfter time.Duration
	KeepFor      time.Duration
	KeepTasks    int
	// BrakeFor is how long work is kept on hosts that vanished together. Zero turns the brake off.
	BrakeFor time.Duration
	// MaxTasks bounds the tasks that have not ended. Zero is DefaultMaxTasks.
	MaxTasks int
	// Administrators count beside those in the pool's settings.
	Administrators []string
	// Secret must be random. It becomes that of a new pool.
	Secret string
	// NewTrace, if set, returns a traceparent for a rebalance that no request caused.
	NewTrace func(cause string) string
}

// State is one pool.
type State struct {
	cfg Config
	// now is the time of the step or commit in hand. On the writer it carries a
	// monotonic reading, which is what liveness is judged by.
	now time.Time
	// committed is the time of the last commit.
	committed time.Time

	stamp     protocol.Stamp
	cursor    protocol.Cursor
	nextEvent uint64
	encoding  api.Encoding
	settings  api.Settings

	tasks map[string]*task
	// arrivals lists single tasks, and the rests of arrays, by serial. It may still hold forgotten ones.
	arrivals   []*task
	serial     uint64
	ended      []*task
	dependents map[string][]*task
	arrays     map[string]*array
	contexts   map[string]*taskContext
	delays     delayHeap
	rejections rejections
	shelves    shelves

	// numbered counts, by what comes before the dot, the ids in arrivals that look like those of an array's members.
	numbered map[string]int
	// emptied lists the contexts that are kept without a task, oldest first.
	emptied   list.List
	accounts  map[string]account
	openTasks int

	// These hold the work that is done in slices: requests to cancel, arrays whose cancelled members lack their
	// events, and the arrays of gangs that have not been created. partialOrder may still list gangs that have.
	cancellations []*cancelling
	unannounced   []*array
	partial       map[*gang][]*array
	partialOrder  []*gang

	hosts map[string]*host
	index *placement.Index

	reservedHosts []*host
	// lastPass has the tallies of the last pass that placed or reserved. It is the writer's own.
	lastPass []*activity.Record
	// passCut is the writer's note that the last pass stopped with lines still ready.
	passCut bool

	waiting
	sharing
	preempting
	serving
	liveness
	lineage
	muster
	evidence
	explainer
	step step
}

// step gathers what the writer has decided since Begin.
type step struct {
	// begun tells a writer's step from a replay.
	begun bool
	// dirty means that there is something to commit, even without changes.
	dirty      bool
	firstEvent uint64
	changes    []Change
	// fresh lists tasks that became pending, and may need a `queued` event.
	fresh []*task
	// ends lists the ended tasks whose consequences are being worked off.
	ends []finished
	// mail lists the hosts that have an order coming.
	mail []*host
	// notices are the orders without a stamp.
	notices []protocol.Order
	records recorder
}

// Effects is what a step asks of the world. Nothing else may leave before the
// commit, if there is one, is stored.
type Effects struct {
	Commit  *Commit
	Orders  []protocol.Order
	Records []*activity.Record
}

// New returns the state of a pool without history.
func New(cfg Config) *State {
	index := placement.NewIndex()
	s := &State{
		cfg: cfg, nextEvent: 1, encoding: api.JSON,
		tasks: map[string]*task{}, dependents: map[string][]*task{}, hosts: map[string]*host{},
		index: index, waiting: newWaiting(), serving: newServing(), arrays: map[string]*array{}, contexts: map[string]*taskContext{},
		numbered: map[string]int{}, accounts: map[string]account{}, partial: map[*gang][]*array{},
	}
	s.watched = map[*host]struct{}{}
	s.replant()
	return s
}

// Cursor returns how far the inbox has been decided.
func (s *State) Cursor() protocol.Cursor { return s.cursor }

// Size counts the tasks and replicas that the pool keeps.
func (s *State) Size() int { return len(s.tasks) + len(s.replicas) }

// Pass returns the number of the last commit.
func (s *State) Pass() uint64 { return s.stamp.Ledger }

// Encoding returns the format of the public streams.
func (s *State) Encoding() api.Encoding { return s.encoding }

// Replay applies a commit from the ledger. After an error the State is unusable.
func (s *State) Replay(c *Commit) error {
	if c.Number != s.stamp.Ledger+1 {
		return fmt.Errorf("commit %d follows commit %d", c.Number, s.stamp.Ledger)
	}
	if c.Writer != 0 {
		s.succeed(c)
	}
	s.committed = c.Time
	s.now, s.stamp.Incarnation, s.cursor, s.nextEvent, s.encoding = c.Time, c.Incarnation, c.Cursor, c.FirstEvent, c.Encoding
	for i := range c.Changes {
		if err := s.apply(&c.Changes[i]); err != nil {
			return fmt.Errorf("commit %d, change %d: %w", c.Number, i, err)
		}
	}
	s.stamp.Ledger = c.Number
	return nil
}

// succeed takes note of a takeover.
func (s *State) succeed(c *Commit) {
	if s.secret = cmp.Or(s.secret, c.Secret); c.Number > 1 {
		s.writers = append(s.writers[max(0, len(s.writers)+1-maxWriters):], s.stamp)
	}
	s.stamp.Writer = c.Writer
	s.rejections.rewind(c.Cursor)
}

// Streams is where the other streams end, as a new writer finds them.
type Streams struct {
	Inbox     protocol.Cursor
	LastEvent uint64
	// Followed means that the worker has been applying commits as they were made.
	Followed bool
}

// Takeover returns the commit with which a worker starts to write. It changes
// nothing, so a worker that loses the race can go on following; the winner passes
// it to Replay. An empty encoding keeps the pool's.
func (s *State) Takeover(now time.Time, found Streams, encoding api.Encoding) *Commit {
	c := &Commit{
		Incarnation: s.stamp.Incarnation, Number: s.stamp.Ledger + 1, Time: now, FirstEvent: s.nextEvent, Encoding: s.encoding,
		// An inbox that was emptied numbers its messages afresh.
		Cursor: s.cursor.Earliest(found.Inbox),
	}
	// The time serves as a name that no lost history has used.
	if c.Writer = uint64(now.UnixNano()); c.Writer == s.stamp.Writer || c.Writer == 0 {
		c.Writer++
	}
	if s.secret == "" {
		c.Secret = s.cfg.Secret
	}
	if encoding != "" {
		c.Encoding = encoding
	}
	if c.Number == 1 || found.LastEvent >= s.nextEvent {
		c.Incarnation, c.FirstEvent = incarnationAfter(c.Incarnation, now), found.LastEvent+1
	}
	return c
}

// incarnationAfter draws on the time so that a ledger begun afresh is newer than
// any that agents remember.
func incarnationAfter(last uint64, now time.Time) uint64 {
	return max(last+1, uint64(max(0, now.UnixMilli())))
}

// Begin starts a step.
func (s *State) Begin(now time.Time) {
	s.now, s.step = now, step{begun: true, firstEvent: s.nextEvent}
}

// Finish places what it can and ends the step.
func (s *State) Finish() Effects {
	if s.mustering {
		s.endMuster()
	}
	if s.settle(); !s.mustering {
		s.advance()
		s.seekRoom()
		s.settle()
		s.place()
	}
	s.announceWaits()
	var effects Effects
	if s.step.dirty {
		s.stamp.Ledger, s.committed = s.stamp.Ledger+1, s.now
		effects.Commit = &Commit{
			Incarnation: s.stamp.Incarnation, Number: s.stamp.Ledger, Time: s.now, Cursor: s.cursor,
			FirstEvent: s.step.firstEvent, Encoding: s.encoding, Changes: s.step.changes,
		}
	}
	effects.Orders = s.takeOrders()
	effects.Records = s.step.records.close(s.now, s.stamp.Ledger)
	if runs := s.step.records.runs; slices.ContainsFunc(runs, func(r *activity.Record) bool { _, any := r.First(); return any }) {
		s.lastPass = runs
	}
	s.step = step{}
	return effects
}

// decide records a change and applies it.
func (s *State) decide(c Change) {
	s.step.dirty, s.step.changes = true, append(s.step.changes, c)
	if err := s.apply(&s.step.changes[len(s.step.changes)-1]); err != nil {
		panic(fmt.Errorf("the core decided a change that it cannot apply: %w", err))
	}
}
