package scheduler

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/bus"
)

// read returns a page of a public stream.
func (qs *queries) read(ctx context.Context, q *query, stream bus.Stream, published *wakeup.Broadcast) *protocol.Answer {
	if q.From == 0 {
		last, err := qs.last(ctx, stream)
		if err != nil {
			return failure(protocol.Unavailable, "%v", err)
		}
		return &protocol.Answer{Next: last + 1}
	}
	for {
		news := published.Next()
		stored, err := within(ctx, protocol.MaxHold, func(ctx context.Context) ([]streams.Stored, error) {
			return qs.store.Read(ctx, stream, q.From, protocol.MaxPage, transport.PartSize(qs.Conn)/2)
		})
		if err != nil {
			return failure(protocol.Unavailable, "%v", err)
		}
		answer := &protocol.Answer{Next: q.From}
		for _, msg := range stored {
			answer.Next = msg.Seq + 1
			answer.Messages = append(answer.Messages, protocol.Message{
				Seq: msg.Seq, Encoding: bus.EncodingOf(msg.Header), Traceparent: bus.Traceparent(msg.Header), Data: msg.Data,
			})
		}
		if len(stored) > 0 || !q.Wait {
			return answer
		}
		select {
		case <-news:
		case <-time.After(time.Until(q.deadline)):
			return answer
		case <-ctx.Done():
			return answer
		}
	}
}

// records answers a query on a context's activity. Waiting tasks whose records have
// been pushed out are explained afresh.
func (qs *queries) records(q *query) *protocol.Answer {
	select {
	case <-qs.inherited:
	default:
		return qs.later(q, func(ctx context.Context) *protocol.Answer {
			wakeup.Sleep(ctx, retryPause)
			return failure(protocol.Behind, "the worker is reading back earlier records")
		})
	}
	from, err := strconv.ParseUint("0"+q.Page, 10, 31)
	if err != nil || q.Records == nil {
		return failure(protocol.BadQuery, "the query has no valid page or filter")
	}
	records := qs.history.of(q.Context)
	if !slices.ContainsFunc(records, explainsWait) {
		fresh := qs.state.ReviewContext(time.Now(), q.Context)
		qs.history.add(fresh)
		records = append(records, fresh...)
	}
	if len(records) == 0 && !qs.state.KnowsContext(q.Context) {
		return failure(protocol.NotFound, "pool %s has no context %q, and keeps no records of one", qs.Pool, q.Context)
	}
	return qs.later(q, func(context.Context) *protocol.Answer {
		views, err := q.Records.Run(records)
		if err != nil {
			return failure(protocol.BadQuery, "%v", err)
		}
		views, next := pageFrom(qs.newPage(), views, int(from))
		return &protocol.Answer{Views: views, Page: next}
	})
}

func explainsWait(r *activity.Record) bool {
	return slices.ContainsFunc(r.Attempts, func(a activity.Attempt) bool { return a.Level == activity.LevelRequest })
}
