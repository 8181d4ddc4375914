package scheduler

import (
	"context"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/scheduler/ledger"
	"github.com/billet-sched/billet/pkg/bus"
)

// JetStream cannot fence a purge. So each trim here stays right whoever writes by the
// time that it arrives, provided that the history is the same, and that is checked last
// thing before it: by a record's id or a message's time, and by the connection, since a
// store goes back only while its server is down.

// mark is a snapshot that has been the older one.
type mark struct {
	ledger.Label
	// seen is when the events stream was first found to have the events before it.
	seen time.Time
}

// inbox is where one inbox stream stands at a label.
type inbox struct {
	stream bus.Stream
	cursor uint64
	stored int64
}

func inboxes(at ledger.Label) []inbox {
	return []inbox{
		{bus.Submissions, at.Cursor.Submissions, at.Head.Decided.Submissions},
		{bus.Control, at.Cursor.Control, at.Head.Decided.Control},
	}
}

// stillWriting returns an error unless the ledger holds this writer's last commit.
func (k *keeper) stillWriting(ctx context.Context) error {
	head := k.committed.Load().Head
	record, err := k.store.LedgerRecord(ctx, head.Seq)
	switch {
	case k.reconnected():
		return errReconnect
	case err == nil && !head.Is(record):
		return ledger.ErrDeposed
	}
	return err
}

// trimLedger trims up to the furthest mark whose events are on disk, since until then
// the ledger is what they would be refilled from.
func (k *keeper) trimLedger(ctx context.Context) error {
	if len(k.marks) == 0 {
		return nil
	}
	last, err := k.last(ctx, bus.Events)
	if err != nil {
		return err
	}
	wait := k.Storage.EventsSync
	if !k.store.Async(bus.Events) {
		wait = 0 // They are as safe as the ledger is.
	}
	ripe := -1
	for i := range k.marks {
		switch m := &k.marks[i]; {
		case last+1 < m.NextEvent:
			m.seen = time.Time{}
		case m.seen.IsZero():
			m.seen = time.Now()
		case time.Since(m.seen) >= wait && m.Head.Seq <= k.older.Head.Seq:
			ripe = i
		}
	}
	if ripe < 0 {
		return nil
	}
	// The record at the snapshot stays, as proof of its history.
	before := k.marks[ripe].Head.Seq
	if err := k.stillWriting(ctx); err != nil {
		return err
	}
	if err := k.store.Trim(ctx, bus.Ledger, before); err != nil {
		return err
	}
	k.marks = slices.Delete(k.marks, 0, ripe+1)
	return nil
}

// trimInbox removes the messages that had been decided at a label.
func (k *keeper) trimInbox(ctx context.Context, at ledger.Label) error {
	for _, inbox := range inboxes(at) {
		stored, err := k.store.StoredAt(ctx, inbox.stream, inbox.cursor)
		if err != nil {
			return err
		}
		// It is trimmed already, or the sequence has since gone to another message.
		if stored == 0 || stored != inbox.stored {
			continue
		}
		if err := k.stillWriting(ctx); err != nil {
			return err
		}
		if err := k.store.Trim(ctx, inbox.stream, inbox.cursor+1); err != nil {
			return err
		}
	}
	return nil
}
