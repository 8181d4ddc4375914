package core

import (
	"iter"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// The queries in this first part read only the replicated state, apart from the transfer in a task's status.

// Cursor returns how far the inbox has been decided.
func (s *State) Cursor() protocol.Cursor { return s.replicated.Cursor() }

// CommitNumber returns the number of the last commit.
func (s *State) CommitNumber() uint64 { return s.replicated.Token().Ledger }

// NextEvent returns the sequence that the next public event will have.
func (s *State) NextEvent() uint64 { return s.replicated.NextEvent() }

// Encoding returns the format of the public streams.
func (s *State) Encoding() api.Encoding { return s.replicated.Encoding() }

// Size counts the tasks and replicas that the pool keeps.
func (s *State) Size() int { return s.replicated.Tasks.Len() + s.replicated.Services.ReplicaCount() }

// Settings returns the pool's settings.
func (s *State) Settings() api.Settings { return *s.replicated.Settings() }

// MayTouch reports whether a client may change an owner's work, or read its output.
func (s *State) MayTouch(client, owner string) bool {
	return s.cfg.MayTouch(s.replicated.Settings(), client, owner)
}

// Deciding reports whether a request has been read, and is still being carried out.
func (s *State) Deciding(message protocol.Cursor) bool {
	return s.replicated.Tasks.Cancelling(message.Control)
}

// Rejections says why the parts of a decided message were refused, if any were.
// known is false if the message is so old that its rejections may have been dropped.
func (s *State) Rejections(message protocol.Cursor) (list []protocol.Rejection, known bool) {
	return s.replicated.Rejections(message)
}

// TaskState returns the state of a task or an array, or "" if the pool has none by that id.
func (s *State) TaskState(id string) api.TaskState { return s.replicated.Tasks.StateOf(id) }

// Task returns the status of a task or an array.
func (s *State) Task(id string) (api.TaskStatus, bool) {
	status, ok := s.replicated.Tasks.Status(id, s.cfg.HostTimeout)
	return s.withTransfer(status), ok
}

// Tasks yields the tasks that follow a position in the filter's order, each with its own. Zero is before the first.
func (s *State) Tasks(after uint64, filter protocol.TaskFilter) iter.Seq2[uint64, api.TaskStatus] {
	return func(yield func(uint64, api.TaskStatus) bool) {
		for position, status := range s.replicated.Tasks.List(after, filter, s.cfg.HostTimeout) {
			if !yield(position, s.withTransfer(status)) {
				return
			}
		}
	}
}

// Attempt locates one of a task's attempts, counting from 1. Zero is the latest.
func (s *State) Attempt(id string, number int) (Whereabouts, bool) {
	return s.replicated.Tasks.Locate(id, number)
}

// KnowsContext reports whether the pool has a context by that name.
func (s *State) KnowsContext(name string) bool { return s.replicated.Tasks.Context(name) != nil }

// ContextOpen reports whether any of the tasks that Context counts has not ended.
func (s *State) ContextOpen(name, client string) bool {
	c := s.replicated.Tasks.Context(name)
	return c != nil && c.VerdictFor(client).Open() > 0
}

// Context returns the status of a client's tasks in a context, or of all if it has had none
// there. It reports false if the pool has no context by that name.
func (s *State) Context(name, client string) (api.ContextStatus, bool) {
	if c := s.replicated.Tasks.Context(name); c != nil {
		return c.StatusFor(client), true
	}
	return api.ContextStatus{}, false
}

// Hosts yields the hosts whose ids sort after the given one.
func (s *State) Hosts(after string) iter.Seq[api.HostStatus] {
	return s.replicated.Hosts.Statuses(after)
}

// Replicas yields a service's replicas from a partition on, a partition at a time.
func (s *State) Replicas(service string, from int) iter.Seq2[int, []api.ReplicaStatus] {
	return s.replicated.Services.ReplicaStatuses(service, from)
}

// Replica locates a replica's output.
func (s *State) Replica(id string) (Whereabouts, bool) {
	if r := s.replicated.Services.Replica(id); r != nil {
		return Whereabouts{Host: r.Host().ID(), Key: r.Key(), Owner: r.Service().Owner()}, true
	}
	return Whereabouts{}, false
}

// The rest also draws on what the writer knows.

// asWriter returns the writer or, on a follower, one that has seen nothing and is dropped after the query.
func (s *State) asWriter() *writer {
	if s.writer != nil {
		return s.writer
	}
	return newWriter(s.replicated, &s.cfg)
}

// Why explains a task or else a service, and reports false if the pool has neither by that name.
func (s *State) Why(id string) (activity.Explanation, bool) {
	if a := s.replicated.Tasks.Array(id); a != nil {
		return s.asWriter().explainer.WhyArray(a), true
	}
	if t := s.replicated.Tasks.Find(id); t != nil {
		return s.explainTransfer(t, s.asWriter().explainer.Why(t)), true
	}
	if v := s.replicated.Services.Get(id); v != nil {
		return s.asWriter().replicas.Why(v), true
	}
	return activity.Explanation{}, false
}

// ReviewContext returns records of why a context's most urgent tasks wait now.
func (s *State) ReviewContext(now time.Time, context string) []*activity.Record {
	return s.asWriter().explainer.ReviewContext(now, context)
}

// Queues returns every queue's status, parents first and siblings by name.
func (s *State) Queues() []activity.QueueStatus { return s.asWriter().explainer.QueueStatuses() }

// Drain says how far a host has emptied, and reports false if the pool has none by that id.
func (s *State) Drain(id string) (api.DrainStatus, bool) {
	if h := s.replicated.Hosts.Get(id); h != nil {
		return s.asWriter().liveness.DrainStatus(h), true
	}
	return api.DrainStatus{}, false
}

// Services yields the services whose names sort after the given one.
func (s *State) Services(after string) iter.Seq[api.ServiceStatus] {
	return func(yield func(api.ServiceStatus) bool) {
		controller := s.asWriter().replicas
		for _, v := range s.replicated.Services.All() {
			if v.Name() > after && !yield(controller.Status(v)) {
				return
			}
		}
	}
}

// Service returns a service's status.
func (s *State) Service(name string) (api.ServiceStatus, bool) {
	if v := s.replicated.Services.Get(name); v != nil {
		return s.asWriter().replicas.Status(v), true
	}
	return api.ServiceStatus{}, false
}

// Rebalance returns the latest plan and its progress.
func (s *State) Rebalance() (activity.Rebalance, error) { return s.asWriter().replicas.Progress() }

// Preview returns the job that a rebalance would be now. It changes nothing.
func (s *State) Preview() *Job { return s.asWriter().replicas.Preview() }

// Census is a pool in numbers.
type Census struct {
	// Pending includes the tasks that wait for others. Active is the assigned and the running.
	Pending, Active int
	// LongestWait is that of the tasks that are first in their classes.
	LongestWait time.Duration
	Hosts       map[api.HostState]int
	// Capacity and Used are those of the hosts that are not lost.
	Capacity, Used api.Resources
	Queues         []activity.QueueStatus
	Services       []api.ServiceStatus
}

// Census takes time in proportion to the hosts, classes and replicas, not to the tasks.
func (s *State) Census(now time.Time) Census {
	c := Census{Hosts: map[api.HostState]int{}, Queues: s.Queues(), Services: slices.Collect(s.Services(""))}
	tasks := s.replicated.Tasks
	var capacity, used fleet.Amounts
	for _, h := range s.replicated.Hosts.All() {
		c.Active += tasks.ActiveCount(h)
		c.Hosts[h.Status().State]++
		if !h.Lost {
			capacity = capacity.Plus(h.Capacity())
			used = used.Plus(h.Used())
		}
	}
	c.Pending = tasks.OpenCount() - c.Active
	c.Capacity = capacity.Resources()
	c.Used = used.Resources()
	for class := range tasks.Classes() {
		c.LongestWait = max(c.LongestWait, now.Sub(class.First().PendingSince()))
	}
	return c
}
