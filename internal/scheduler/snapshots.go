package scheduler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/scheduler/backup"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// compactInterval is how often the compactor looks whether there is work for it.
	compactInterval = 500 * time.Millisecond
	// compactTimeout is for storing a snapshot, reading it back and trimming.
	compactTimeout = 5 * time.Minute
	// maxCompactPause bounds the pause after a failure.
	maxCompactPause = 10 * time.Second
	// startDelayPerTask puts off a new writer's first snapshot, so that it does not slow the takeover.
	startDelayPerTask = 15 * time.Microsecond
	// recordCost is what a record costs a replay beside its bytes, in bytes.
	recordCost = 512
)

// compactor takes snapshots and trims the streams, outside the loop. It keeps two verified
// snapshots, and trims only up to the older, so that a pool survives the loss of either.
type compactor struct {
	*session
	// captures takes a request for a copy of the state to the loop.
	captures chan chan<- capture
	// committed is the loop's last commit.
	committed atomic.Pointer[ledger.Label]
	// replayBytes is how much of the ledger a restart would replay.
	replayBytes atomic.Int64
	// Each of the two warnings of a full store has a logger, so that one does not silence the other.
	droppingLog, closedLog zerolog.Logger

	// mu guards the rest.
	mu            sync.Mutex
	limitsApplied bool
	// newer and older are zero until this writer has looked at the stored snapshots.
	newer, older storedSnapshot
	// lastSize is the last snapshot's size before compression, and lastTaken its time.
	lastSize  int64
	lastTaken time.Time
	// trimPoints are where the ledger will be trimmed, in order.
	trimPoints []trimPoint
	// nextEmergency is the earliest time for another snapshot on a full server, after one has failed.
	nextEmergency time.Time
	// reserveWhole is true while the store's reserve is known to be whole.
	reserveWhole bool
	// nextFullCheck is the earliest time to ask again whether the store is full.
	nextFullCheck time.Time
}

// capture is a copy of the state, to be stored as a snapshot.
type capture struct {
	ledger.Label
	snapshot    *core.Snapshot
	replayBytes int64
}

type storedSnapshot struct {
	ledger.Label
	name string
}

// newCompactor takes the time of the snapshot that the session began from, if any.
func newCompactor(s *session, taken time.Time) *compactor {
	if now := time.Now(); taken.IsZero() || taken.After(now) {
		taken = now
	}
	return &compactor{
		session: s, captures: make(chan chan<- capture), lastTaken: taken, droppingLog: s.sampled(1), closedLog: s.sampled(1),
	}
}

// noteRecord counts a record of the ledger.
func (c *compactor) noteRecord(size int) { c.replayBytes.Add(int64(size) + recordCost) }

// noteCommit is for the loop, between steps. The head is a commit's last record.
func (c *compactor) noteCommit(head ledger.Head) {
	label := ledger.NewLabel(head, c.state, time.Now())
	c.committed.Store(&label)
}

// capture is for the loop, between steps.
func (c *compactor) capture() capture {
	return capture{
		Label:       ledger.NewLabel(c.head, c.state, time.Now()),
		snapshot:    c.state.Snapshot(),
		replayBytes: c.replayBytes.Load(),
	}
}

func (c *compactor) run(ctx context.Context, poolSize int) error {
	// These open an inbox that a restore or an earlier writer has left closed, so they are not put off.
	c.mu.Lock()
	c.applyLimits(ctx)
	c.fillReserve(ctx)
	c.mu.Unlock()
	pause := time.Duration(poolSize) * startDelayPerTask
	lastWarning := ""
	for wakeup.Sleep(ctx, pause) {
		began := time.Now()
		err := c.compact(ctx)
		switch {
		case err == nil:
			pause = compactInterval
			lastWarning = ""
			continue
		case ctx.Err() != nil, errors.Is(err, ledger.ErrUnreadable), errors.Is(err, ledger.ErrDeposed), errors.Is(err, errReconnect):
			return err
		case err.Error() != lastWarning:
			lastWarning = err.Error()
			c.Log.Warn().Err(err).Msg("cannot take a snapshot or trim; trying again")
		}
		// Snapshots that keep failing must not take all of a core.
		pause = min(max(compactInterval, 2*time.Since(began)), maxCompactPause)
	}
	return ctx.Err()
}

