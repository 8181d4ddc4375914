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
	// keepInterval is how often the keeper looks whether there is work for it.
	keepInterval = 500 * time.Millisecond
	// keepLimit is for storing a snapshot, reading it back and trimming.
	keepLimit   = 5 * time.Minute
	restPerTask = 15 * time.Microsecond
	// recordCost is what a record costs a replay beside its bytes, in bytes.
	recordCost = 512
)

// keeper takes snapshots and trims the streams, beside the loop.
type keeper struct {
	*session
	// asks takes a request for a copy of the state to the loop.
	asks chan chan<- capture
	// committed is where the loop has got to.
	committed atomic.Pointer[ledger.Label]
	// grown is what a restart would replay, in bytes.
	grown      atomic.Int64
	complaints zerolog.Logger

	// mu guards the rest.
	mu      sync.Mutex
	limited bool
	// newer and older are the snapshots that are kept, both
	// verified. They are zero until this writer has looked.
	newer, older kept
	// size is the last snapshot's before compression, and taken its time.
	size  int64
	taken time.Time
	// marks are where the ledger will be trimmed, in order.
	marks []mark
	// nextRescue is the earliest time for another snapshot on a full server.
	nextRescue time.Time
	// reserved holds while the store's reserve is known to be whole.
	reserved bool
	// nextRoomCheck is the earliest time to ask again whether the store is full.
	nextRoomCheck time.Time
}

type capture struct {
	ledger.Label
	snapshot *core.Snapshot
	grown    int64
}

type kept struct {
	ledger.Label
	name string
}

// newKeeper takes the time of the snapshot that the session began from, if any.
func newKeeper(s *session, taken time.Time) *keeper {
	if now := time.Now(); taken.IsZero() || taken.After(now) {
		taken = now
	}
	return &keeper{
		session: s, asks: make(chan chan<- capture), taken: taken,
		complaints: s.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute}),
	}
}

// grow counts a record of the ledger.
func (k *keeper) grow(size int) { k.grown.Add(int64(size) + recordCost) }

// note and capture are for the loop, between steps. The head is a commit's last record.
func (k *keeper) note(head ledger.Head) {
	label := ledger.NewLabel(head, k.state, time.Now())
	k.committed.Store(&label)
}

func (k *keeper) capture() capture {
	return capture{Label: ledger.NewLabel(k.head, k.state, time.Now()), snapshot: k.state.Snapshot(), grown: k.grown.Load()}
}

// run begins after a rest that grows with the pool's size, so that no snapshot slows a takeover.
func (k *keeper) run(ctx context.Context, size int) error {
	for rest, said := time.Duration(size)*restPerTask, ""; wakeup.Sleep(ctx, rest); {
		began := time.Now()
		round, cancel := context.WithTimeout(ctx, keepLimit)
		err := k.keep(round)
		cancel()
		switch {
		case err == nil:
			rest, said = keepInterval, ""
			continue
		case ctx.Err() != nil, errors.Is(err, ledger.ErrUnreadable), errors.Is(err, ledger.ErrDeposed), errors.Is(err, errReconnect):
			return err
		case err.Error() != said:
			said = err.Error()
			k.Log.Warn().Err(err).Msg("cannot take a snapshot or trim; trying again")
		}
		// Snapshots that keep failing must not take all of a core.
		rest = min(max(keepInterval, 2*time.Since(began)), 10*time.Second)
	}
	return ctx.Err()
}

func (k *keeper) keep(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.limit(ctx)
	if err := k.trimLedger(ctx); err != nil {
		return err
	}
	k.fillReserve(ctx)
	due, err := k.due(ctx)
	if due {
		err = k.snapshot(ctx)
	}
	if noRoom(err) || err == nil && k.foundFull(ctx) {
		return errors.Join(err, k.makeRoom(ctx))
	}
	return err
}

// limit applies the streams' limits, until the server has answered.
func (k *keeper) limit(ctx context.Context) {
	if k.limited {
		return
	}
	limiting, cancel := context.WithTimeout(ctx, openLimit)
	defer cancel()
	err := k.store.Limit(limiting, k.Storage.Limits)
	if k.limited = !streams.Unanswered(err); err != nil && ctx.Err() == nil {
		k.Log.Warn().Err(err).Msg("cannot limit the pool's streams")
	}
}

// due spaces snapshots by at least their own size in ledger. Their cost is then a fixed
// share of the commits', and a restart replays about as much as it loads.
func (k *keeper) due(ctx context.Context) (bool, error) {
	now := k.committed.Load()
	if k.grown.Load() >= max(k.Storage.SnapshotAfter, k.size) ||
		now.Head != k.older.Head && time.Since(k.taken) >= k.Storage.SnapshotEvery {
		return true, nil
	}
	// An inbox is cleared by two snapshots in a row, whether or not the ledger grows.
	for _, inbox := range inboxes(*now) {
		held, err := within(ctx, callLimit, func(ctx context.Context) (streams.Extent, error) { return k.store.Extent(ctx, inbox.stream) })
		if err != nil {
			return false, err
		}
		// With a backlog, it waits until trimming would free a fair part.
		if held.Limit > 0 && held.Bytes > held.Limit/4 && inbox.cursor >= held.First+(held.Last-held.First)/4 {
			return true, nil
		}
	}
	return false, nil
}

