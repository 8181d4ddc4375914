package task

import (
	"container/list"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// Context is the tasks that share a context's name.
//
// A failure decides the verdict whether or not its task is kept. It stops counting only when
// the context takes new tasks with none open, long after the tasks that were open beside the
// failure had ended. So a name can be used night after night.
type Context struct {
	name string
	tally
	// failing means that a task has not succeeded since the context last had none open.
	failing  bool
	failedAt time.Time
	// emptied is the context's entry in Table.emptied, or nil.
	emptied *list.Element
}

// Name is the context's name.
func (c *Context) Name() string { return c.name }

// FailedAt is the last time that the context had no task open after one had not succeeded.
func (c *Context) FailedAt() time.Time { return c.failedAt }

// HasKept reports whether any of the context's tasks is not forgotten.
func (c *Context) HasKept() bool { return c.kept.total() > 0 }

// HasForgotten reports whether forgotten tasks count in the context's verdict.
func (c *Context) HasForgotten() bool { return c.forgotten.total() > 0 }

// Status returns the context's verdict and counts.
func (c *Context) Status() api.ContextStatus {
	all := c.all()
	status := api.ContextStatus{Name: c.name, State: api.Succeeded, Counts: all.byState()}
	switch {
	case c.Open() > 0:
		status.State = c.progress()
	case all.unsuccessful() > 0:
		status.State = api.Failed
	}
	return status
}

// Context returns a context, or nil.
func (x *Table) Context(name string) *Context { return x.contexts[name] }

// ContextOpen reports whether a context has tasks that have not ended.
func (x *Table) ContextOpen(name string) bool {
	c := x.contexts[name]
	return c != nil && c.Open() > 0
}

// EmptiedContexts returns the oldest of the contexts that are kept without a task, or nil, and their number.
func (x *Table) EmptiedContexts() (oldest *Context, count int) {
	if x.emptied.Len() == 0 {
		return nil, 0
	}
	return x.emptied.Front().Value.(*Context), x.emptied.Len()
}

// enterContext makes a context ready for a new task.
func (s *Store) enterContext(name string, reset bool) {
	c := s.contexts[name]
	if c == nil {
		c = &Context{name: name}
		s.contexts[name] = c
	}
	if c.emptied != nil {
		s.emptied.Remove(c.emptied)
		c.emptied = nil
	}
	if reset {
		c.forgotten = counts{}
	}
}

func (c *Context) noteEnd(t *Task) {
	c.failing = c.failing || t.state != api.Succeeded
	if c.failing && c.Open() == 0 {
		c.failing = false
		c.failedAt = t.ended
	}
}

// leaveContext drops the context of a forgotten task if that was its last, unless a user
// gave it its name and it has a failure that later tasks must not hide.
func (s *Store) leaveContext(t *Task) {
	switch c := s.contexts[t.context]; {
	case c.HasKept():
	case t.spec.Context != "" && c.forgotten.unsuccessful() > 0:
		c.emptied = s.emptied.PushBack(c)
	default:
		delete(s.contexts, c.name)
	}
}

func (s *Store) forgetContext(c *Context) bool {
	if c == nil || c.emptied == nil {
		return false
	}
	s.emptied.Remove(c.emptied)
	delete(s.contexts, c.name)
	return true
}
