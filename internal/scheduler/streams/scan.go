package streams

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/pkg/bus"
)

// scanSilence is how long a scan first waits for a message, before it asks whether one is left.
const scanSilence = 500 * time.Millisecond

// Scan yields in order the messages after a sequence that a stream has now, less those that are
// removed before it gets to them. It yields nothing if the stream is missing.
func (s *Store) Scan(ctx context.Context, of bus.Stream, after uint64) iter.Seq2[Stored, error] {
	return func(yield func(Stored, error) bool) {
		if err := s.scan(ctx, of, after, func(msg Stored) bool { return yield(msg, nil) }); err != nil {
			yield(Stored{}, fmt.Errorf("read the %s stream: %w", of, err))
		}
	}
}

func (s *Store) scan(ctx context.Context, of bus.Stream, after uint64, take func(Stored) bool) error {
	finding, cancel := context.WithTimeout(ctx, replaceTimeout)
	defer cancel()
	stream, err := s.find(finding, s.pool.StreamName(of))
	if stream == nil {
		return err
	}
	last := stream.CachedInfo().State.LastSeq
	// A consumer would wait for ever for a last message that has been removed.
	for patience := scanSilence; after < last; patience *= 2 {
		next, err := s.nextSeq(ctx, of, after+1)
		if err != nil || next == 0 || next > last {
			return err
		}
		reading, stop := context.WithCancel(ctx)
		silence := time.AfterFunc(patience, stop)
		from := jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: next}
		for msg, err := range s.tail(reading, stream, from) {
			silence.Stop()
			if err != nil && reading.Err() != nil {
				break
			}
			if err != nil || msg.Seq > last || !take(msg) || msg.Seq == last {
				stop()
				return err
			}
			after = msg.Seq
			silence.Reset(patience)
		}
		stop()
	}
	return nil
}

// nextSeq returns the first sequence from one on that a stream's leader has, or zero. The
// library would ask any replica of a stream that allows direct gets.
func (s *Store) nextSeq(ctx context.Context, of bus.Stream, from uint64) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, replaceTimeout)
	defer cancel()
	return untilAnswered(ctx, func(ctx context.Context) (uint64, error) {
		request := nats.NewMsg("$JS.API.STREAM.MSG.GET." + s.pool.StreamName(of))
		request.Data = fmt.Appendf(nil, `{"seq":%d,"next_by_subj":">"}`, from)
		reply, err := s.nc.RequestMsgWithContext(ctx, request)
		if err != nil {
			return 0, err
		}
		var answer struct {
			Message struct{ Seq uint64 }
			Error   *jetstream.APIError
		}
		err = json.Unmarshal(reply.Data, &answer)
		if answer.Error != nil && answer.Error.ErrorCode != jetstream.JSErrCodeMessageNotFound {
			return 0, answer.Error
		}
		return answer.Message.Seq, err
	})
}