// compact does whatever is due.
func (c *compactor) compact(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, compactTimeout)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.applyLimits(ctx)
	if err := c.trimLedger(ctx); err != nil {
		return err
	}
	c.fillReserve(ctx)
	due, err := c.snapshotDue(ctx)
	if due {
		err = c.takeSnapshot(ctx)
	}
	if noRoom(err) || err == nil && c.pollFull(ctx) {
		return errors.Join(err, c.makeRoom(ctx))
	}
	return err
}

// applyLimits sets the streams' limits, unless the server has answered that before.
func (c *compactor) applyLimits(ctx context.Context) {
	if c.limitsApplied {
		return
	}
	limiting, cancel := context.WithTimeout(ctx, electionTimeout)
	defer cancel()
	err := c.store.Limit(limiting, c.Storage.Limits)
	c.limitsApplied = !streams.Unanswered(err)
	if err != nil && ctx.Err() == nil {
		c.Log.Warn().Err(err).Msg("cannot limit the pool's streams")
	}
}

// lowerInboxLimits applies the limits if that will close an inbox for a moment. A writer calls it before it
// answers or is ready, so that its first clients are not refused. Other limits do not hold up a takeover.
func (c *compactor) lowerInboxLimits(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	asking, cancel := context.WithTimeout(ctx, 2*requestTimeout) // There are two inboxes.
	defer cancel()
	if c.store.LimitClosesInbox(asking, c.Storage.Limits) {
		c.applyLimits(ctx)
	}
}

// snapshotDue lets the ledger grow by at least a snapshot's size between two. Their cost is
// then a fixed share of the commits', and a restart replays about as much as it loads.
func (c *compactor) snapshotDue(ctx context.Context) (bool, error) {
	now := c.committed.Load()
	grown := c.replayBytes.Load() >= max(c.Storage.SnapshotAfter, c.lastSize)
	stale := now.Head != c.older.Head && time.Since(c.lastTaken) >= c.Storage.SnapshotEvery
	if grown || stale {
		return true, nil
	}
	// It takes two snapshots in a row to trim an inbox, whether or not the ledger grows.
	for _, inbox := range inboxes(*now) {
		held, err := c.extent(ctx, inbox.stream, requestTimeout)
		if err != nil {
			return false, err
		}
		quarterFull := held.Limit > 0 && held.Bytes > held.Limit/4
		quarterDecided := inbox.cursor >= held.First+(held.Last-held.First)/4
		if quarterFull && quarterDecided {
			return true, nil
		}
	}
	return false, nil
}

