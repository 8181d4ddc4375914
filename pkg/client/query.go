package client

import (
	"context"
	"fmt"
	"iter"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Status returns where a task or an array stands, or ErrNotFound. An array's id also
// stands for all its tasks in Wait, Why and Cancel.
func (c *Client) Status(ctx context.Context, id string) (api.TaskStatus, error) {
	return c.status(ctx, protocol.Query{Task: id}, giveUp)
}

func (c *Client) status(ctx context.Context, q protocol.Query, p persistence) (api.TaskStatus, error) {
	answer, err := c.ask(ctx, protocol.OpStatus, q, p)
	if err != nil {
		return api.TaskStatus{}, err
	}
	if len(answer.Tasks) == 0 {
		return api.TaskStatus{}, incomplete(protocol.OpStatus)
	}
	return answer.Tasks[0], nil
}

// Statuses returns, by id, where those of the tasks and arrays stand that the pool has.
func (c *Client) Statuses(ctx context.Context, ids ...string) (map[string]api.TaskStatus, error) {
	known := map[string]api.TaskStatus{}
	for len(ids) > 0 {
		answer, err := c.ask(ctx, protocol.OpKnown, protocol.Query{Tasks: ids[:min(len(ids), protocol.MaxPage)]}, giveUp)
		if err != nil {
			return nil, err
		}
		if answer.Next == 0 || answer.Next > uint64(len(ids)) {
			return nil, incomplete(protocol.OpKnown)
		}
		for _, t := range answer.Tasks {
			known[t.ID] = t
		}
		ids = ids[answer.Next:]
	}
	return known, nil
}

func incomplete(op protocol.Op) error { return fmt.Errorf("the answer to a %s query is empty", op) }

// Wait returns the tasks' statuses, in the order of ids, once all have ended. A
// task that did not succeed is no error. With an error come the statuses so far.
func (c *Client) Wait(ctx context.Context, ids ...string) ([]api.TaskStatus, error) {
	ended := make([]api.TaskStatus, 0, len(ids))
	for len(ended) < len(ids) {
		rest := ids[len(ended):]
		answer, err := c.ask(ctx, protocol.OpWait, protocol.Query{Tasks: rest[:min(len(rest), protocol.MaxPage)]}, outlast)
		if err != nil {
			return ended, err
		}
		ended = append(ended, answer.Tasks...)
	}
	return ended, nil
}

// Why explains why a task waits, or why it went where it did. Given the name of
// a service that no task has as its id, it explains what the service lacks.
func (c *Client) Why(ctx context.Context, id string) (activity.Explanation, error) {
	return one(ctx, c, protocol.OpWhy, protocol.Query{Task: id}, giveUp, func(a *protocol.Answer) *activity.Explanation { return a.Why })
}

// TaskFilter narrows a list of tasks. An empty field matches every task.
type TaskFilter struct {
	Context string
	State   api.TaskState
	// Host is that of the latest attempt.
	Host  string
	Owner string
	// Queue also matches the queues beneath it.
	Queue string
	Array string
	// Newest reverses the order.
	Newest bool
	// Folded yields an array's status in place of its tasks', unless State or Host is set.
	Folded bool
}

// Tasks yields the pool's tasks in order of arrival. It fetches them a page at a
// time, so a long list is not a snapshot. An error ends the sequence.
func (c *Client) Tasks(ctx context.Context, filter TaskFilter) iter.Seq2[api.TaskStatus, error] {
	return pages(ctx, c, protocol.OpTasks, protocol.Query{Filter: (*protocol.TaskFilter)(&filter)},
		func(a *protocol.Answer) []api.TaskStatus { return a.Tasks })
}

// Hosts yields the pool's hosts in order of id, as Tasks does tasks.
func (c *Client) Hosts(ctx context.Context) iter.Seq2[api.HostStatus, error] {
	return pages(ctx, c, protocol.OpHosts, protocol.Query{}, func(a *protocol.Answer) []api.HostStatus { return a.Hosts })
}

func pages[T any](ctx context.Context, c *Client, op protocol.Op, first protocol.Query, items func(*protocol.Answer) []T) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for q := first; ; {
			answer, err := c.ask(ctx, op, q, giveUp)
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range items(answer) {
				if !yield(item, nil) {
					return
				}
			}
			if q.Page = answer.Page; q.Page == "" {
				return
			}
		}
	}
}
