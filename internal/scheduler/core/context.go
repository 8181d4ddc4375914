package core

import (
	"container/list"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// taskContext is the tasks that share a context's name.
//
// A failure decides the verdict whether or not its task is kept. It stops counting only when
// the context takes new tasks with none open, more than Config.KeepFor after the tasks that
// were open beside the failure had ended. So a name can be used night after night.
type taskContext struct {
	name string
	tally
	// failing means that a task has not succeeded since the context last had none open.
	// failedAt is the last time that it had none open after such a task.
	failing  bool
	failedAt time.Time
	// place is the context's entry in State.emptied, or nil.
	place *list.Element
}

// enterContext returns the context that a new task joins.
func (s *State) enterContext(name string) *taskContext {
	c := s.contexts[name]
	if c == nil {
		c = &taskContext{name: name}
		s.contexts[name] = c
	}
	if c.place != nil {
		s.emptied.Remove(c.place)
		c.place = nil
	}
	return c
}

// startsAfresh reports whether a new task drops the forgotten ones from its context's verdict.
func (s *State) startsAfresh(name string) bool {
	c := s.contexts[name]
	return c != nil && c.open() == 0 && c.forgotten.total() > 0 && s.now.Sub(c.failedAt) > s.cfg.KeepFor
}

func (c *taskContext) noteEnd(t *task) {
	c.failing = c.failing || t.state != api.Succeeded
	if c.failing && c.open() == 0 {
		c.failing, c.failedAt = false, t.ended
	}
}

// leaveContext drops the context of a forgotten task if that was its last, unless a user
// gave it its name and it has a failure that later tasks must not hide.
func (s *State) leaveContext(t *task) {
	switch c := s.contexts[t.context]; {
	case c.kept.total() > 0:
	case t.spec.Context != "" && c.forgotten.unsuccessful() > 0:
		c.place = s.emptied.PushBack(c)
	default:
		delete(s.contexts, c.name)
	}
}

// forgetContexts bounds the contexts without tasks as ended tasks are bounded.
func (s *State) forgetContexts() {
	for s.emptied.Len() > 0 && !s.stepIsFull() {
		c := s.emptied.Front().Value.(*taskContext)
		if s.now.Sub(c.failedAt) < s.cfg.KeepFor && s.emptied.Len() <= max(s.cfg.KeepTasks, minEmptied) {
			return
		}
		s.decide(Change{Kind: contextForgotten, Context: c.name})
	}
}

// minEmptied is how many contexts without tasks are kept, however few tasks are.
const minEmptied = 100_000

func (s *State) applyContextForgotten(c *taskContext) {
	s.emptied.Remove(c.place)
	delete(s.contexts, c.name)
}

// KnowsContext reports whether the pool has a context by that name.
func (s *State) KnowsContext(name string) bool { return s.contexts[name] != nil }

// ContextOpen reports whether a context has tasks that have not ended.
func (s *State) ContextOpen(name string) bool {
	return s.contexts[name] != nil && s.contexts[name].open() > 0
}

// Context returns a context's status, and reports false if the pool has none by that name.
func (s *State) Context(name string) (api.ContextStatus, bool) {
	c := s.contexts[name]
	if c == nil {
		return api.ContextStatus{}, false
	}
	all := c.all()
	status := api.ContextStatus{Name: name, State: api.Succeeded, Counts: all.byState()}
	switch {
	case c.open() > 0:
		status.State = c.progress()
	case all.unsuccessful() > 0:
		status.State = api.Failed
	}
	return status, true
}
