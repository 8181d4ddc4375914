package client

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/billet-sched/billet/internal/protocol"
)

// A shared message is kept far below the limits that a worker sets on a message's
// values and tasks, and on the refusals that it remembers, so that no document is
// refused for its company.
const (
	maxSharedDocuments = 256
	maxSharedBytes     = 512 << 10
	// sharedOverhead is more than the headers and the start of the array take.
	sharedOverhead = 128
)

// gatherer keeps one submission message on its way to the inbox. Documents that come
// meanwhile share the next, so messages fill only under load and nothing waits on a timer.
type gatherer struct {
	mu      sync.Mutex
	busy    bool
	waiting []*parcel
}

// parcel is one call's document.
type parcel struct {
	ctx context.Context
	// alone is the message that holds only this document.
	alone *nats.Msg
	began time.Time
	// shipment and index are set under the gatherer's lock, once it is too late to withdraw.
	shipment *shipment
	index    int
	// decided is closed once the shipment has its result.
	decided chan struct{}
}

// shipment is one message.
type shipment struct {
	parcels []*parcel
	ctx     context.Context
	// cancel is called once no call waits any more. It is nil for a lone parcel, whose context rules.
	cancel context.CancelFunc
	// since is when the wait for a silent pool began.
	since time.Time

	// left counts the calls that have given up. It and sequence are under the gatherer's lock.
	left     int
	sequence uint64

	rejections []protocol.Rejection
	err        error
}

// deliver stores a document, alone or with others, and waits for the decision on it. The
// error is a *RejectedError, matches ErrStored or ErrUnconfirmed, or means that nothing was stored.
func (c *Client) deliver(ctx context.Context, msg *nats.Msg) (sequence uint64, document int, err error) {
	p, g := &parcel{ctx: ctx, alone: msg, began: time.Now(), decided: make(chan struct{})}, &c.gatherer
	g.mu.Lock()
	g.waiting = append(g.waiting, p)
	var own *shipment
	if !g.busy {
		own = g.next(0, false)
	}
	g.mu.Unlock()
	if own != nil {
		c.ship(own)
	}
	select {
	case <-p.decided:
	case <-ctx.Done():
		if sequence, err := g.withdraw(p); err != nil {
			return sequence, p.index, err
		}
		<-p.decided
	}
	s := p.shipment
	for _, rejection := range s.rejections {
		if rejection.Document == p.index {
			return s.sequence, p.index, &RejectedError{Sequence: s.sequence, Document: p.index, Reason: rejection.Reason}
		}
	}
	return s.sequence, p.index, s.err
}

// withdraw ends a call whose context has ended, and says how far its document has got.
// It returns no error if the result is there or on its way.
func (g *gatherer) withdraw(p *parcel) (sequence uint64, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	s, err := p.shipment, p.ctx.Err()
	if s == nil {
		g.waiting = slices.DeleteFunc(g.waiting, func(other *parcel) bool { return other == p })
		return 0, err
	}
	if s.cancel == nil {
		return 0, nil
	}
	select {
	case <-p.decided:
		return 0, nil
	default:
	}
	if s.left++; s.left == len(s.parcels) {
		s.cancel()
	}
	if s.sequence == 0 {
		return 0, unconfirmedIf(true, err)
	}
	return s.sequence, errorOf(err.Error(), err, ErrStored)
}

// next takes the oldest parcel, and those after it that fit in room bytes with it. It
// returns nil if none waits. The caller holds mu.
func (g *gatherer) next(room int, inOutage bool) *shipment {
	if g.busy = len(g.waiting) > 0; !g.busy {
		return nil
	}
	n := 1
	for room -= len(g.waiting[0].alone.Data); n < min(len(g.waiting), maxSharedDocuments); n++ {
		if room -= len(g.waiting[n].alone.Data); room < 0 {
			break
		}
	}
	s := &shipment{parcels: slices.Clone(g.waiting[:n]), ctx: g.waiting[0].ctx, since: time.Now()}
	g.waiting = slices.Delete(g.waiting, 0, n)
	if n > 1 {
		s.ctx, s.cancel = context.WithCancel(context.Background())
	}
	if inOutage {
		// These have sat out the same silence as the message before.
		s.since = s.parcels[n-1].began
	}
	for i, p := range s.parcels {
		p.shipment, p.index = s, i
	}
	return s
}

// ship sets the next message off as soon as its own is stored, and then asks once for all its outcomes.
func (c *Client) ship(s *shipment) {
	sequence, err := c.storeSince(s.ctx, s.message(), s.since)
	of := protocol.Cursor{Submissions: sequence}
	c.stored(of)
	g, room := &c.gatherer, c.sharedRoom()
	g.mu.Lock()
	s.sequence = sequence
	if next := g.next(room, isOutage(err) || errors.Is(err, nats.ErrTimeout)); next != nil {
		go c.ship(next)
	}
	g.mu.Unlock()
	if s.err = err; err == nil {
		s.rejections, s.err = c.rejections(s.ctx, of)
	}
	for _, p := range s.parcels {
		close(p.decided)
	}
	if s.cancel != nil {
		s.cancel()
	}
}

func (c *Client) sharedRoom() int {
	return int(min(c.nc.MaxPayload(), maxSharedBytes)) - sharedOverhead
}

func (s *shipment) message() *nats.Msg {
	first := s.parcels[0].alone
	if len(s.parcels) == 1 {
		return first
	}
	msg := &nats.Msg{Subject: first.Subject, Header: first.Header}
	msg.Data = binary.BigEndian.AppendUint16([]byte{msgpcode.Array16}, uint16(len(s.parcels)))
	for _, p := range s.parcels {
		msg.Data = append(msg.Data, p.alone.Data...)
	}
	return msg
}
