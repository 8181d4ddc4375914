package scheduler

import (
	"context"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/scheduler/ledger"
	"github.com/billet-sched/billet/pkg/bus"
)

// JetStream cannot fence a purge, so a deposed writer's may still arrive. Each trim here removes
// only what a successor does not need either, provided that the store has not gone back in time.
// That is checked just before the trim: by a record's id or a message's time, and by the
// connection, since a store goes back only while its server is down.

// trimPoint is the position of a snapshot that has been the older one.
type trimPoint struct {
	ledger.Label
	// publishedAt is when the events stream was first found to have the events before it.
	publishedAt time.Time
}

// inbox is where one inbox stream stands at a label.
type inbox struct {
	stream bus.Stream
	// cursor is the last message that was decided, and stored is when the server stored it.
	cursor uint64
	stored int64
}

func inboxes(at ledger.Label) []inbox {
	return []inbox{
		{bus.Submissions, at.Cursor.Submissions, at.Head.Decided.Submissions},
		{bus.Control, at.Cursor.Control, at.Head.Decided.Control},
	}
}

// checkStillWriter returns an error unless the ledger holds this writer's last commit.
func (c *compactor) checkStillWriter(ctx context.Context) error {
	head := c.committed.Load().Head
	record, err := c.store.LedgerRecord(ctx, head.Seq)
	switch {
	case c.reconnected():
		return errReconnect
	case err == nil && !head.Is(record):
		return ledger.ErrDeposed
	}
	return err
}

// trimLedger trims up to the furthest point whose events are on disk, since until then
// the ledger is what they would be refilled from.
func (c *compactor) trimLedger(ctx context.Context) error {
	if len(c.trimPoints) == 0 {
		return nil
	}
	last, err := c.lastSeq(ctx, bus.Events, 0)
	if err != nil {
		return err
	}
	wait := c.Storage.EventsSync
	if !c.store.Async(bus.Events) {
		wait = 0 // They are as safe as the ledger is.
	}
	furthest := -1
	for i := range c.trimPoints {
		p := &c.trimPoints[i]
		switch {
		case last+1 < p.NextEvent:
			p.publishedAt = time.Time{}
		case p.publishedAt.IsZero():
			p.publishedAt = time.Now()
		case time.Since(p.publishedAt) >= wait && p.Head.Seq <= c.older.Head.Seq:
			furthest = i
		}
	}
	if furthest < 0 {
		return nil
	}
	// The snapshot's own record stays, to prove that the snapshot belongs to this ledger.
	before := c.trimPoints[furthest].Head.Seq
	if err := c.checkStillWriter(ctx); err != nil {
		return err
	}
	if err := c.store.Trim(ctx, bus.Ledger, before); err != nil {
		return err
	}
	c.trimPoints = slices.Delete(c.trimPoints, 0, furthest+1)
	return nil
}

// trimInbox removes the messages that had been decided at a label.
func (c *compactor) trimInbox(ctx context.Context, at ledger.Label) error {
	for _, inbox := range inboxes(at) {
		stored, err := c.store.StoredAt(ctx, inbox.stream, inbox.cursor)
		if err != nil {
			return err
		}
		// It is trimmed already, or the sequence has since gone to another message.
		if stored == 0 || stored != inbox.stored {
			continue
		}
		if err := c.checkStillWriter(ctx); err != nil {
			return err
		}
		if err := c.store.Trim(ctx, inbox.stream, inbox.cursor+1); err != nil {
			return err
		}
	}
	return nil
}
