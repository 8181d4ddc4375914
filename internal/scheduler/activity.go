package scheduler

import (
	"context"

	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// recordBacklog bounds the passes whose records wait to be published. Beyond it
// records are dropped, since activity must never hold up a commit.
const recordBacklog = 1024

// activityPublisher writes the activity stream.
type activityPublisher struct {
	*session
	published  *wakeup.Broadcast
	passes     chan pass
	sampledLog zerolog.Logger
}

// pass has the records of one placement pass or review.
type pass struct {
	records  []*activity.Record
	encoding api.Encoding
}

func newActivityPublisher(s *session, published *wakeup.Broadcast) *activityPublisher {
	return &activityPublisher{
		session:    s,
		published:  published,
		passes:     make(chan pass, recordBacklog),
		sampledLog: s.sampled(1),
	}
}

func (p *activityPublisher) add(records []*activity.Record, encoding api.Encoding) {
	if len(records) == 0 {
		return
	}
	select {
	case p.passes <- pass{records, encoding}:
	default:
		p.meters.drop(len(records))
		p.sampledLog.Warn().Msg("dropping activity records: they come faster than NATS takes them")
	}
}

func (p *activityPublisher) run(ctx context.Context) error {
	for {
		select {
		case pass := <-p.passes:
			for i, record := range pass.records {
				// Readers are woken only once the last record that waits is acknowledged.
				last := i == len(pass.records)-1 && len(p.passes) == 0
				err := p.publish(ctx, record, pass.encoding, last)
				if err != nil && ctx.Err() == nil {
					p.meters.drop(1)
					p.sampledLog.Warn().Err(err).Msg("dropping an activity record")
				}
			}
			p.published.Fire()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (p *activityPublisher) publish(ctx context.Context, record *activity.Record, encoding api.Encoding, wait bool) error {
	msg, err := bus.NewMessage(p.pool.Activity(record.Queue), record, encoding, "")
	if err != nil {
		return err
	}
	if !wait {
		return p.Conn.PublishMsg(msg)
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err = p.Conn.RequestMsgWithContext(ctx, msg)
	return err
}
