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

// fullCheckInterval is how often a writer looks at the reserve, and asks whether the store is full.
const fullCheckInterval = 5 * time.Second

// storeFunc is a write that may be repeated.
type storeFunc func(context.Context) error

// noRoom reports whether a write was refused at the server's, the account's or its stream's limit.
func noRoom(err error) bool { return transport.StoreFull(err) || transport.InboxFull(err) }

// retryCommit makes room for a commit that was refused, and tries it again. The commit may
// use the reserve only if the ledger before it is in a snapshot, since it may leave no room for one.
func (c *compactor) retryCommit(ctx context.Context, store storeFunc) error {
	return c.retry(ctx, store, func() bool { return c.newer.Head == c.committed.Load().Head })
}

// retryEvents makes room for events that were refused, and tries them again.
func (c *compactor) retryEvents(ctx context.Context, store storeFunc) error {
	return c.retry(ctx, store, func() bool { return true })
}

func (c *compactor) retry(ctx context.Context, store storeFunc, mayUseReserve func() bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, compactTimeout)
	defer cancel()
	if err := c.makeRoom(ctx); err != nil {
		c.Log.Debug().Err(err).Msg("cannot make room")
	}
	err := store(ctx)
	if transport.StoreFull(err) && mayUseReserve() {
		return c.withReserve(ctx, store)
	}
	return err
}

// retrySnapshot tries a refused snapshot again, in the room of the reserve and of
// the snapshots behind the newer one.
func (c *compactor) retrySnapshot(ctx context.Context, store storeFunc) error {
	list, err := c.store.Snapshots(ctx)
	if err != nil {
		return err
	}
	if at := slices.IndexFunc(list, func(s streams.Snapshot) bool { return s.Name == c.newer.name }); at >= 0 {
		if err := c.checkStillWriter(ctx); err != nil {
			return err
		}
		if err := c.store.DropSnapshots(ctx, list[at+1:], nil); err != nil {
			return err
		}
	}
	return c.withReserve(ctx, store)
}

// withReserve releases the reserve for one write, and takes back what that leaves.
func (c *compactor) withReserve(ctx context.Context, store storeFunc) error {
	c.reserveWhole = false
	defer c.fillReserve(ctx)
	releasing, cancel := context.WithTimeout(ctx, electionTimeout)
	defer cancel()
	if err := c.store.ReleaseReserve(releasing); err != nil {
		return err
	}
	return store(ctx)
}

// fillReserve gives the reserve as much as it lacks and the store has room for.
func (c *compactor) fillReserve(ctx context.Context) {
	if c.reserveWhole {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, electionTimeout)
	defer cancel()
	err := c.store.FillReserve(ctx)
	c.reserveWhole = err == nil
	if transport.StoreFull(err) {
		c.closedLog.Warn().Msg("the NATS server is at its storage limit; refusing submissions until the pool has room for its reserve")
	} else if err != nil {
		c.Log.Debug().Err(err).Msg("cannot fill the reserve")
	}
}

// pollFull reports whether the store is full while the pool has something to trim. If the
// writer's own last write filled it, only clients are refused, and nothing else would tell the writer.
func (c *compactor) pollFull(ctx context.Context) bool {
	if time.Now().Before(c.nextFullCheck) {
		return false
	}
	c.nextFullCheck = time.Now().Add(fullCheckInterval)
	c.reserveWhole = false // A worker that tried to take over may have released it.
	if c.older.Head == c.committed.Load().Head {
		return false
	}
	full, err := withTimeout(ctx, requestTimeout, c.store.Full)
	if err != nil {
		c.Log.Debug().Err(err).Msg("cannot tell whether the store is full")
	}
	return full
}

// makeRoom removes what the pool can do without: the activity records, and the inbox's decided
// messages, whose outcome is in the ledger. It then takes a snapshot, to trim the ledger. Stored output goes last.
func (c *compactor) makeRoom(ctx context.Context) error {
	c.applyLimits(ctx)
	held, err := c.store.Extent(ctx, bus.Activity)
	if err == nil && held.Bytes > 0 {
		c.droppingLog.Warn().Msg("the NATS server is at its storage limit; dropping the activity records")
		err = c.store.Trim(ctx, bus.Activity, held.Last+1)
	}
	err = errors.Join(err, c.trimInbox(ctx, *c.committed.Load()))
	if err != nil {
		return err
	}
	defer c.fillReserve(ctx)
	if c.newer.name == "" { // An earlier writer's snapshots will do.
		list, err := c.store.Snapshots(ctx)
		if err == nil && len(list) > 0 {
			err = c.rotate(ctx, list[0].Name)
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(c.emergencySnapshot(ctx), c.trimLedger(ctx), c.dropLogs(ctx))
}

// dropLogs removes the oldest stored output until the reserve is whole and the store has room, or none is left.
func (c *compactor) dropLogs(ctx context.Context) error {
	for {
		logs, err := c.store.FindLogs(ctx)
		if logs == nil {
			return err
		}
		c.fillReserve(ctx)
		if full, err := c.store.Full(ctx); err != nil || !full && c.reserveWhole {
			return err
		}
		if removed, err := logs.Halve(ctx); err != nil || !removed {
			return err
		}
		c.Log.Warn().Msg("the NATS server is at its storage limit; dropped the older half of tasks' stored output")
	}
}

// emergencySnapshot takes a snapshot without the loop's help, and keeps no older one
// behind it, so that the whole ledger can be trimmed.
func (c *compactor) emergencySnapshot(ctx context.Context) (err error) {
	began := time.Now()
	if c.newer.Head != c.committed.Load().Head && began.After(c.nextEmergency) {
		var captured capture
		captured, err = c.captureFromStore(ctx)
		if err == nil {
			err = c.storeSnapshot(ctx, captured, true)
		}
		// Failures take a fifth of the time at most. A success earns no such pause, since
		// the next commit may need another snapshot, and the whole pool waits for that.
		if err != nil {
			c.nextEmergency = time.Now().Add(max(compactInterval, 4*time.Since(began)))
		}
	}
	if c.newer.name != "" && c.older.Head != c.newer.Head {
		c.older = c.newer
		c.trimPoints = append(c.trimPoints, trimPoint{Label: c.newer.Label})
	}
	return err
}
