package client

import (
	"context"
	"iter"
	"slices"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Queues yields the pool's queues, each before those beneath it, as Tasks does tasks.
func (c *Client) Queues(ctx context.Context) iter.Seq2[activity.QueueStatus, error] {
	return pages(ctx, c, protocol.OpQueues, listRequest,
		func(r *protocol.QueuesReply) ([]activity.QueueStatus, string) { return r.Queues, r.Page })
}

// Context returns where a context's tasks stand, or ErrNotFound if the pool keeps none.
// If this client has submitted tasks to the context, only those count.
func (c *Client) Context(ctx context.Context, name string) (api.ContextStatus, error) {
	reply, err := call(ctx, c, protocol.OpContext, &protocol.ContextRequest{Context: name}, untilTimeout)
	if err != nil {
		return api.ContextStatus{}, err
	}
	return required(protocol.OpContext, reply.Context)
}

// WaitContext returns a context's status once all the tasks that Context counts have ended, including
// any that are submitted meanwhile. A task that did not succeed is no error.
func (c *Client) WaitContext(ctx context.Context, name string) (api.ContextStatus, error) {
	for {
		reply, err := call(ctx, c, protocol.OpContext, &protocol.ContextRequest{Context: name, Wait: true}, untilCancelled)
		if err != nil {
			return api.ContextStatus{}, err
		}
		if reply.Context != nil {
			return *reply.Context, nil
		}
	}
}

// CancelContext is Cancel for every task that a context has now.
func (c *Client) CancelContext(ctx context.Context, name string) error {
	if name == "" {
		// A worker would read this as a request to cancel nothing, and accept it.
		return errorOf("nothing was cancelled: the context's name is empty", ErrNotFound)
	}
	return c.control(ctx, protocol.ControlRequest{CancelContext: name}, "cancellation", "nothing was cancelled")

}

// Records yields what a query selects of a context's recent activity, newest first, also
// for a while after the context has ended. A service's context is "service NAME". An error
// ends the sequence, and matches ErrNotFound if the pool knows nothing of the context.
func (c *Client) Records(ctx context.Context, name string, q activity.Query) iter.Seq2[activity.View, error] {
	return func(yield func(activity.View, error) bool) {
		if err := q.Validate(); err != nil {
			yield(activity.View{}, err)
			return
		}
		request := func(page string) *protocol.RecordsRequest {
			return &protocol.RecordsRequest{Context: name, Records: &q, Page: page}
		}
		var last activity.View
		isLast := func(v activity.View) bool {
			return v.Pass == last.Pass && v.Queue == last.Queue && v.Time.Equal(last.Time)
		}
		unseen := func(r *protocol.RecordsReply) ([]activity.View, string) {
			// Records that came since the previous page have pushed some of that into this one.
			views := r.Views[1+slices.IndexFunc(r.Views, isLast):]
			if len(views) > 0 {
				last = views[len(views)-1]
			}
			return views, r.Page
		}
		pages(ctx, c, protocol.OpRecords, request, unseen)(yield)
	}
}
