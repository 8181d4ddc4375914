package lifecycle

import (
	"fmt"
	"slices"

	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/api"
)

// When one member of a gang goes back to wait, the others follow, since they wait for one another.
// When one ends without success, the others are cancelled. A task that has succeeded cannot run again,
// so a member that exits with 0 while the gang may still restart is only done: it gives up its claim
// and stays running. It succeeds once no restart can follow, and otherwise runs again.

// gangNotes is about a gang that restarts or is being cancelled.
type gangNotes struct {
	cancelled bool
	// avoid lists the hosts that all members stay off in the restart that is under way.
	avoid []string
}

func (m *Manager) notesOn(g *task.Gang) *gangNotes { return step.GetOrCreate(m.gangs, g) }

// GangUncreated has Continue create a gang's members.
func (m *Manager) GangUncreated(g *task.Gang) { m.uncreated = append(m.uncreated, g) }

func (m *Manager) createGangs() {
	for len(m.uncreated) > 0 && m.Tasks.HasUncreatedGangs() {
		g := m.uncreated[0]
		// A gang that waits for other tasks is listed again when they have ended.
		ready := len(g.Uncreated()) > 0 && !g.Uncreated()[0].Remainder().AwaitsOthers()
		if ready && !m.createGangIfRoom(g) {
			return
		}
		m.uncreated = m.uncreated[1:]
	}
	m.uncreated = nil
}

// createGangIfRoom reports whether all of a gang's members have been created.
func (m *Manager) createGangIfRoom(g *task.Gang) bool {
	if len(m.Waiting()) < step.MaxChanges && !m.Full() {
		m.createGang(g)
	}
	return len(g.Uncreated()) == 0
}

// createGang has a gang's members created, if some are still to be. Naming one creates them all.
func (m *Manager) createGang(g *task.Gang) {
	if arrays := g.Uncreated(); len(arrays) > 0 {
		m.Created(api.MemberID(arrays[0].ID(), 0))
	}
}

// mayRestart reports whether any member but one waits, or would be retried if it failed.
func mayRestart(g *task.Gang, but *task.Task) bool {
	return slices.ContainsFunc(g.Members(), func(t *task.Task) bool {
		retriable := t.Active() && !t.Cancelling() && (t.Displaced() || t.HasRetries())
		return t != but && (retriable || t.Pending())
	})
}

// memberSucceeded deals with a member that has exited with 0.
func (m *Manager) memberSucceeded(t *task.Task, result change.Result) {
	g := t.Gang()
	switch {
	case t.Cancelling():
		asked := t.StopReason()
		m.end(t, api.Succeeded, result)
		if mayRestart(g, t) {
			m.cancelGang(g, fmt.Sprintf("cancelled with gang %s, as %s was being %s", t.Spec().Gang, t.ID(), asked))
		}
		m.endDone(g)
	case g.HasPending():
		m.restartMember(t, t.StopReason(), result)
	case mayRestart(g, t):
		result.Reason = ""
		m.Decide(&change.MemberDone{TaskRef: t.Ref(), Result: result})
	default:
		m.endDone(g)
		m.end(t, api.Succeeded, result)
	}
}

// endDone lets the members that are done succeed, once no restart can follow.
func (m *Manager) endDone(g *task.Gang) {
	for _, t := range g.Members() {
		if t.Done() {
			m.end(t, api.Succeeded, change.Result{ExitCode: new(0), RunTime: t.RunTime()})
		}
	}
}

// restartMember has a member follow one that has gone back to wait. One fault costs the gang one retry.
func (m *Manager) restartMember(t *task.Task, reason string, ended change.Result) {
	m.retry(t, &change.Retrying{Result: change.Result{Reason: reason, RunTime: ended.RunTime, Outputs: ended.Outputs}, Free: true})
}

// RestartGang has the other members follow one that has gone back to wait.
func (m *Manager) RestartGang(t *task.Task) {
	g := t.Gang()
	reason := fmt.Sprintf("gang %s starts again, after %s", t.Spec().Gang, t.ID())
	for _, other := range g.Members() {
		switch {
		case other.Done():
			result := change.Result{Reason: reason, RunTime: other.RunTime()}
			m.Decide(&change.Retrying{TaskRef: other.Ref(), Result: result, Free: true, Avoid: m.notesOn(g).avoid})
			m.NoteWaiting(other)
		case other.Active() && !other.Stopping():
			m.Displace(other, reason)
		}
	}
}

// gangAvoids returns the hosts that a member stays off after a change that has it go back to wait.
//
// A host that has failed or declined one member would do so to the next, so all stay off it if the
// other hosts could hold the gang. Failing that only the member does, if the gang could start so.
func (m *Manager) gangAvoids(t *task.Task, c *change.Retrying) []string {
	members, notes := t.Gang().Members(), m.notesOn(t.Gang())
	if t.Gang().HasPending() {
		return notes.avoid
	}
	hosts := c.Avoid
	if c.Declined {
		hosts = m.hostsToAvoid(t, api.Failed)
	}
	notes.avoid = nil
	if len(hosts) == 0 {
		return nil
	}
	last := hosts[len(hosts)-1:]
	for _, avoid := range [][]string{hosts, last} {
		if m.Index.ArrangeIdle(m.Tasks.DemandsAvoiding(members, avoid)).Choices != nil {
			notes.avoid = avoid
			return avoid
		}
	}
	demands := m.Tasks.DemandsAvoiding(members, nil)
	demands[slices.Index(members, t)] = m.Tasks.DemandAvoiding(t, last)
	if m.Index.ArrangeIdle(demands).Choices == nil {
		return nil
	}
	return last
}

// cancelGang cancels the members that have not ended. The results of those that are done stand.
func (m *Manager) cancelGang(g *task.Gang, reason string) {
	notes := m.notesOn(g)
	if notes.cancelled {
		return
	}
	notes.cancelled = true
	m.endDone(g)
	for _, t := range g.Members() {
		m.cancel(t, reason)
	}
	m.gangCancelled(g)
}
