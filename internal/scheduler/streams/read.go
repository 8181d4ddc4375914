package streams

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/pkg/bus"
)

// Stored is a message in a stream. Only Tail sets Time.
type Stored struct {
	Seq     uint64
	Time    time.Time
	Subject string
	Header  nats.Header
	Data    []byte
}

// Read returns up to limit messages of the events or activity stream, from a
// sequence on, without making a consumer. They total at most maxBytes, unless
// there is only one.
func (s *Store) Read(ctx context.Context, stream bus.Stream, from uint64, limit, maxBytes int) ([]Stored, error) {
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
	size := 0
	for {
		msg, err := sub.NextMsgWithContext(ctx)
		if err != nil {
			return nil, fmt.Errorf("read the %s stream: %w", stream, err)
		}
		switch status := msg.Header.Get("Status"); {
		case status == "" || msg.Header.Get(jetstream.SequenceHeader) != "":
		case status == "204", status == "404": // the end of the batch; no such message yet
			return page, nil
		default:
			return nil, fmt.Errorf("read the %s stream: %s %s", stream, status, msg.Header.Get("Description"))
		}
		// The server stops only after passing max_bytes.
		size += len(msg.Data)
		if size > maxBytes && len(page) > 0 {
			return page, nil
		}
		seq, err := strconv.ParseUint(msg.Header.Get(jetstream.SequenceHeader), 10, 64)
		if err != nil {
			return nil, fmt.Errorf("read the %s stream: %w", stream, err)
		}
		page = append(page, Stored{Seq: seq, Subject: msg.Header.Get(jetstream.SubjectHeader), Header: msg.Header, Data: msg.Data})
	}
}

// LedgerRecord reads one record from the ledger's leader. It returns nil if the
// ledger does not hold that sequence.
func (s *Store) LedgerRecord(ctx context.Context, seq uint64) ([]byte, error) {
	msg, err := s.getMsg(ctx, bus.Ledger, seq)
	// A deposed leader misses the newest records. A record that is there is always right.
	if errors.Is(err, jetstream.ErrMsgNotFound) && s.streams[bus.Ledger].CachedInfo().Config.Replicas > 1 {
		msg, err = s.rereadLedger(ctx, seq)
	}
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read ledger record %d: %w", seq, err)
	}
	return msg.Data, nil
}

// rereadLedger asks for a record until it comes, if the true leader's extent includes it. A
// damaged record never comes, so it gives up once no deposed leader can be answering any more.
func (s *Store) rereadLedger(ctx context.Context, seq uint64) (*jetstream.RawStreamMsg, error) {
	info, err := s.info(ctx, s.pool.StreamName(bus.Ledger))
	if err != nil {
		return nil, err
	}
	expected := info.State.FirstSeq <= seq && seq <= info.State.LastSeq
	deadline := time.Now().Add(quorumWindow)
	for {
		msg, err := s.getMsg(ctx, bus.Ledger, seq)
		if !errors.Is(err, jetstream.ErrMsgNotFound) || !expected || time.Now().After(deadline) {
			return msg, err
		}
		wakeup.Sleep(ctx, retryPause)
	}
}

func (s *Store) getMsg(ctx context.Context, stream bus.Stream, seq uint64) (*jetstream.RawStreamMsg, error) {
	return untilAnswered(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return s.streams[stream].GetMsg(ctx, seq)
	})
}

// StoredAt returns when a message was stored, in nanoseconds of the server's clock,
// or zero if the stream does not hold it.
func (s *Store) StoredAt(ctx context.Context, stream bus.Stream, seq uint64) (int64, error) {
	if seq == 0 {
		return 0, nil
	}
	msg, err := s.getMsg(ctx, stream, seq)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return 0, nil
	}
	if err != nil {
		return 0, fmt.Errorf("read message %d of the %s stream: %w", seq, stream, err)
	}
	return msg.Time.UnixNano(), nil
}

// messagesOn yields the messages on a subject, one request at a time.
func messagesOn(ctx context.Context, stream jetstream.Stream, subject string) iter.Seq2[*jetstream.RawStreamMsg, error] {
	const limit = 10 * time.Second
	return func(yield func(*jetstream.RawStreamMsg, error) bool) {
		next := uint64(1)
		for {
			asking, cancel := context.WithTimeout(ctx, limit)
			msg, err := untilAnswered(asking, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
				return stream.GetMsg(ctx, next, jetstream.WithGetMsgSubject(subject))
			})
			cancel()
			if errors.Is(err, jetstream.ErrMsgNotFound) {
				return
			}
			if !yield(msg, err) || err != nil {
				return
			}
			next = msg.Sequence + 1
		}
	}
}
