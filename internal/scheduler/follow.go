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
	records <-chan tailed
	// applied is the last record of the last whole commit. A snapshot must not be taken at a
	// later one, since no reader could go on from there if the rest of that commit came.
	applied    ledger.Head
	caughtUpAt time.Time
}

// tailed is a record of the ledger, or the error that ended the reading.
type tailed struct {
	streams.Stored
	err error
}

// follow loads a snapshot, replays the ledger after it, and closes caughtUp. It goes on applying
// commits until leaseHeld is closed and this worker's takeover is in the ledger.
func (s *session) follow(ctx context.Context, caughtUp chan<- struct{}, leaseHeld <-chan struct{}) error {
	skipped := func(err error) { s.Log.Warn().Err(err).Msg("passing over a snapshot") }
	loaded, err := backup.Load(ctx, s.store, s.coreConfig(ctx), skipped)
	if err != nil && s.reconnected() {
		return errReconnect
	}
	if err != nil {
		return err
	}
	from := loaded.Head
	s.state = loaded.State
	s.head = from
	s.compactor = newCompactor(s, loaded.Time)

	var reading sync.WaitGroup
	defer reading.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	records := make(chan tailed, 16)
	reading.Go(func() {
		for msg, err := range s.store.Tail(ctx, bus.Ledger, from.Seq+1) {
			if !send(ctx, records, tailed{msg, err}) {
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
	f.caughtUpAt = time.Now()
	close(caughtUp)
	for {
		select {
		case record := <-records:
			if err := f.apply(ctx, record); err != nil {
				return err
			}
		case <-leaseHeld:
			if err := f.takeOver(ctx); !errors.Is(err, ledger.ErrDeposed) {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (f *follower) apply(ctx context.Context, record tailed) error {
	if record.err != nil {
		return record.err
	}
	if record.Seq != f.head.Seq+1 {
		if err := f.checkTrim(ctx); err != nil {
			return err
		}
	}
	f.compactor.noteRecord(len(record.Data))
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
	f.head = f.reader.Head
	if commit == nil { // The commit goes on in the next record.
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
	last, err := f.ledgerRecord(ctx, f.head.Seq)
	// A record that is gone has been trimmed behind later ones, whose format apply will see.
	f.olderFormat.Store(last == nil || ledger.Older(last))
	return err
}

// checkTrim returns backup.ErrTrimmed if the next record is missing because of a trim, and not
// of damage. A new session then loads a later snapshot.
func (f *follower) checkTrim(ctx context.Context) error {
	held, err := f.extent(ctx, bus.Ledger, electionTimeout)
	if err == nil && held.First > f.head.Seq+1 {
		return backup.ErrTrimmed
	}
	return err
}

// catchUp applies every record that the ledger has now.
func (f *follower) catchUp(ctx context.Context) error {
	last, err := f.lastSeq(ctx, bus.Ledger, f.head.Seq)
	if err != nil {
		return err
	}
	if last < f.head.Seq {
		return errors.New("the ledger has gone back in time")
	}
	if last > f.head.Seq {
		if err := f.checkLastRecord(ctx, last); err != nil {
			return err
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

// checkLastRecord finds a ledger that has been emptied, on which catchUp would wait for ever.
func (f *follower) checkLastRecord(ctx context.Context, last uint64) error {
	record, err := f.ledgerRecord(ctx, last)
	if err != nil || record != nil {
		return err
	}
	if err := f.checkTrim(ctx); err != nil {
		return err
	}
	return fmt.Errorf("%w: its last record, %d, is missing; restore the store from a backup", ledger.ErrUnreadable, last)
}

// takeOver commits, which fences the previous writer out. It returns
// ledger.ErrDeposed if that writer got a commit in first.
func (f *follower) takeOver(ctx context.Context) error {
	found := core.Streams{Followed: time.Since(f.caughtUpAt) > time.Second}
	// The events stream is read before the ledger, so that it seems ahead of that only if it is.
	lastEvent, err := f.lastSeq(ctx, bus.Events, 0)
	if err := errors.Join(err, f.catchUp(ctx)); err != nil {
		return err
	}
	found.LastEvent = lastEvent

	looking, cancel := context.WithTimeout(ctx, electionTimeout)
	defer cancel()
	cursor := f.state.Cursor()
	times := f.head.Decided
	found.Inbox.Submissions, times.Submissions, err = f.store.Decided(looking, bus.Submissions, cursor.Submissions, times.Submissions)
	if err != nil {
		return err
	}
	found.Inbox.Control, times.Control, err = f.store.Decided(looking, bus.Control, cursor.Control, times.Control)
	if err != nil {
		return err
	}

	f.compactor.noteCommit(f.applied)
	f.term = f.ID + "/" + rand.Text()[:8]
	commit := f.state.Takeover(time.Now(), found, f.Encoding)
	if commit.Cursor != f.state.Cursor() {
		f.Log.Warn().Msg("the inbox was made anew or has lost its tail; reading it from the first message that is not decided")
	}
	f.head.Decided = times
	if err := f.commit(ctx, commit); err != nil {
		f.head = f.reader.Head
		return err
	}
	f.firstEvent = commit.FirstEvent
	f.found = found
	err = f.state.Replay(commit)
	f.compactor.noteCommit(f.head)
	return err
}
