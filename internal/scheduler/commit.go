package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
	"github.com/billet-sched/billet/internal/scheduler/rpc"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

// commit appends a commit to the ledger, and keeps trying for as long as the outcome is unknown.
func (s *session) commit(ctx context.Context, commit *core.Commit) error {
	write := ledger.NewWrite(s.head, s.term, commit, transport.PartSize(s.Conn))
	notice := rpc.FullNotice{Conn: s.Conn, Pool: s.pool}
	defer notice.Withdraw()
	defer s.commitErr.Store(nil)
	store := func(ctx context.Context) error { return s.writeRecords(ctx, write) }
	warned := false
	for !write.Done() {
		err := store(ctx)
		if cause := s.explainFull(err); cause != nil {
			notice.Post(cause)
			s.commitErr.Store(&cause)
			err = s.compactor.retryCommit(ctx, store)
			err = cmp.Or(s.explainFull(err), err)
		} else if err != nil {
			notice.Post(s.Storage.DiskFull())
		}
		s.commitErr.Store(&err)
		if err == nil {
			continue
		}
		if errors.Is(err, ledger.ErrDeposed) || errors.Is(err, errReconnect) {
			return err
		}
		if !wakeup.Sleep(ctx, retryPause) {
			return fmt.Errorf("commit %d: %w", commit.Number, ctx.Err())
		}
		if !warned {
			warned = true
			s.Log.Warn().Err(err).Msg("cannot commit; trying again")
		}
	}
	s.head = write.Head
	return nil
}

// explainFull names the limit behind a refused commit. It returns nil for any other outcome.
func (s *session) explainFull(err error) error {
	switch {
	case transport.StoreFull(err):
		return fmt.Errorf("the NATS server is at its storage limit: "+
			"raise max_file_store or the account's limit, or lower --events-size (%w)", err)
	case transport.InboxFull(err):
		return fmt.Errorf("the ledger is at its limit: raise max_bytes of stream %s (%w)", s.pool.StreamName(bus.Ledger), err)
	}
	return nil
}

// writeRecords stores the records that are left of a commit, until one fails.
func (s *session) writeRecords(ctx context.Context, write *ledger.Write) error {
	for !write.Done() {
		size := len(write.Record())
		if err := s.writeRecord(ctx, write); err != nil {
			return err
		}
		s.compactor.noteRecord(size)
	}
	return nil
}

func (s *session) writeRecord(ctx context.Context, write *ledger.Write) error {
	// The fence is only a sequence. A store that has gone back in time may have reached it with other records.
	if s.reconnected() {
		return errReconnect
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := s.store.AppendLedger(ctx, write.Record(), write.Head.Seq)
	if err == nil {
		write.Stored()
	}
	if !errors.Is(err, streams.ErrFenced) {
		return err
	}
	// The record in the way is another writer's, or this one from a try whose answer was lost.
	found, err := s.store.LedgerRecord(ctx, write.Head.Seq+1)
	if err != nil {
		return err
	}
	return write.Found(found)
}

// awaitDisk holds the loop while the disk is full, so that clients learn of it even
// if there is nothing to commit.
func (s *session) awaitDisk(ctx context.Context) {
	notice := rpc.FullNotice{Conn: s.Conn, Pool: s.pool}
	defer notice.Withdraw()
	for ctx.Err() == nil {
		cause := s.Storage.DiskFull()
		if cause == nil {
			return
		}
		notice.Post(cause)
		wakeup.Sleep(ctx, retryPause)
	}
}
