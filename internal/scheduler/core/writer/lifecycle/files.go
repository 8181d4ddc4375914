package lifecycle

import (
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	// exitIncomplete replaces exit code 0 for an attempt whose outputs are not stored, as it does on a host.
	exitIncomplete = 125
	// expiryInterval is the longest pause between two searches for outputs that have been kept for long enough.
	expiryInterval = time.Minute
)

// transfer is a host's latest word on the files that an attempt waits for.
type transfer struct{ key, text string }

// Transfer describes the transfer that a task waits for, or is empty.
func (m *Manager) Transfer(t *task.Task) string {
	if !t.Active() || t.Unreachable() {
		return ""
	}
	if latest := m.transfers[t]; latest.key == t.Key() {
		return latest.text
	}
	if t.State() == api.Assigned && t.Spec().Image != "" {
		return "fetching its image"
	}
	if t.State() == api.Assigned && len(t.Spec().Inputs) > 0 {
		return "fetching its inputs"
	}
	return ""
}

func (m *Manager) noteTransfer(t *task.Task, r protocol.Report) {
	if r.Transfer == "" || r.Outcome != "" {
		delete(m.transfers, t)
		return
	}
	m.transfers[t] = transfer{key: r.Key, text: step.Bounded(r.Transfer)}
}

// requireOutputs returns a final report in which success means that the outputs are stored.
func requireOutputs(t *task.Task, r protocol.Report) protocol.Report {
	if !t.NamesOutputs() || !r.Outputs.Valid() {
		r.Outputs = ""
	}
	exitedWell := r.Outcome == protocol.Exited && r.ExitCode != nil && *r.ExitCode == 0
	if exitedWell && t.NamesOutputs() && r.Outputs == "" {
		r.ExitCode = new(exitIncomplete)
		r.Reason = "it exited with code 0, but its host did not store its outputs"
	}
	return r
}

// unprepared reports whether an attempt has failed before its start, for want of its image, its inputs or its workdir.
func unprepared(t *task.Task, r protocol.Report) bool {
	return t.State() == api.Assigned && r.ExitCode != nil && *r.ExitCode == exitIncomplete &&
		(t.Spec().Image != "" || len(t.Spec().Inputs) > 0 || t.Spec().Workdir != "")
}

// expireOutputs forgets the tasks whose outputs have been kept for long enough, unless an open task takes them.
func (m *Manager) expireOutputs() {
	tasks := m.Tasks.EndedWithOutputs()
	old := func(since time.Time) bool { return m.Now().Sub(since) >= m.Config.KeepFor }
	if len(tasks) == 0 || !old(tasks[0].Ended()) || m.Now().Before(m.nextExpiry) {
		return
	}
	awaited := m.awaitedOutputs()
	var ids []string
	for _, t := range tasks {
		if !old(t.Ended()) || len(ids) == maxForgotten {
			break
		}
		since, ended := t.OutputsSince()
		if ended && old(since) && t.Announced() && !awaited[t.RequestID()] {
			ids = append(ids, t.ID())
		}
	}
	if len(ids) > 0 {
		m.Decide(&change.OutputsExpired{Tasks: ids})
	}
	if len(ids) < maxForgotten {
		m.nextExpiry = m.Now().Add(min(m.Config.KeepFor, expiryInterval))
	}
}

// awaitedOutputs returns the ids of the tasks and arrays whose outputs are inputs of open tasks.
// An array is kept whole for the sake of any of its tasks.
func (m *Manager) awaitedOutputs() map[string]bool {
	awaited := map[string]bool{}
	for t := range m.Tasks.WithFiles() {
		if !t.Open() {
			continue
		}
		for _, in := range t.Spec().Inputs {
			if source := m.Tasks.Named(in.Task); source != nil {
				awaited[source.RequestID()] = true
			}
		}
	}
	return awaited
}
