package streams

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/bus"
)

// ErrFenced means that a stream's last sequence was not the one expected. Any
// other error from an append leaves its outcome unknown.
var ErrFenced = errors.New("the stream has moved on")

// AppendLedger stores a record, if the ledger's last sequence is after.
func (s *Store) AppendLedger(ctx context.Context, record []byte, after uint64) error {
	msg := nats.NewMsg(ledgerSubject(s.pool))
	msg.Data = record
	return s.Append(ctx, []*nats.Msg{msg}, after)
}

// AppendEvents is Append for the events stream. If NATS refuses one message, it reports only
// that the rest are out of sequence. So that one is sent again alone, to learn why it was refused.
func (s *Store) AppendEvents(ctx context.Context, msgs []*nats.Msg, after uint64) error {
	err := s.Append(ctx, msgs, after)
	if !errors.Is(err, ErrFenced) {
		return err
	}
	last, err := s.LastFrom(ctx, bus.Events, 0)
	if err == nil && last >= after && last-after < uint64(len(msgs)) {
		refused := msgs[last-after]
		err = s.Append(ctx, []*nats.Msg{refused}, last)
	}
	return cmp.Or(err, ErrFenced)
}

// Append stores messages at the sequences that follow after. Each is fenced on
// the one before it, so only the last needs an acknowledgement.
//
// That is safe only if every writer would put the same message at a given
// sequence, or if there is just one message.
func (s *Store) Append(ctx context.Context, msgs []*nats.Msg, after uint64) error {
	for i, msg := range msgs {
		msg.Header.Set(jetstream.ExpectedLastSeqHeader, strconv.FormatUint(after+uint64(i), 10))
	}
	last := len(msgs) - 1
	for _, msg := range msgs[:last] {
		if err := s.nc.PublishMsg(msg); err != nil {
			return err
		}
	}
	reply, err := s.nc.RequestMsgWithContext(ctx, msgs[last])
	if err != nil {
		return err
	}
	_, err = transport.Acknowledgement(reply)
	if wrongSequence(err) {
		return ErrFenced
	}
	return err
}

// wrongSequence reports whether a message was refused for the sequence that it expected.
func wrongSequence(err error) bool {
	return transport.HasCode(err, jetstream.JSErrCodeStreamWrongLastSequence) ||
		transport.HasCode(err, jetstream.JSErrCodeStreamWrongLastSequenceConstant)
}