func (c *compactor) takeSnapshot(ctx context.Context) error {
	reply := make(chan capture, 1)
	select {
	case c.captures <- reply:
		return c.storeSnapshot(ctx, <-reply, false)
	case <-time.After(compactInterval): // A commit is stuck, and may need the lock to make room.
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// captureFromStore reads the state at the last commit from a snapshot and the ledger. It is
// for when the loop has decided beyond that commit, and is stuck.
func (c *compactor) captureFromStore(ctx context.Context) (capture, error) {
	replayBytes := c.replayBytes.Load()
	head := c.committed.Load().Head
	loaded, err := backup.Load(ctx, c.store, c.coreConfig(ctx), func(error) {})
	if err != nil {
		return capture{}, err
	}
	reader := ledger.Reader{Head: loaded.Head}
	if loaded.Head.Seq < head.Seq {
		if err := c.replay(ctx, &reader, loaded.State, head.Seq); err != nil {
			return capture{}, err
		}
	}
	return capture{
		Label:       ledger.NewLabel(reader.Head, loaded.State, time.Now()),
		snapshot:    loaded.State.Snapshot(),
		replayBytes: replayBytes,
	}, nil
}

// replay applies to state the records after the reader's head, up to a sequence.
func (c *compactor) replay(ctx context.Context, reader *ledger.Reader, state *core.State, until uint64) error {
	for record, err := range c.store.Tail(ctx, bus.Ledger, reader.Head.Seq+1) {
		if err != nil {
			return err
		}
		commit, err := reader.Read(record.Seq, record.Data)
		if err == nil && commit != nil {
			err = state.Replay(commit)
		}
		if err != nil || record.Seq >= until {
			return err
		}
	}
	return nil
}

// storeSnapshot stores a capture, verifies it and trims the inbox. In an emergency it may take the reserve's room.
func (c *compactor) storeSnapshot(ctx context.Context, captured capture, emergency bool) error {
	began := time.Now()
	data, size, err := ledger.EncodeSnapshot(captured.Label, captured.snapshot)
	captured.snapshot = nil // It is large, and can be collected now.
	if err != nil {
		return fmt.Errorf("encode a snapshot: %w", err)
	}
	if err := c.checkStillWriter(ctx); err != nil {
		return err
	}
	var name string
	store := func(ctx context.Context) (err error) {
		// Chunks that the server drops, as during an election, are never answered.
		ctx, cancel := context.WithTimeout(ctx, electionTimeout+time.Duration(len(data))*time.Microsecond)
		defer cancel()
		name, err = c.store.PutSnapshot(ctx, captured.Head.Seq, captured.String(), data)
		return err
	}
	err = store(ctx)
	if emergency && noRoom(err) {
		err = c.retrySnapshot(ctx, store)
	}
	if err != nil {
		return err
	}
	if err := c.rotate(ctx, name); err != nil {
		return err
	}
	c.replayBytes.Add(-captured.replayBytes)
	c.lastSize = size
	c.lastTaken = time.Now()
	c.Log.Debug().Uint64("ledger", captured.Head.Seq).Int("bytes", len(data)).Dur("took", time.Since(began)).Msg("took a snapshot")
	return c.trimInbox(ctx, c.older.Label)
}

// rotate makes the named snapshot the newer one, finds the older one to keep behind it, and drops the rest.
func (c *compactor) rotate(ctx context.Context, name string) error {
	list, err := c.store.Snapshots(ctx)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(list, func(s streams.Snapshot) bool { return s.Name == name })
	if at < 0 {
		return fmt.Errorf("snapshot %s was acknowledged and is not listed", name)
	}
	var newer, older storedSnapshot
	var keep, drop []streams.Snapshot
	for i, snapshot := range list {
		// The two to keep are read back whole, unless this writer has done so before.
		check := backup.Anchor
		mayBeOlder := i > at && older.name == ""
		if i == at || mayBeOlder && snapshot.Name != c.newer.name {
			check = backup.Verify
		}
		label, err := check(ctx, c.store, snapshot)
		switch {
		case err != nil && !errors.Is(err, backup.ErrUnusable):
			return err
		case err != nil && i == at:
			return errors.Join(err, c.checkStillWriter(ctx), c.store.DropSnapshots(ctx, list[i:i+1], nil))
		case err != nil:
			c.Log.Warn().Err(err).Msg("dropping a snapshot")
			drop = append(drop, snapshot)
		case i < at: // It is further on in the ledger, so it is a successor's.
			keep = append(keep, snapshot)
		case i == at:
			newer = storedSnapshot{label, snapshot.Name}
			keep = append(keep, snapshot)
		case mayBeOlder:
			older = storedSnapshot{label, snapshot.Name}
			keep = append(keep, snapshot)
		default:
			drop = append(drop, snapshot)
		}
	}
	if err := c.checkStillWriter(ctx); err != nil {
		return err
	}
	c.newer, c.older = newer, older
	if older.name != "" {
		c.trimPoints = append(c.trimPoints, trimPoint{Label: older.Label})
	}
	return c.store.DropSnapshots(ctx, drop, keep)
}
