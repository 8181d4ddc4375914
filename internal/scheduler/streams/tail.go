package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// A pull asks for at most pullBatch messages, or the server's max_request_batch, and about pullBytes. The
	// server ends it after pullExpiry. A consumer that is silent for pullSilence is replaced.
	pullBatch   = 2048
	pullBytes   = 16 << 20
	pullExpiry  = time.Second
	pullSilence = 3 * pullExpiry
	// consumerIdle is how long the server keeps a consumer that nobody pulls from.
	consumerIdle = 30 * time.Second
	// replaceTimeout is how long it may take to get a consumer. It allows for an election.
	replaceTimeout = 15 * time.Second
)

// Tail yields a stream's messages in order from a sequence on, and waits for
// more, through elections. It ends with an error, which is the context's if that was
// cancelled.
func (s *Store) Tail(ctx context.Context, stream bus.Stream, from uint64) iter.Seq2[Stored, error] {
	return s.tail(ctx, s.streams[stream], jetstream.ConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: from,
	})
}

// Tailing reports whether a stream's only Tail has a consumer at present.
func (s *Store) Tailing(stream bus.Stream) bool {
	_, ok := s.consuming.Load(s.pool.StreamName(stream))
	return ok
}

// tail is an ordered consumer that does its own pulling. The library's takes any
// empty message with a Status header for the server's, and starts over at it for
// ever, so one such publish would block an inbox for good. Here a stored message
// is one with a delivery's reply subject, which no publisher can forge.
func (s *Store) tail(ctx context.Context, stream jetstream.Stream, cfg jetstream.ConsumerConfig) iter.Seq2[Stored, error] {
	cfg.AckPolicy = jetstream.AckNonePolicy
	cfg.MemoryStorage = true
	cfg.Replicas = 1
	cfg.InactiveThreshold = consumerIdle
	return func(yield func(Stored, error) bool) {
		for {
			var skipped error
			err := s.consume(ctx, stream, &cfg, func(msg Stored) bool {
				if msg.Seq < cfg.OptStartSeq { // A replica that lags may start early.
					return true
				}
				if msg.Seq > cfg.OptStartSeq {
					skipped = confirmGone(ctx, stream, cfg.OptStartSeq)
					if skipped != nil {
						return false
					}
				}
				cfg.DeliverPolicy = jetstream.DeliverByStartSequencePolicy
				cfg.OptStartSeq = msg.Seq + 1
				cfg.OptStartTime = nil
				return yield(msg, nil)
			})
			err = cmp.Or(skipped, err)
			if errors.Is(err, errConsumerBroken) {
				err = s.checkSame(ctx, stream)
				if err == nil {
					continue
				}
			}
			if err != nil {
				yield(Stored{}, fmt.Errorf("follow stream %s: %w", stream.CachedInfo().Config.Name, err))
			}
			return
		}
	}
}

var errConsumerBroken = errors.New("the consumer has lost a message or gone silent")

// confirmGone returns nil if the leader too lacks a message that a replica passed
// over. Streams with direct gets are exempt: gaps are usual there, and any replica answers.
func confirmGone(ctx context.Context, stream jetstream.Stream, seq uint64) error {
	if cfg := stream.CachedInfo().Config; seq == 0 || cfg.Replicas < 2 || cfg.AllowDirect {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, pullSilence)
	defer cancel()
	if _, err := stream.GetMsg(ctx, seq); !errors.Is(err, jetstream.ErrMsgNotFound) {
		return errConsumerBroken
	}
	return nil
}

// checkSame returns an error unless a position in a stream still means what it did.
func (s *Store) checkSame(ctx context.Context, stream jetstream.Stream) error {
	if !wakeup.Sleep(ctx, retryPause) {
		return ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, replaceTimeout)
	defer cancel()
	info, err := s.info(ctx, stream.CachedInfo().Config.Name)
	if err == nil && !info.Created.Equal(stream.CachedInfo().Created) {
		return errors.New("it has been deleted and created again")
	}
	return err
}

// leaderHas reports whether the leader of a replicated stream has got as far as a sequence.
func (s *Store) leaderHas(ctx context.Context, stream jetstream.Stream, seq uint64) bool {
	if seq == 0 || !s.clustered() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, firstRetry)
	defer cancel()
	info, err := s.info(ctx, stream.CachedInfo().Config.Name)
	return err == nil && info.State.Msgs > 0 && info.State.LastSeq >= seq
}

