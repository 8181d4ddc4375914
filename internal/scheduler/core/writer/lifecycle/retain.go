package lifecycle

import (
	"time"

	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
)

const (
	// keepAtLeast outranks Config.KeepTasks, so that whoever waits on a burst of tasks can still read their results.
	keepAtLeast = time.Minute
	// maxForgotten is how many tasks one change forgets.
	maxForgotten = 32 << 10
	// minEmptied is how many contexts without tasks are kept, however few tasks are.
	minEmptied = 100_000
)

// ForgetOld forgets the ended tasks and the empty contexts that are too old, or too many.
func (m *Manager) ForgetOld() {
	m.forgetTasks()
	m.expireOutputs()
	m.forgetContexts()
}

// TaskForgotten drops the notes on a task, and on its gang if that has ended.
func (m *Manager) TaskForgotten(t *task.Task) {
	delete(m.transfers, t)
	if g := t.Gang(); g != nil && g.Open() == 0 {
		delete(m.gangs, g)
	}
}

func (m *Manager) forgetTasks() {
	tasks, n := m.Tasks.Ended(), 0
	for ; n < min(len(tasks), maxForgotten) && tasks[n].Announced(); n++ {
		age := m.Now().Sub(tasks[n].Ended())
		surplus := len(tasks)-n > m.Config.KeepTasks && age >= keepAtLeast
		if age < m.Config.KeepFor && !surplus {
			break
		}
	}
	if n > 0 {
		m.Decide(&change.Forgotten{Count: n, Counted: true})
	}
}

func (m *Manager) forgetContexts() {
	for !m.Full() {
		oldest, count := m.Tasks.EmptiedContexts()
		if oldest == nil {
			return
		}
		if m.Now().Sub(oldest.FailedAt()) < m.Config.KeepFor && count <= max(m.Config.KeepTasks, minEmptied) {
			return
		}
		m.Decide(&change.ContextForgotten{Context: oldest.Name()})
	}
}

// ForgetLarge forgets an owner's oldest ended tasks that count against its limit, to free so many bytes.
// It leaves those whose ids are in keep.
func (m *Manager) ForgetLarge(owner string, bytes int, keep map[string]bool) {
	var ids []string
	for _, t := range m.Tasks.Ended() {
		if bytes <= 0 || len(ids) == maxForgotten || m.Now().Sub(t.Ended()) < keepAtLeast {
			break
		}
		needed := keep[t.ID()] || keep[t.RequestID()] || !t.Announced() || t.Array() != nil && t.Array().Open() > 0
		if t.Owner() == owner && !needed && t.Bytes() > 0 {
			ids = append(ids, t.ID())
			bytes -= t.Bytes() / max(1, t.Spec().Count)
		}
	}
	if len(ids) > 0 {
		m.Decide(&change.ForgottenEarly{Tasks: ids})
	}
}
