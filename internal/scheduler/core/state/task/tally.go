package task

import (
	"fmt"
	"maps"

	"github.com/billet-sched/billet/pkg/api"
)

// counts is a number of tasks for each state.
type counts struct {
	pending, assigned, running         int
	succeeded, failed, cancelled, lost int
}

func (c *counts) add(state api.TaskState, n int) {
	switch state {
	case api.Pending:
		c.pending += n
	case api.Assigned:
		c.assigned += n
	case api.Running:
		c.running += n
	case api.Succeeded:
		c.succeeded += n
	case api.Failed:
		c.failed += n
	case api.Cancelled:
		c.cancelled += n
	case api.Lost:
		c.lost += n
	default:
		panic(fmt.Sprintf("a task is in the unknown state %q", state))
	}
}

func (c *counts) open() int         { return c.pending + c.assigned + c.running }
func (c *counts) unsuccessful() int { return c.failed + c.cancelled + c.lost }
func (c *counts) total() int        { return c.open() + c.succeeded + c.unsuccessful() }

// byState leaves out the states that no task is in, and is nil if there is no task.
func (c *counts) byState() map[api.TaskState]int {
	if c.total() == 0 {
		return nil
	}
	out := map[api.TaskState]int{
		api.Pending: c.pending, api.Assigned: c.assigned, api.Running: c.running,
		api.Succeeded: c.succeeded, api.Failed: c.failed, api.Cancelled: c.cancelled, api.Lost: c.lost,
	}
	maps.DeleteFunc(out, func(_ api.TaskState, n int) bool { return n == 0 })
	return out
}

// tally counts the tasks of an array or a context. Forgotten tasks stay in it, so that
// its verdict does not depend on which are still kept.
type tally struct {
	kept, forgotten counts
	// begun means that one of them has had a host.
	begun bool
}

// Open counts the tasks that have not ended.
func (g *tally) Open() int { return g.kept.open() }

func (g *tally) all() *counts {
	sum := g.kept
	sum.succeeded += g.forgotten.succeeded
	sum.failed += g.forgotten.failed
	sum.cancelled += g.forgotten.cancelled
	sum.lost += g.forgotten.lost
	return &sum
}

// progress returns the state of a group that has open tasks.
func (g *tally) progress() api.TaskState {
	if g.begun {
		return api.Running
	}
	return api.Pending
}

// eachTally calls do with the tallies that count t.
func (s *Store) eachTally(t *Task, do func(*tally)) {
	s.contexts[t.context].eachVerdict(t.owner, func(v *Verdict) { do(&v.tally) })
	if t.array != nil {
		do(&t.array.tally)
	}
}

// countIn adds n tasks in the state of t to its tallies and its owner's account.
func (s *Store) countIn(t *Task, n int) {
	s.eachTally(t, func(g *tally) { g.kept.add(t.state, n) })
	if !t.state.Final() {
		s.adjustAccount(t.owner, Account{Open: n})
	}
}

// setState is the only way in which the state of a task that has been accepted changes.
func (s *Store) setState(t *Task, state api.TaskState) {
	from, n := t.state, t.represents()
	t.state = state
	s.eachTally(t, func(g *tally) {
		g.kept.add(from, -n)
		g.kept.add(state, n)
		g.begun = g.begun || state == api.Assigned
	})
}
