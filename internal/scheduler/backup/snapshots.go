// Package backup owns what outlives the ledger's records: choosing and checking
// snapshots, and backups.
package backup

import (
	"context"
	"errors"
	"fmt"

	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

var (
	// ErrUnusable marks a snapshot that is damaged, or is not of the ledger's history.
	ErrUnusable = errors.New("it cannot be used")
	// ErrTrimmed means that the writer has trimmed what was being read. Start again.
	ErrTrimmed = errors.New("the ledger has been trimmed past this reader")
)

// Anchor returns a snapshot's label, if the ledger holds the very record that it was
// taken at. Records are chained, so it then stands for all that came before. Trimming
// spares that record.
func Anchor(ctx context.Context, store *streams.Store, of streams.Snapshot) (ledger.Label, error) {
	label, err := ledger.ParseLabel([]byte(of.Label))
	if err != nil {
		return label, unusable(of, err)
	}
	var record []byte
	if label.Head.Seq > 0 {
		record, err = store.LedgerRecord(ctx, label.Head.Seq)
		if err != nil {
			return label, err
		}
	}
	if !label.Head.Is(record) {
		return label, unusable(of, fmt.Errorf("the ledger does not hold record %q, at which it was taken", label.Head.ID))
	}
	return label, nil
}

// unusable wraps a snapshot's fault. One of a newer format must stop the reader, rather than be passed over.
func unusable(of streams.Snapshot, fault error) error {
	if errors.Is(fault, ledger.ErrNewer) {
		return fmt.Errorf("%w: snapshot %s: %w", ledger.ErrUnreadable, of.Name, fault)
	}
	return fmt.Errorf("snapshot %s: %w: %w", of.Name, ErrUnusable, fault)
}

// Loaded is a pool as it was at one record. Data is nil at the ledger's start.
type Loaded struct {
	ledger.Label
	State *core.State
	Data  []byte
}

// maxRestored is the largest snapshot that Verify loads, since that takes as much memory again as the pool.
const maxRestored = 2 << 20

// Verify reads a snapshot whose state is not needed. A large one is decoded and checked a part at a time.
// The error matches ErrUnusable, or ledger.ErrUnreadable for a newer format, or else may pass.
func Verify(ctx context.Context, store *streams.Store, of streams.Snapshot) (ledger.Label, error) {
	loaded, err := open(ctx, store, of, func(data []byte) (ledger.Label, *core.State, error) {
		if len(data) <= maxRestored {
			return ledger.DecodeSnapshot(core.Config{}, data)
		}
		label, err := ledger.CheckSnapshot(data)
		return label, nil, err
	})
	return loaded.Label, err
}

// open reads a snapshot through decode. Its errors are those of Verify.
func open(ctx context.Context, store *streams.Store, of streams.Snapshot, decode func([]byte) (ledger.Label, *core.State, error)) (Loaded, error) {
	anchored, err := Anchor(ctx, store, of)
	if err != nil {
		return Loaded{}, err
	}
	var loaded Loaded
	loaded.Data, err = store.ReadSnapshot(ctx, of)
	if err == nil {
		loaded.Label, loaded.State, err = decode(loaded.Data)
	} else if !errors.Is(err, streams.ErrIncomplete) {
		return Loaded{}, err
	}
	if err == nil && loaded.Head != anchored.Head {
		err = errors.New("it is listed under another label")
	}
	if err != nil {
		return Loaded{}, unusable(of, err)
	}
	return loaded, nil
}

// Load returns the newest usable snapshot, or an empty state if the ledger is whole.
// It tells skipped of each snapshot that it passes over.
func Load(ctx context.Context, store *streams.Store, cfg core.Config, skipped func(error)) (Loaded, error) {
	before, err := store.Extent(ctx, bus.Ledger)
	if err != nil {
		return Loaded{}, err
	}
	list, err := store.Snapshots(ctx)
	if err != nil {
		return Loaded{}, err
	}
	decode := func(data []byte) (ledger.Label, *core.State, error) { return ledger.DecodeSnapshot(cfg, data) }
	var faults []error
	for _, of := range list {
		loaded, err := open(ctx, store, of, decode)
		if !errors.Is(err, ErrUnusable) {
			return loaded, err
		}
		skipped(err)
		faults = append(faults, err)
	}
	if before.First == 1 {
		return Loaded{State: core.New(cfg)}, nil
	}
	// The verdict is final only if no writer changed anything meanwhile.
	after, err := store.Extent(ctx, bus.Ledger)
	if err != nil {
		return Loaded{}, err
	}
	again, err := store.Snapshots(ctx)
	if err != nil {
		return Loaded{}, err
	}
	if after.First != before.First || len(again) != len(list) || len(list) > 0 && again[0] != list[0] {
		return Loaded{}, ErrTrimmed
	}
	return Loaded{}, errors.Join(fmt.Errorf("%w: records 1 to %d are missing, and no snapshot stands for them; restore the store from a backup",
		ledger.ErrUnreadable, before.First-1), errors.Join(faults...))
}
