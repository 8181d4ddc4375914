package core

import (
	"slices"

	"github.com/billet-sched/billet/pkg/api"
)

// taskStates lists the states in the order of counts. The first three are not final.
var taskStates = [...]api.TaskState{api.Pending, api.Assigned, api.Running, api.Succeeded, api.Failed, api.Cancelled, api.Lost}

// counts is a number of tasks for each state.
type counts [len(taskStates)]int

func (c *counts) add(state api.TaskState, n int) { c[slices.Index(taskStates[:], state)] += n }

func (c *counts) open() int { return c[0] + c[1] + c[2] }

func (c *counts) unsuccessful() int { return c[4] + c[5] + c[6] }

func (c *counts) total() int { return c.open() + c[3] + c.unsuccessful() }

// byState leaves out the states that no task is in, and is nil if there is no task.
func (c *counts) byState() (out map[api.TaskState]int) {
	for i, n := range c {
		if n == 0 {
			continue
		}
		if out == nil {
			out = map[api.TaskState]int{}
		}
		out[taskStates[i]] = n
	}
	return out
}

// tally counts the tasks of an array or a context. Forgotten tasks stay in it, so that
// its verdict does not depend on which are still kept.
type tally struct {
	kept, forgotten counts
	// begun means that one of them has had a host.
	begun bool
}

func (g *tally) open() int { return g.kept.open() }

func (g *tally) all() *counts {
	sum := g.kept
	for i, n := range g.forgotten {
		sum[i] += n
	}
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
func (s *State) eachTally(t *task, do func(*tally)) {
	do(&s.contexts[t.context].tally)
	if t.array != nil {
		do(&t.array.tally)
	}
}

// setTaskState is the only way in which the state of a task that has been accepted changes.
func (s *State) setTaskState(t *task, state api.TaskState) {
	from, n := t.state, t.represents()
	t.state = state
	s.eachTally(t, func(g *tally) {
		g.kept.add(from, -n)
		g.kept.add(state, n)
		g.begun = g.begun || state == api.Assigned
	})
}