func (k *keeper) snapshot(ctx context.Context) error {
	reply := make(chan capture, 1)
	select {
	case k.asks <- reply:
		return k.put(ctx, <-reply, false)
	case <-time.After(keepInterval): // A commit is stuck, and may need the lock to make room.
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// rebuild reads the state at the last commit from the store, for when the loop has decided beyond that and is stuck.
func (k *keeper) rebuild(ctx context.Context) (capture, error) {
	grown, head := k.grown.Load(), k.committed.Load().Head
	loaded, err := backup.Load(ctx, k.store, k.core(ctx), func(error) {})
	if err != nil {
		return capture{}, err
	}
	reader := ledger.Reader{Head: loaded.Head}
	if loaded.Head.Seq < head.Seq {
		for record, err := range k.store.Tail(ctx, bus.Ledger, loaded.Head.Seq+1) {
			var commit *core.Commit
			if err == nil {
				commit, err = reader.Read(record.Seq, record.Data)
			}
			if err == nil && commit != nil {
				err = loaded.State.Replay(commit)
			}
			if err != nil {
				return capture{}, err
			}
			if record.Seq >= head.Seq {
				break
			}
		}
	}
	return capture{Label: ledger.NewLabel(reader.Head, loaded.State, time.Now()), snapshot: loaded.State.Snapshot(), grown: grown}, nil
}

// put stores a snapshot, verifies it and trims the inbox. One that is urgent may take the reserve's room.
func (k *keeper) put(ctx context.Context, c capture, urgent bool) error {
	began := time.Now()
	data, size, err := ledger.EncodeSnapshot(c.Label, c.snapshot)
	if c.snapshot = nil; err != nil {
		return fmt.Errorf("encode a snapshot: %w", err)
	}
	if err := k.stillWriting(ctx); err != nil {
		return err
	}
	var name string
	store := func(ctx context.Context) (err error) {
		// Chunks that the server drops, as during an election, are never answered.
		ctx, cancel := context.WithTimeout(ctx, openLimit+time.Duration(len(data))*time.Microsecond)
		defer cancel()
		name, err = k.store.PutSnapshot(ctx, c.Head.Seq, c.String(), data)
		return err
	}
	err = store(ctx)
	if urgent && noRoom(err) {
		err = k.retrySnapshot(ctx, store)
	}
	if err != nil {
		return err
	}
	if err := k.rotate(ctx, name); err != nil {
		return err
	}
	k.grown.Add(-c.grown)
	k.size, k.taken = size, time.Now()
	k.Log.Debug().Uint64("ledger", c.Head.Seq).Int("bytes", len(data)).Dur("took", time.Since(began)).Msg("took a snapshot")
	return k.trimInbox(ctx, k.older.Label)
}

// rotate reads a new snapshot back, finds the one to keep behind it, and drops the rest.
func (k *keeper) rotate(ctx context.Context, name string) error {
	list, err := k.store.Snapshots(ctx)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(list, func(s streams.Snapshot) bool { return s.Name == name })
	if at < 0 {
		return fmt.Errorf("snapshot %s was acknowledged and is not listed", name)
	}
	var newer, older kept
	var keep, drop []streams.Snapshot
	for i, of := range list {
		var label ledger.Label
		if i == at || i > at && older.name == "" && of.Name != k.newer.name {
			label, err = backup.Verify(ctx, k.store, of)
		} else {
			label, err = backup.Anchor(ctx, k.store, of)
		}
		switch {
		case err != nil && !errors.Is(err, backup.ErrUnusable):
			return err
		case err != nil && i == at:
			return errors.Join(err, k.stillWriting(ctx), k.store.DropSnapshots(ctx, list[i:i+1], nil))
		case err != nil:
			k.Log.Warn().Err(err).Msg("dropping a snapshot")
			drop = append(drop, of)
		case i < at: // It is further on, so it is a successor's.
			keep = append(keep, of)
		case i == at:
			newer, keep = kept{label, of.Name}, append(keep, of)
		case older.name == "":
			older, keep = kept{label, of.Name}, append(keep, of)
		default:
			drop = append(drop, of)
		}
	}
	if err := k.stillWriting(ctx); err != nil {
		return err
	}
	if k.newer, k.older = newer, older; older.name != "" {
		k.marks = append(k.marks, mark{Label: older.Label})
	}
	return k.store.DropSnapshots(ctx, drop, keep)
}
