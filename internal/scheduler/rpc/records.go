package rpc

import (
	"context"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// A new writer loads the last loadRecords of the activity stream, or about loadBytes of it.
	loadRecords = 5000
	loadBytes   = 16 << 20
	// loadingPause keeps a client from asking again at once while that goes on.
	loadingPause = 200 * time.Millisecond
)

// records selects from a context's activity. If the records that explain why its tasks
// wait have been evicted, it has them explained afresh.
func (s *Server) records(c *Call, req *protocol.RecordsRequest) (*protocol.RecordsReply, error) {
	select {
	case <-s.historyLoaded:
	default:
		return inBackground(s, c, func(ctx context.Context) (*protocol.RecordsReply, error) {
			wakeup.Sleep(ctx, loadingPause)
			return nil, failure(protocol.Behind, "the worker is reading back earlier records")
		})
	}
	from, ok := pageIndex(req.Page)
	if !ok || req.Records == nil {
		return nil, failure(protocol.BadQuery, "the query has no valid page or filter")
	}
	records := s.history.of(req.Context)
	if !slices.ContainsFunc(records, explainsWait) {
		fresh := s.State.ReviewContext(time.Now(), req.Context)
		s.history.add(fresh)
		records = append(records, fresh...)
	}
	if len(records) == 0 && !s.State.KnowsContext(req.Context) {
		return nil, failure(protocol.NotFound, "pool %s has no context %q, and keeps no records of one", s.Pool, req.Context)
	}
	return inBackground(s, c, func(context.Context) (*protocol.RecordsReply, error) {
		views, err := req.Records.Run(records)
		if err != nil {
			return nil, failure(protocol.BadQuery, "%v", err)
		}
		views, next := fillFrom(s.newPage(), views, from)
		return &protocol.RecordsReply{Views: views, Page: next}, nil
	})
}

func explainsWait(r *activity.Record) bool {
	return slices.ContainsFunc(r.Attempts, func(a activity.Attempt) bool { return a.Level == activity.LevelRequest })
}

// AddRecords keeps this writer's activity records for queries.
func (s *Server) AddRecords(records []*activity.Record) { s.history.add(records) }

// LoadRecords reads back the last records that earlier writers published, from before
// the given pass. Queries for records are put off until it returns.
func (s *Server) LoadRecords(ctx context.Context, beforePass uint64) {
	defer close(s.historyLoaded)
	older, err := s.readRecords(ctx, beforePass)
	if err != nil && ctx.Err() == nil {
		s.Log.Warn().Err(err).Msg("cannot read back earlier activity records")
	}
	s.history.prepend(older)
}

// readRecords returns, with an error, what it has read so far.
func (s *Server) readRecords(ctx context.Context, beforePass uint64) (records []*activity.Record, err error) {
	looking, cancel := context.WithTimeout(ctx, readTimeout)
	held, err := s.Store.Extent(looking, bus.Activity)
	cancel()
	if err != nil {
		return nil, err
	}
	stored := held.Last + 1 - held.First
	fitting := 1 + stored*loadBytes/max(1, uint64(held.Bytes))
	from := held.Last + 1 - min(loadRecords, held.Last, fitting)
	weight := 0
	for from <= held.Last {
		reading, cancel := context.WithTimeout(ctx, readTimeout)
		page, err := s.Store.Read(reading, bus.Activity, from, protocol.MaxPage, transport.PartSize(s.Conn))
		cancel()
		if len(page) == 0 {
			return records, err
		}
		for _, msg := range page {
			from = msg.Seq + 1
			r := new(activity.Record)
			if err := bus.Decode(msg.Data, bus.EncodingOf(msg.Header), r); err == nil && r.Pass < beforePass {
				records = append(records, r)
				weight += weigh(r)
			}
		}
		for weight > historyWeight {
			weight -= weigh(records[0])
			records[0] = nil
			records = records[1:]
		}
	}
	return records, nil
}
