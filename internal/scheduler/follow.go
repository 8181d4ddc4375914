package scheduler

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/scheduler/backup"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

// follower applies the ledger to a session's state as the records arrive.
type follower struct {
	*session
	reader  ledger.Reader
	records <-chan stored
	// applied is the last record of the last whole commit. A snapshot must not be taken at a
	// later one, since no reader could go on from there if the rest of that commit came.
	applied ledger.Head
	// since is when the follower had caught up.
	since time.Time
}

type stored struct {
	streams.Stored
	err error
}

// follow loads a snapshot, replays the ledger after it, closes caughtUp, and goes on applying commits until
// held is closed and this worker's takeover is in the ledger.
func (s *session) follow(ctx context.Context, caughtUp chan<- struct{}, held <-chan struct{}) error {
	loaded, err := backup.Load(ctx, s.store, s.core(ctx), func(err error) { s.Log.Warn().Err(err).Msg("passing over a snapshot") })
	if err != nil && s.reconnected() {
		return errReconnect
	}
	if err != nil {
		return err
	}
	from := loaded.Head
	s.state, s.head, s.keeper = loaded.State, from, newKeeper(s, loaded.Time)
	var reading sync.WaitGroup
	defer reading.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	records := make(chan stored, 16)
	reading.Go(func() {
		for msg, err := range s.store.Tail(ctx, bus.Ledger, from.Seq+1) {
			if !send(ctx, records, stored{msg, err}) {
				return
			}
		}
	})
	f := &follower{session: s, records: records, reader: ledger.Reader{Head: from}, applied: from}
	if err := f.catchUp(ctx); err != nil {
		return err
	}
	if err := f.noteFormat(ctx); err != nil {
		return err
	}
	f.since = time.Now()
	close(caughtUp)
	for {
		select {
		case record := <-records:
			if err := f.apply(ctx, record); err != nil {
				return err
			}
		case <-held:
			if err := f.takeOver(ctx); !errors.Is(err, ledger.ErrDeposed) {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (f *follower) apply(ctx context.Context, record stored) error {
	if record.err != nil {
		return record.err
	}
	if record.Seq != f.head.Seq+1 {
		if err := f.checkTrim(ctx); err != nil {
			return err
		}
	}
	f.keeper.grow(len(record.Data))
	if f.olderFormat.Load() {
		f.olderFormat.Store(ledger.Older(record.Data))
	}
	commit, err := f.reader.Read(record.Seq, record.Data)
	if err != nil && f.reconnected() {
		return errReconnect // Only a fresh session can tell damage from a store that went back.
	}
	if err != nil {
		return err
	}
	if f.head = f.reader.Head; commit == nil {
		return nil
	}
	if err := f.state.Replay(commit); err != nil {
		return fmt.Errorf("%w: %w", ledger.ErrUnreadable, err)
	}
	f.applied = f.head
	return nil
}

// noteFormat reads the last record again, since a snapshot may have stood in for it.
func (f *follower) noteFormat(ctx context.Context) error {
	if f.head.Seq == 0 {
		return nil
	}
	last, err := within(ctx, openLimit, func(ctx context.Context) ([]byte, error) { return f.store.LedgerRecord(ctx, f.head.Seq) })
	// A record that is gone has been trimmed behind later ones, whose format apply will see.
	f.olderFormat.Store(last == nil || ledger.Older(last))
	return err
}

// checkTrim tells a trim, after which a new session loads a snapshot, from damage.
func (f *follower) checkTrim(ctx context.Context) error {
	held, err := within(ctx, openLimit, func(ctx context.Context) (streams.Extent, error) { return f.store.Extent(ctx, bus.Ledger) })
	if err == nil && held.First > f.head.Seq+1 {
		return backup.ErrTrimmed
	}
	return err
}

func (f *follower) catchUp(ctx context.Context) error {
	last, err := f.lastFrom(ctx, bus.Ledger, f.head.Seq)
	if err != nil {
		return err
	}
	if last < f.head.Seq {
		return errors.New("the ledger has gone back in time")
	}
	if last > f.head.Seq {
		// A consumer would wait for ever on a ledger that has been emptied.
		next, err := within(ctx, openLimit, func(ctx context.Context) ([]byte, error) { return f.store.LedgerRecord(ctx, last) })
		if err != nil {
			return err
		}
		if next == nil {
			if err := f.checkTrim(ctx); err != nil {
				return err
			}
			return fmt.Errorf("%w: its last record, %d, is missing; restore the store from a backup", ledger.ErrUnreadable, last)
		}
	}
	for f.head.Seq < last {
		select {
		case record := <-f.records:
			if err := f.apply(ctx, record); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// takeOver commits, which fences the previous writer out. It returns
// ledger.ErrDeposed if that writer got a commit in first.
func (f *follower) takeOver(ctx context.Context) error {
	// The events stream is read first. It can then only seem ahead of the ledger if it is.
	found := core.Streams{Followed: time.Since(f.since) > time.Second}
	var errs [2]error
	found.LastEvent, errs[0] = f.last(ctx, bus.Events)
	errs[1] = f.catchUp(ctx)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	looking, cancel := context.WithTimeout(ctx, openLimit)
	defer cancel()
	cursor, at := f.state.Cursor(), f.head.Decided
	found.Inbox.Submissions, at.Submissions, errs[0] = f.store.Decided(looking, bus.Submissions, cursor.Submissions, at.Submissions)
	found.Inbox.Control, at.Control, errs[1] = f.store.Decided(looking, bus.Control, cursor.Control, at.Control)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	f.keeper.note(f.applied)
	f.term = f.ID + "/" + rand.Text()[:8]
	commit := f.state.Takeover(time.Now(), found, f.Encoding)
	if commit.Cursor != f.state.Cursor() {
		f.Log.Warn().Msg("the inbox was made anew or has lost its tail; reading it from the first message that is not decided")
	}
	f.head.Decided = at
	if err := f.commit(ctx, commit); err != nil {
		f.head = f.reader.Head
		return err
	}
	f.firstEvent, f.found = commit.FirstEvent, found
	defer f.keeper.note(f.head)
	return f.state.Replay(commit)
}
