// Package state is a pool's replicated state: all that the writer, its followers, a replay and
// a snapshot agree on. It changes only by applying a change.
//
// Each package beneath it owns one part. Such a package has a Store, which only this package
// holds, and inside that a Table, which anyone may read. None of them imports the writer, which
// learns of changes as an Observer, so nothing that only the writer knows can affect a replay.
package state

import (
	"fmt"
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/snapshot"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/queue"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/api"
)

// State is one pool.
type State struct {
	View
	hosts    *host.Store
	queues   *queue.Store
	tasks    *task.Store
	services *service.Store
}

// View is the state for reading.
type View struct {
	Hosts    *host.Table
	Queues   *queue.Tree
	Tasks    *task.Table
	Services *service.Table

	at change.Position
	// committed is the time of the last commit.
	committed  time.Time
	cursor     protocol.Cursor
	encoding   api.Encoding
	settings   api.Settings
	rejections rejections
	history
}

// New returns the state of a pool without history.
func New() *State {
	s := &State{View: View{at: change.Position{NextEvent: 1}, encoding: api.JSON}}
	s.hosts = host.NewStore(&s.at, hostDependents{s})
	s.queues = queue.NewStore(nil)
	s.tasks = task.NewStore(&s.at, s.hosts, s.queues)
	s.services = service.NewStore(&s.at, s.hosts, s.tasks)
	s.Hosts = &s.hosts.Table
	s.Queues = &s.queues.Tree
	s.Tasks = &s.tasks.Table
	s.Services = &s.services.Table
	return s
}

// hostDependents passes a change to a host on to the other stores.
type hostDependents struct{ *State }

func (s hostDependents) Unreserve(h *host.Host)             { s.tasks.Unreserve(h) }
func (s hostDependents) ForfeitGivenUp(h *host.Host)        { s.tasks.ForfeitGivenUp(h) }
func (s hostDependents) ContactChanged(h *host.Host)        { s.services.ContactChanged(h) }
func (s hostDependents) SetCapacity(capacity fleet.Amounts) { s.queues.SetCapacity(capacity) }

func (s hostDependents) ForgetHost(h *host.Host) {
	s.tasks.ForgetHost(h)
	s.services.ForgetHost(h)
}

// Observer hears of changes while they are applied. It must not change the state.
type Observer interface {
	host.Observer
	queue.Observer
	task.Observer
	service.Observer
}

// Observe has an observer hear of every later change.
func (s *State) Observe(o Observer) {
	s.hosts.Observe(o)
	s.queues.Observe(o)
	s.tasks.Observe(o)
	s.services.Observe(o)
}

// Now is the time of the step or commit in hand.
func (v *View) Now() time.Time { return v.at.Now }

// Position is where in the pool's history the next change takes effect.
func (v *View) Position() *change.Position { return new(v.at) }

// Token is the fencing token of the last commit.
func (v *View) Token() protocol.FencingToken { return v.at.Token }

// NextEvent returns the sequence that the next public event will have.
func (v *View) NextEvent() uint64 { return v.at.NextEvent }

// Cursor returns how far the inbox has been decided.
func (v *View) Cursor() protocol.Cursor { return v.cursor }

// Encoding returns the format of the public streams.
func (v *View) Encoding() api.Encoding { return v.encoding }

// Settings returns the pool's settings, which the caller must not change.
func (v *View) Settings() *api.Settings { return &v.settings }

// Replay applies a commit from the ledger. After an error the state is unusable.
func (s *State) Replay(c *change.Commit) (err error) {
	// Apply checks that what a change names is there. A value that no writer would have
	// stored, such as a negative device, ends here.
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("commit %d cannot be applied: %v", c.Number, fault)
		}
	}()
	if c.Number != s.at.Commit() {
		return fmt.Errorf("commit %d follows commit %d", c.Number, s.at.Token.Ledger)
	}
	if c.Writer != 0 {
		s.changeWriter(c)
	}
	s.at.Now = c.Time
	s.at.Token.Incarnation = c.Incarnation
	s.at.NextEvent = c.FirstEvent
	s.cursor = c.Cursor
	s.encoding = c.Encoding
	var records change.Codec
	for i := range c.Changes {
		decoded, err := records.Decode(&c.Changes[i])
		if err == nil {
			err = s.Apply(decoded, &c.Changes[i])
		}
		if err != nil {
			return fmt.Errorf("commit %d, change %d: %w", c.Number, i, err)
		}
	}
	s.EndCommit()
	return nil
}

// Apply applies one change of the commit in hand, given with its stored form.
func (s *State) Apply(c change.Change, stored *change.Record) error {
	if !s.apply(c) {
		return fmt.Errorf("%s, task %q, host %q: it does not fit the state before it", stored.Kind, stored.Task, stored.Host)
	}
	s.at.NextEvent += uint64(stored.EventCount())
	return nil
}

func (s *State) apply(c change.Change) (fits bool) {
	switch c := c.(type) {
	case change.OfTasks:
		return s.tasks.Apply(c)
	case change.OfHost:
		return s.hosts.Apply(c)
	case change.OfService:
		return s.services.Apply(c)
	case *change.Rejected:
		s.rejections.add(snapshot.Rejection{Refused: c.Refused, Reason: c.Reason, Code: c.Code})
	case *change.SettingsChanged:
		s.configure(c.Settings)
	case *change.PoolRewound:
		s.epochLift = c.EpochLift
	case *change.Rebalancing:
	default:
		return false
	}
	return true
}

func (s *State) configure(settings *api.Settings) {
	s.tasks.Reconfigure(func() {
		s.settings = *settings
		s.hosts.Configure(*settings)
		s.queues.Configure(settings.Queues)
		for _, h := range s.hosts.All() {
			s.hosts.Changed(h)
		}
	})
}

// The writer sets the head of the commit in hand with the next three methods. Replay reads it from the commit.

// SetTime sets the time of the commit in hand.
func (s *State) SetTime(now time.Time) { s.at.Now = now }

// SetCursor sets how far the inbox has been decided.
func (s *State) SetCursor(cursor protocol.Cursor) { s.cursor = cursor }

// NewIncarnation begins an incarnation after the present one and the given one.
func (s *State) NewIncarnation(after uint64) {
	s.at.Token.Incarnation = incarnationAfter(max(after, s.at.Token.Incarnation), s.at.Now)
}

// EndCommit counts the commit in hand as whole.
func (s *State) EndCommit() {
	s.at.Token.Ledger++
	s.committed = s.at.Now
}