// consume runs one consumer until take returns false, or something fails. take
// keeps cfg.OptStartSeq at the next sequence.
//
// The consumer lives on any one replica. If that dies it falls silent, and if it is
// cut off from the leader it answers that there is nothing new. Either way it is replaced.
func (s *Store) consume(ctx context.Context, stream jetstream.Stream, cfg *jetstream.ConsumerConfig, take func(Stored) bool) error {
	creating, cancel := context.WithTimeout(ctx, replaceTimeout)
	defer cancel()
	consumer, err := untilAnswered(creating, func(ctx context.Context) (jetstream.Consumer, error) {
		return stream.CreateConsumer(ctx, *cfg)
	})
	if transport.HasCode(err, codeMaxConsumers) {
		return fmt.Errorf("raise the account's max_consumers, since each worker needs one on this stream: %w", err)
	}
	if err != nil {
		return err
	}
	info := consumer.CachedInfo()
	inbox := s.nc.NewInbox() + "."
	messages := make(chan *nats.Msg, 2*pullBatch)
	defer s.nc.Publish("$JS.API.CONSUMER.DELETE."+info.Stream+"."+info.Name, nil) //nolint:errcheck // It lapses anyway.
	sub, err := s.nc.ChanSubscribe(inbox+"*", messages)
	if err != nil {
		return err
	}
	defer sub.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	next := "$JS.API.CONSUMER.MSG.NEXT." + info.Stream + "." + info.Name
	batch := min(pullBatch, cmp.Or(info.Config.MaxRequestBatch, pullBatch))
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, batch, max(pullBytes, 2*s.nc.MaxPayload()), pullExpiry)
	p := puller{batch: batch, messages: messages, silence: time.NewTimer(pullSilence), take: take}
	defer p.silence.Stop()
	s.consuming.Store(info.Stream, true)
	defer s.consuming.Delete(info.Stream)
	idle := false
	for n := 0; !p.done; n++ {
		reply := inbox + strconv.Itoa(n)
		if err := s.nc.PublishRequest(next, reply, request); err != nil {
			return err
		}
		// After an empty pull, ask the leader. If it has the next message, this pull must bring that.
		owed := idle && s.leaderHas(ctx, stream, cfg.OptStartSeq)
		before := p.delivered
		if err := p.receive(ctx, reply); err != nil {
			return err
		}
		idle = p.delivered == before
		if idle && owed {
			return errConsumerBroken
		}
	}
	return nil
}

// puller receives one consumer's messages, and checks that none is lost on the way.
type puller struct {
	batch     int
	messages  <-chan *nats.Msg
	silence   *time.Timer
	take      func(Stored) bool
	delivered uint64
	done      bool
}

// receive takes the messages of one pull, whose statuses come on reply.
func (p *puller) receive(ctx context.Context, reply string) error {
	for left := p.batch; left > 0 && !p.done; {
		var msg *nats.Msg
		p.silence.Reset(pullSilence)
		select {
		case msg = <-p.messages:
		case <-p.silence.C:
			return errConsumerBroken
		case <-ctx.Done():
			return ctx.Err()
		}
		meta, err := msg.Metadata()
		switch status := msg.Header.Get("Status"); {
		case err == nil && meta.Sequence.Consumer == p.delivered+1:
			p.delivered++
			left--
			p.done = !p.take(Stored{
				Seq: meta.Sequence.Stream, Time: meta.Timestamp, Subject: msg.Subject, Header: msg.Header, Data: msg.Data,
			})
		case err == nil:
			return errConsumerBroken
		case msg.Subject != reply: // The end of an earlier pull.
		case status == "408", status == "409" && left < p.batch: // It expired, or reached its bytes.
			return nil
		case status == "409" && strings.HasPrefix(msg.Header.Get("Description"), "Exceeded"):
			// The request is over a limit, so another consumer would fare no better.
			return fmt.Errorf("the server refuses to deliver messages: %s", msg.Header.Get("Description"))
		default:
			return errConsumerBroken
		}
	}
	return nil
}
