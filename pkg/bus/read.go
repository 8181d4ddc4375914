package bus

import (
	"context"
	"fmt"
	"iter"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Stored is a message in a stream.
type Stored struct {
	Seq     uint64
	Subject string
	Header  nats.Header
	Data    []byte
}

const (
	// tailBytes bounds what a consumer fetches ahead, and must exceed any one message.
	tailBytes = 64 << 20
	// tailHeartbeat is how soon a consumer notices that its server has gone quiet.
	tailHeartbeat = time.Second
)

// Tail yields a stream's messages in order from a sequence on, and waits for
// more. It ends with an error, which is the context's if that was cancelled.
func (s *Store) Tail(ctx context.Context, stream Stream, from uint64) iter.Seq2[Stored, error] {
	return tail(ctx, s.streams[stream], jetstream.OrderedConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: from,
	})
}

func tail(ctx context.Context, stream jetstream.Stream, cfg jetstream.OrderedConsumerConfig) iter.Seq2[Stored, error] {
	// The caller decides what follows a failure. By default the library retries for ever.
	cfg.MaxResetAttempts, cfg.InactiveThreshold = 3, 30*time.Second
	return func(yield func(Stored, error) bool) {
		fail := func(err error) {
			if ctx.Err() != nil {
				err = ctx.Err()
			}
			yield(Stored{}, fmt.Errorf("follow stream %s: %w", stream.CachedInfo().Config.Name, err))
		}
		consumer, err := stream.OrderedConsumer(ctx, cfg)
		if err != nil {
			fail(err)
			return
		}
		messages, err := consumer.Messages(
			jetstream.PullMaxMessagesWithBytesLimit(2048, tailBytes), jetstream.PullHeartbeat(tailHeartbeat))
		if err != nil {
			fail(err)
			return
		}
		defer messages.Stop()
		until := jetstream.NextContext(ctx)
		for {
			msg, err := messages.Next(until)
			if err != nil {
				fail(err)
				return
			}
			meta, err := msg.Metadata()
			if err != nil {
				fail(err)
				return
			}
			if !yield(Stored{Seq: meta.Sequence.Stream, Subject: msg.Subject(), Header: msg.Headers(), Data: msg.Data()}, nil) {
				return
			}
		}
	}
}

// Read returns up to limit messages of the events or activity stream, from a
// sequence on, without making a consumer. They total at most maxBytes, unless
// there is only one.
func (s *Store) Read(ctx context.Context, stream Stream, from uint64, limit, maxBytes int) ([]Stored, error) {
	sub, err := s.nc.SubscribeSync(s.nc.NewInbox())
	if err != nil {
		return nil, err
	}
	defer sub.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	request := fmt.Appendf(nil, `{"seq":%d,"next_by_subj":">","batch":%d,"max_bytes":%d}`, from, limit, maxBytes)
	if err := s.nc.PublishRequest("$JS.API.DIRECT.GET."+s.pool.StreamName(stream), sub.Subject, request); err != nil {
		return nil, err
	}
	var page []Stored
	for size := 0; ; {
		msg, err := sub.NextMsgWithContext(ctx)
		if err != nil {
			return nil, fmt.Errorf("read the %s stream: %w", stream, err)
		}
		switch status := msg.Header.Get("Status"); status {
		case "":
		case "204", "404": // the end of the batch; no such message yet
			return page, nil
		default:
			return nil, fmt.Errorf("read the %s stream: %s %s", stream, status, msg.Header.Get("Description"))
		}
		// The server stops only after passing max_bytes.
		if size += len(msg.Data); size > maxBytes && len(page) > 0 {
			return page, nil
		}
		seq, err := strconv.ParseUint(msg.Header.Get(jetstream.SequenceHeader), 10, 64)
		if err != nil {
			return nil, fmt.Errorf("read the %s stream: %w", stream, err)
		}
		page = append(page, Stored{Seq: seq, Subject: msg.Header.Get(jetstream.SubjectHeader), Header: msg.Header, Data: msg.Data})
	}
}
