package scheduler

import (
	"context"
	"time"

	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// recordBacklog bounds the passes whose records wait to be published. Beyond it
// records are dropped, since activity must never hold up a commit.
const recordBacklog = 1024

// recordPublisher writes the activity stream.
type recordPublisher struct {
	*session
	published  *wakeup.Broadcast
	passes     chan pass
	complaints zerolog.Logger
}

type pass struct {
	records  []*activity.Record
	encoding api.Encoding
}

func newRecordPublisher(s *session, published *wakeup.Broadcast) *recordPublisher {
	return &recordPublisher{
		session: s, published: published, passes: make(chan pass, recordBacklog),
		complaints: s.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute}),
	}
}

func (p *recordPublisher) add(records []*activity.Record, encoding api.Encoding) {
	if len(records) == 0 {
		return
	}
	select {
	case p.passes <- pass{records, encoding}:
	default:
		p.meters.drop(len(records))
		p.complaints.Warn().Msg("dropping activity records: they come faster than NATS takes them")
	}
}

func (p *recordPublisher) run(ctx context.Context) error {
	for {
		select {
		case pass := <-p.passes:
			for i, record := range pass.records {
				// Waiting for the last of a run tells readers when to look.
				if err := p.publish(ctx, record, pass.encoding, i == len(pass.records)-1 && len(p.passes) == 0); err != nil && ctx.Err() == nil {
					p.meters.drop(1)
					p.complaints.Warn().Err(err).Msg("dropping an activity record")
				}
			}
			p.published.Fire()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (p *recordPublisher) publish(ctx context.Context, record *activity.Record, encoding api.Encoding, wait bool) error {
	msg, err := bus.NewMessage(p.pool.Activity(record.Queue), record, encoding, "")
	if err != nil {
		return err
	}
	if !wait {
		return p.Conn.PublishMsg(msg)
	}
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	_, err = p.Conn.RequestMsgWithContext(ctx, msg)
	return err
}
