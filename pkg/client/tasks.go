package client

import (
	"context"
	"iter"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Status returns where a task or an array stands, or ErrNotFound. An array's id also
// stands for all its tasks in Wait, Why and Cancel.
func (c *Client) Status(ctx context.Context, id string) (api.TaskStatus, error) {
	return c.status(ctx, &protocol.StatusRequest{Task: id}, untilTimeout)
}

func (c *Client) status(ctx context.Context, request *protocol.StatusRequest, policy retryPolicy) (api.TaskStatus, error) {
	reply, err := call(ctx, c, protocol.OpStatus, request, policy)
	if err != nil {
		return api.TaskStatus{}, err
	}
	return first(protocol.OpStatus, reply.Tasks)
}

// Statuses returns, by id, where those of the tasks and arrays stand that the pool has.
func (c *Client) Statuses(ctx context.Context, ids ...string) (map[string]api.TaskStatus, error) {
	known := map[string]api.TaskStatus{}
	for len(ids) > 0 {
		request := &protocol.KnownRequest{Tasks: ids[:min(len(ids), protocol.MaxPage)]}
		reply, err := call(ctx, c, protocol.OpKnown, request, untilTimeout)
		if err != nil {
			return nil, err
		}
		if reply.Next == 0 || reply.Next > uint64(len(ids)) {
			return nil, emptyReply(protocol.OpKnown)
		}
		for _, t := range reply.Tasks {
			known[t.ID] = t
		}
		ids = ids[reply.Next:]
	}
	return known, nil
}

// Wait returns the tasks' statuses, in the order of ids, once all have ended. A
// task that did not succeed is no error. With an error come the statuses so far.
func (c *Client) Wait(ctx context.Context, ids ...string) ([]api.TaskStatus, error) {
	ended := make([]api.TaskStatus, 0, len(ids))
	for len(ended) < len(ids) {
		rest := ids[len(ended):]
		request := &protocol.WaitRequest{Tasks: rest[:min(len(rest), protocol.MaxPage)]}
		reply, err := call(ctx, c, protocol.OpWait, request, untilCancelled)
		if err != nil {
			return ended, err
		}
		ended = append(ended, reply.Tasks...)
	}
	return ended, nil
}

// Why explains why a task waits, or why it went where it did. Given the name of
// a service that no task has as its id, it explains what the service lacks.
func (c *Client) Why(ctx context.Context, id string) (activity.Explanation, error) {
	reply, err := call(ctx, c, protocol.OpWhy, &protocol.WhyRequest{Task: id}, untilTimeout)
	if err != nil {
		return activity.Explanation{}, err
	}
	return required(protocol.OpWhy, reply.Why)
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
	return pages(ctx, c, protocol.OpTasks,
		func(page string) *protocol.TasksRequest {
			return &protocol.TasksRequest{Filter: protocol.TaskFilter(filter), Page: page}
		},
		func(r *protocol.TasksReply) ([]api.TaskStatus, string) { return r.Tasks, r.Page })
}
