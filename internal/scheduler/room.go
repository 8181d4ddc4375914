package scheduler

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

// A server at its storage limit refuses the very writes that lead to a trim. The inbox is
// trimmed only after a commit, and the ledger only after a snapshot and its events. When
// nothing else can be removed, those three writes take the room of the store's reserve.
// Submissions are refused until the reserve is whole again, or they would take that room.

// roomCheckInterval is how often a writer looks at the reserve, and asks whether the store is full.
const roomCheckInterval = 5 * time.Second

// storeFunc is a write that may be repeated.
type storeFunc func(context.Context) error

// noRoom reports whether a write was refused at the server's, the account's or its stream's limit.
func noRoom(err error) bool { return transport.StoreFull(err) || transport.InboxFull(err) }

// retryCommit makes room for a commit that was refused, and tries it again. It gets the
// reserve only once the ledger before it is in a snapshot, for which it may leave no room.
func (k *keeper) retryCommit(ctx context.Context, store storeFunc) error {
	return k.retry(ctx, store, func() bool { return k.newer.Head == k.committed.Load().Head })
}

// retryEvents makes room for events that were refused, and tries them again.
func (k *keeper) retryEvents(ctx context.Context, store storeFunc) error {
	return k.retry(ctx, store, func() bool { return true })
}

func (k *keeper) retry(ctx context.Context, store storeFunc, mayUseReserve func() bool) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, keepLimit)
	defer cancel()
	if err := k.makeRoom(ctx); err != nil {
		k.Log.Debug().Err(err).Msg("cannot make room")
	}
	err := store(ctx)
	if transport.StoreFull(err) && mayUseReserve() {
		return k.withReserve(ctx, store)
	}
	return err
}

// retrySnapshot tries a refused snapshot again, in the room of the reserve and of
// the snapshots behind the newer one.
func (k *keeper) retrySnapshot(ctx context.Context, store storeFunc) error {
	list, err := k.store.Snapshots(ctx)
	if err != nil {
		return err
	}
	if at := slices.IndexFunc(list, func(s streams.Snapshot) bool { return s.Name == k.newer.name }); at >= 0 {
		if err := k.stillWriting(ctx); err != nil {
			return err
		}
		if err := k.store.DropSnapshots(ctx, list[at+1:], nil); err != nil {
			return err
		}
	}
	return k.withReserve(ctx, store)
}

// withReserve releases the reserve for one write, and takes back what that leaves.
func (k *keeper) withReserve(ctx context.Context, store storeFunc) error {
	k.reserved = false
	defer k.fillReserve(ctx)
	releasing, cancel := context.WithTimeout(ctx, openLimit)
	defer cancel()
	if err := k.store.ReleaseReserve(releasing); err != nil {
		return err
	}
	return store(ctx)
}

// fillReserve gives the reserve as much as it lacks and the store has room for.
func (k *keeper) fillReserve(ctx context.Context) {
	if k.reserved {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, openLimit)
	defer cancel()
	err := k.store.FillReserve(ctx)
	k.reserved = err == nil
	if err != nil && !transport.StoreFull(err) {
		k.Log.Debug().Err(err).Msg("cannot fill the reserve")
	}
}

// foundFull reports whether the store is full while the pool has something to trim. If the
// writer's own last write filled it, only clients are refused, and nothing else would tell the writer.
func (k *keeper) foundFull(ctx context.Context) bool {
	if time.Now().Before(k.nextRoomCheck) {
		return false
	}
	k.nextRoomCheck = time.Now().Add(roomCheckInterval)
	k.reserved = false // A worker that tried to take over may have released it.
	if k.older.Head == k.committed.Load().Head {
		return false
	}
	full, err := within(ctx, callLimit, k.store.Full)
	if err != nil {
		k.Log.Debug().Err(err).Msg("cannot tell whether the store is full")
	}
	return full
}

// makeRoom removes what no promise rests on: the activity records, and the inbox's decided
// messages, whose outcome is in the ledger. It then takes a snapshot, to trim the ledger.
func (k *keeper) makeRoom(ctx context.Context) error {
	k.limit(ctx)
	held, err := k.store.Extent(ctx, bus.Activity)
	if err == nil && held.Bytes > 0 {
		k.complaints.Warn().Msg("the NATS server is at its storage limit; dropping the activity records")
		err = k.store.Trim(ctx, bus.Activity, held.Last+1)
	}
	if err = errors.Join(err, k.trimInbox(ctx, *k.committed.Load())); err != nil {
		return err
	}
	defer k.fillReserve(ctx)
	if k.newer.name == "" { // An earlier writer's snapshots will do.
		list, err := k.store.Snapshots(ctx)
		if err == nil && len(list) > 0 {
			err = k.rotate(ctx, list[0].Name)
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(k.rescue(ctx), k.trimLedger(ctx))
}

// rescue takes a snapshot without the loop's help, and makes do with that one alone.
func (k *keeper) rescue(ctx context.Context) (err error) {
	if began := time.Now(); k.newer.Head != k.committed.Load().Head && began.After(k.nextRescue) {
		var c capture
		if c, err = k.rebuild(ctx); err == nil {
			err = k.put(ctx, c, true)
		}
		k.nextRescue = time.Now().Add(max(keepInterval, 4*time.Since(began)))
	}
	if k.newer.name != "" && k.older.Head != k.newer.Head {
		k.older, k.marks = k.newer, append(k.marks, mark{Label: k.newer.Label})
	}
	return err
}
