package task

import (
	"cmp"
	"container/list"
	"time"

	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/pkg/api"
)

// Context is the tasks that share a context's name. It has a verdict on all of them, and one on each owner's.
type Context struct {
	name string
	Verdict
	// Most contexts have one owner, whose verdict is the whole. byOwner is nil until a second one comes.
	firstOwner string
	byOwner    map[string]*Verdict
	// emptied is the context's entry in Table.emptied, or nil.
	emptied *list.Element
}

// Verdict is how some of a context's tasks stand.
//
// A failure decides it whether or not its task is kept. The failure stops counting only when new
// tasks come with none open, long after the tasks that were open beside it had ended. So a name
// can be used night after night.
type Verdict struct {
	tally
	// failing means that a task has not succeeded since none was last open.
	failing  bool
	failedAt time.Time
}

// FailedAt is the last time that no task was open after one had not succeeded.
func (v *Verdict) FailedAt() time.Time { return v.failedAt }

// HasKept reports whether any of the tasks is not forgotten.
func (v *Verdict) HasKept() bool { return v.kept.total() > 0 }

// HasForgotten reports whether forgotten tasks count in the verdict.
func (v *Verdict) HasForgotten() bool { return v.forgotten.total() > 0 }

func (v *Verdict) noteEnd(t *Task) {
	v.failing = v.failing || t.state != api.Succeeded
	if v.failing && v.Open() == 0 {
		v.failing = false
		v.failedAt = t.ended
	}
}

// Name is the context's name.
func (c *Context) Name() string { return c.name }

// VerdictFor returns the verdict on a client's own tasks, or on all if it has had none in the context.
func (c *Context) VerdictFor(client string) *Verdict {
	if own := c.byOwner[client]; own != nil {
		return own
	}
	return &c.Verdict
}

// StatusFor returns the state and the counts of VerdictFor.
func (c *Context) StatusFor(client string) api.ContextStatus {
	v := c.VerdictFor(client)
	all := v.all()
	status := api.ContextStatus{Name: c.name, State: api.Succeeded, Counts: all.byState()}
	if v != &c.Verdict {
		status.Owner = client
	}
	switch {
	case v.Open() > 0:
		status.State = v.progress()
	case all.unsuccessful() > 0:
		status.State = api.Failed
	}
	return status
}

// eachVerdict calls do with the verdicts that count an owner's tasks.
func (c *Context) eachVerdict(owner string, do func(*Verdict)) {
	do(&c.Verdict)
	if own := c.byOwner[owner]; own != nil {
		do(own)
	}
}

// addOwner makes sure that an owner has a verdict.
func (c *Context) addOwner(owner string) {
	c.firstOwner = cmp.Or(c.firstOwner, owner)
	if c.byOwner == nil {
		if owner == c.firstOwner {
			return
		}
		first := c.Verdict
		c.byOwner = map[string]*Verdict{c.firstOwner: &first}
	}
	if c.byOwner[owner] == nil {
		c.byOwner[owner] = new(Verdict)
	}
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
func (s *Store) enterContext(accepted *change.Accepted) {
	c := s.contexts[accepted.Context]
	if c == nil {
		c = &Context{name: accepted.Context}
		s.contexts[c.name] = c
	}
	c.addOwner(accepted.Owner)
	if c.emptied != nil {
		s.emptied.Remove(c.emptied)
		c.emptied = nil
	}
	if accepted.ResetsContext {
		c.forgotten = counts{}
	}
	if accepted.ResetsOwner {
		c.VerdictFor(accepted.Owner).forgotten = counts{}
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
