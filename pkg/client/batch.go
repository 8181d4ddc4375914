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

// A batch is kept far below the limits that a worker sets on a message's values and tasks,
// and on the rejections that it remembers, so that no document is rejected for being in one.
const (
	maxBatchDocuments = 256
	maxBatchBytes     = 512 << 10
	// batchOverhead is more than the headers and the start of the array take.
	batchOverhead = 128
)

// batcher keeps one submission message in flight to the inbox. Documents that come
// meanwhile share the next, so batches form only under load and nothing waits on a timer.
type batcher struct {
	mu      sync.Mutex
	busy    bool
	waiting []*batchItem
}

// batchItem is one Submit call's document.
type batchItem struct {
	ctx context.Context
	// msg holds only this document.
	msg   *nats.Msg
	began time.Time
	// batch and index are set under the batcher's lock, once it is too late to withdraw.
	batch *batch
	index int
	// decided is closed once the batch has its result.
	decided chan struct{}
}

// batch is the documents that go in one message.
type batch struct {
	items []*batchItem
	ctx   context.Context
	// cancel is called once no call waits any more. It is nil for a batch of one, which has its call's context.
	cancel context.CancelFunc
	// since is when the timeout for a silent pool starts.
	since time.Time

	// withdrawn counts the calls that have given up. It and sequence are under the batcher's lock.
	withdrawn int
	sequence  uint64

	// The result may be read once the items are decided.
	rejections []protocol.Rejection
	err        error
}

// deliver stores a document, alone or with others, and waits for the decision on it. The
// error is a *RejectedError, matches ErrStored or ErrUnconfirmed, or means that nothing was stored.
func (c *Client) deliver(ctx context.Context, msg *nats.Msg) (sequence uint64, document int, err error) {
	item := &batchItem{ctx: ctx, msg: msg, began: time.Now(), decided: make(chan struct{})}
	if own := c.batcher.add(item); own != nil {
		c.sendBatch(own)
	}
	select {
	case <-item.decided:
	case <-ctx.Done():
		sequence, err := c.batcher.withdraw(item)
		if err != nil {
			return sequence, item.index, err
		}
		<-item.decided
	}
	sent := item.batch
	for _, rejection := range sent.rejections {
		if rejection.Document == item.index {
			return sent.sequence, item.index, &RejectedError{Sequence: sent.sequence, Document: item.index, Reason: rejection.Reason, code: rejection.Code}
		}
	}
	return sent.sequence, item.index, sent.err
}

// add queues an item. If no message is in flight, it returns a batch for the caller to send.
func (b *batcher) add(item *batchItem) *batch {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = append(b.waiting, item)
	if b.busy {
		return nil
	}
	return b.nextBatch(0, false)
}

// withdraw ends a call whose context has ended, and says how far its document has got.
// It returns no error if the result is there or on its way.
func (b *batcher) withdraw(item *batchItem) (sequence uint64, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	err = item.ctx.Err()
	sent := item.batch
	if sent == nil {
		b.waiting = slices.DeleteFunc(b.waiting, func(other *batchItem) bool { return other == item })
		return 0, err
	}
	if sent.cancel == nil {
		return 0, nil
	}
	select {
	case <-item.decided:
		return 0, nil
	default:
	}
	sent.withdrawn++
	if sent.withdrawn == len(sent.items) {
		sent.cancel()
	}
	if sent.sequence == 0 {
		return 0, unconfirmedIf(true, err)
	}
	return sent.sequence, errorOf(err.Error(), err, ErrStored)
}

// nextBatch takes the oldest item, and those after it that fit in room bytes with it. It
// returns nil if none waits. The caller holds mu.
func (b *batcher) nextBatch(room int, inOutage bool) *batch {
	b.busy = len(b.waiting) > 0
	if !b.busy {
		return nil
	}
	n := 0
	for _, item := range b.waiting {
		room -= len(item.msg.Data)
		if n > 0 && room < 0 || n == maxBatchDocuments {
			break
		}
		n++
	}
	next := &batch{items: slices.Clone(b.waiting[:n]), ctx: b.waiting[0].ctx, since: time.Now()}
	b.waiting = slices.Delete(b.waiting, 0, n)
	if n > 1 {
		next.ctx, next.cancel = context.WithCancel(context.Background())
	}
	if inOutage {
		// These calls have waited through the same outage as the batch before, and that counts.
		next.since = next.items[n-1].began
	}
	for i, item := range next.items {
		item.batch = next
		item.index = i
	}
	return next
}

// sendBatch stores a batch, starts the next one, and then asks once for all its outcomes.
func (c *Client) sendBatch(sent *batch) {
	sequence, err := c.storeInInbox(sent.ctx, sent.message(), sent.since)
	position := protocol.Cursor{Submissions: sequence}
	c.noteStored(position)

	room := c.batchRoom()
	inOutage := isOutage(err) || errors.Is(err, nats.ErrTimeout)
	c.batcher.mu.Lock()
	sent.sequence = sequence
	next := c.batcher.nextBatch(room, inOutage)
	c.batcher.mu.Unlock()
	if next != nil {
		go c.sendBatch(next)
	}

	if err == nil {
		sent.rejections, err = c.rejections(sent.ctx, position)
	}
	sent.err = err
	for _, item := range sent.items {
		close(item.decided)
	}
	if sent.cancel != nil {
		sent.cancel()
	}
}

func (c *Client) batchRoom() int {
	return int(min(c.nc.MaxPayload(), maxBatchBytes)) - batchOverhead
}

// message joins the documents, which are encoded already, into a MessagePack array.
func (b *batch) message() *nats.Msg {
	first := b.items[0].msg
	if len(b.items) == 1 {
		return first
	}
	msg := &nats.Msg{Subject: first.Subject, Header: first.Header}
	msg.Data = binary.BigEndian.AppendUint16([]byte{msgpcode.Array16}, uint16(len(b.items)))
	for _, item := range b.items {
		msg.Data = append(msg.Data, item.msg.Data...)
	}
	return msg
}
