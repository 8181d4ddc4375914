package logstore

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/logbatch"
	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// Requests are gathered for gatherTime, or until they hold gatherBytes, and then stored together.
	gatherTime  = 100 * time.Millisecond
	gatherBytes = 256 << 10
	// NATS drops the requests that wait beyond these limits, and their hosts send them again.
	maxWaiting, maxWaitingBytes = 32 << 10, 32 << 20
	// sharedMessage bounds a message on a shared subject, since reading one attempt unpacks all of it.
	sharedMessage = 128 << 10
)

// request is one host's batch.
type request struct {
	host, replyTo string
	pages         []protocol.LogPage
}

// Serve stores what hosts send, until ctx ends. The connection, which the streams use too, must not be the ledger's.
func (s *Store) Serve(ctx context.Context, conn *nats.Conn, streams *streams.Store) {
	s.conn = conn
	s.streams = streams
	close(s.serving)
	if err := s.serve(ctx); ctx.Err() == nil {
		s.Log.Error().Err(err).Msg("cannot store tasks' output")
	}
}

func (s *Store) serve(ctx context.Context) error {
	sub, err := s.conn.SubscribeSync(s.Pool.Chunk("*", protocol.OpLogsPut.Name()))
	if err != nil {
		return err
	}
	defer sub.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	if err := sub.SetPendingLimits(maxWaiting, maxWaitingBytes); err != nil {
		return err
	}
	// This applies the limits. After a failure, the first request tries again.
	opening, cancel := context.WithTimeout(ctx, streamTimeout)
	_, _ = s.open(opening, s.Limits.LogsBytes > 0)
	cancel()
	for {
		requests, err := s.gather(ctx, sub)
		if err != nil {
			return err
		}
		err = s.store(ctx, requests)
		if ctx.Err() != nil {
			err = &protocol.Failure{Code: protocol.Behind, Message: "the worker is handing over"}
		}
		for _, r := range requests {
			s.reply(r.replyTo, err)
		}
	}
}

// gather returns at least one request.
func (s *Store) gather(ctx context.Context, sub *nats.Subscription) (requests []request, err error) {
	waiting := ctx
	for size := 0; size < gatherBytes; {
		msg, err := sub.NextMsgWithContext(waiting)
		switch {
		case errors.Is(err, nats.ErrSlowConsumer):
			continue
		case err != nil && len(requests) > 0:
			return requests, nil
		case err != nil:
			return nil, err
		}
		r, ok := s.decode(msg)
		if !ok {
			continue
		}
		if len(requests) == 0 {
			var cancel context.CancelFunc
			waiting, cancel = context.WithTimeout(ctx, gatherTime)
			defer cancel()
		}
		requests = append(requests, r)
		for _, page := range r.pages {
			size += logbatch.Size(page)
		}
	}
	return requests, nil
}

func (s *Store) decode(msg *nats.Msg) (r request, ok bool) {
	_, r.host = naming.Sender(msg.Subject)
	r.replyTo = msg.Reply
	if !transport.OwnsReply(bus.AsHost(r.host).InboxPrefix(), r.replyTo) {
		return r, false
	}
	var body protocol.LogsRequest
	err := protocol.Decode(msg.Data, &body, &body.Version)
	if err == nil {
		r.pages, err = logbatch.Unpack(body.Batch)
	}
	if err != nil {
		s.reply(r.replyTo, &protocol.Failure{Code: protocol.BadQuery, Message: err.Error()})
	}
	return r, err == nil
}

func (s *Store) reply(to string, err error) {
	var reply any = protocol.EmptyReply{}
	if err != nil {
		failure, coded := errors.AsType[*protocol.Failure](err)
		if !coded {
			failure = &protocol.Failure{Code: protocol.Unavailable, Message: err.Error()}
		}
		reply = protocol.FailureReply{Failure: failure}
	}
	// A host that hears nothing asks again.
	_ = s.conn.Publish(to, codec.MustMarshal(reply))
}

// store stores all the requests' pages that the ledger knows of and that are new.
func (s *Store) store(ctx context.Context, requests []request) error {
	ctx, cancel := context.WithTimeout(ctx, streamTimeout)
	defer cancel()
	if err := s.DiskFull(); err != nil {
		return err
	}
	bySubject, err := s.admit(ctx, requests)
	if err != nil {
		return &protocol.Failure{Code: protocol.Behind, Message: err.Error()}
	}
	for subject, pages := range bySubject {
		if err := s.write(ctx, subject, pages); err != nil {
			s.reset()
			return err
		}
	}
	return nil
}

// admit returns by subject the pages of attempts that the ledger has on their sender.
func (s *Store) admit(ctx context.Context, requests []request) (map[string][]protocol.LogPage, error) {
	bySubject := map[string][]protocol.LogPage{}
	var unknown, resyncing bool
	err := s.InLoop(ctx, func(ledger Ledger) {
		resyncing = ledger.Resyncing()
		for _, r := range requests {
			for _, page := range r.pages {
				where, ok := ledger.Attempt(page.Task, page.Number)
				if !ok || where.Host != r.host || where.Key != page.Key {
					unknown = true
					continue
				}
				page.Fingerprint = where.Fingerprint
				subject := subjectOf(where.Owner, page)
				bySubject[subject] = append(bySubject[subject], page)
			}
		}
	})
	// A host does not send again what is passed over, so only a writer that knows every attempt may do that.
	switch {
	case err != nil || !unknown:
		return bySubject, err
	case resyncing:
		return nil, errors.New("the worker is still learning what the hosts have run")
	}
	return bySubject, s.Confirm(ctx)
}

// write stores the new pages among some, in as few messages as they fit in.
func (s *Store) write(ctx context.Context, subject string, pages []protocol.LogPage) error {
	limit := min(logbatch.MaxSize, transport.PartSize(s.conn))
	if strings.HasSuffix(accountOf(subject), ".small") {
		limit = min(limit, sharedMessage)
	}
	for len(pages) > 0 {
		var message []protocol.LogPage
		after := map[string]received{}
		for size := 0; len(pages) > 0; pages = pages[1:] {
			page := pages[0]
			size += logbatch.Size(page)
			if size > limit && len(message) > 0 {
				break
			}
			before, ok := after[page.Key]
			if !ok {
				before = s.received.get(page.Key)
			}
			if next, isNew := before.with(page); isNew && logbatch.Size(page) <= limit {
				message = append(message, page)
				after[page.Key] = next
			}
		}
		if len(message) == 0 {
			continue
		}
		if err := s.append(ctx, subject, logbatch.Pack(message)); err != nil {
			return err
		}
		s.received.set(after)
	}
	return nil
}
