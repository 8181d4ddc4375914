// Package lifecycle decides what becomes of a task once it is accepted, apart from where it runs:
// the ends of attempts, retries, cancellation, the restarts of gangs, and when it is forgotten.
package lifecycle

import (
	"time"

	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
)

// Outcomes hears how attempts that nobody stopped have ended.
type Outcomes interface {
	NoteOutcome(t *task.Task, succeeded, unprepared bool)
}

// Manager has the rules, and the writer's progress in the work that they do in slices.
type Manager struct {
	*step.Step
	outcomes      Outcomes
	gangCancelled func(*task.Gang)

	// ends lists the ended tasks whose consequences are being worked off.
	ends []ended
	// cursors has the progress of each stored cancellation, by its request.
	cursors map[uint64]*cursor
	gangs   map[*task.Gang]*gangNotes
	// uncreated lists the gangs whose members are to be created. Some may have been since.
	uncreated []*task.Gang
	// nextWaitCheck is when the waits for each lost host's attempts are worked out again.
	nextWaitCheck map[*host.Host]time.Time
	// transfers has the tasks whose hosts have told of one.
	transfers map[*task.Task]transfer
	// nextExpiry is the earliest time of the next search for expired outputs.
	nextExpiry time.Time
}

// New returns a manager for the tasks that the state has. gangCancelled is called when a gang will never be placed.
func New(s *step.Step, outcomes Outcomes, gangCancelled func(*task.Gang)) *Manager {
	m := &Manager{
		Step: s, outcomes: outcomes, gangCancelled: gangCancelled,
		cursors: map[uint64]*cursor{}, gangs: map[*task.Gang]*gangNotes{}, nextWaitCheck: map[*host.Host]time.Time{},
		transfers: map[*task.Task]transfer{},
	}
	m.findUncreatedGangs()
	return m
}

// findUncreatedGangs takes up those that an earlier writer left.
func (m *Manager) findUncreatedGangs() {
	if !m.Tasks.HasUncreatedGangs() {
		return
	}
	for _, t := range m.Tasks.Entries() {
		if g := t.Gang(); g != nil && len(g.Uncreated()) > 0 && g.Uncreated()[0] == t.Array() {
			m.GangUncreated(g)
		}
	}
}

// ForgetHost drops what is kept about a host.
func (m *Manager) ForgetHost(h *host.Host) { delete(m.nextWaitCheck, h) }

// Behind reports whether Continue has work to do.
func (m *Manager) Behind() bool {
	return len(m.Tasks.Cancellations()) > 0 || len(m.Tasks.Unannounced()) > 0 || len(m.uncreated) > 0 && m.Tasks.HasUncreatedGangs()
}

// Continue does a slice of the work that is too large for one step.
func (m *Manager) Continue() {
	m.continueCancellations()
	m.createGangs()
	m.announceRemainders()
}

// Created returns a task to decide about, or nil. It has a pending member of an array created first.
func (m *Manager) Created(id string) *task.Task {
	if t := m.Tasks.Find(id); t != nil && t.Pending() && m.Tasks.Get(id) == nil {
		m.Decide(&change.Created{TaskRef: change.TaskRef{Task: id}})
	}
	return m.Tasks.Find(id)
}

// Admitted follows up a task or an array that has just been accepted, with the rest of its document.
func (m *Manager) Admitted(entry *task.Task) {
	if g := entry.Gang(); g != nil && entry.Open() {
		m.createGangIfRoom(g)
	}
	for _, id := range entry.Spec().After {
		m.cancelDependent(entry, m.Tasks.FailureOf(id))
	}
}
