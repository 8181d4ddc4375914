package scheduler

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/billet-sched/billet/internal/scheduler/streams"
)

// Defaults for Storage.
const (
	DefaultSnapshotAfter = 8 << 20
	DefaultSnapshotEvery = 10 * time.Minute
	// DefaultEventsSync allows for nats-server's timer, which syncs an asynchronous
	// stream every two minutes, also under "sync_interval: always".
	DefaultEventsSync = 150 * time.Second
)

const minStreamBytes = 1 << 20

// Storage says how a writer bounds what its pool stores. Zero values are defaults.
type Storage struct {
	streams.Limits
	Files streams.FileLimits
	// SnapshotAfter is the least growth of the ledger between snapshots, in bytes.
	SnapshotAfter int64
	// SnapshotEvery is the longest that a commit waits for a snapshot.
	SnapshotEvery time.Duration
	// EventsSync is how long the server may take to put an acknowledged event on disk.
	EventsSync time.Duration
	// DiskFull, if set, returns an error while the server's disk is full. The server
	// tells its clients nothing of that.
	DiskFull func() error
}

func (s Storage) withDefaults() Storage {
	s.SnapshotAfter = cmp.Or(s.SnapshotAfter, DefaultSnapshotAfter)
	s.SnapshotEvery = cmp.Or(s.SnapshotEvery, DefaultSnapshotEvery)
	s.EventsSync = cmp.Or(s.EventsSync, DefaultEventsSync)
	if s.DiskFull == nil {
		s.DiskFull = func() error { return nil }
	}
	return s
}

func (s Storage) validate() error {
	var faults []error
	if s.EventsAge != 0 && s.EventsAge < time.Second {
		faults = append(faults, fmt.Errorf("events for %s: use 1s or more", s.EventsAge))
	}
	if s.EventsBytes != 0 && s.EventsBytes < minStreamBytes {
		faults = append(faults, fmt.Errorf("events size %d: use 1Mi or more", s.EventsBytes))
	}
	if s.LogsBytes != 0 && s.LogsBytes < minStreamBytes {
		faults = append(faults, fmt.Errorf("logs size %d: use 1Mi or more", s.LogsBytes))
	}
	if s.InboxBytes != 0 && s.InboxBytes < minStreamBytes {
		faults = append(faults, fmt.Errorf("inbox size %d: use 1Mi or more", s.InboxBytes))
	}
	if s.Files.Bytes != 0 && s.Files.Bytes < streams.MinFilesBytes {
		faults = append(faults, fmt.Errorf("files size %d: use 4Mi or more", s.Files.Bytes))
	}
	if s.Files.OwnerBytes != 0 && s.Files.OwnerBytes < minStreamBytes {
		faults = append(faults, fmt.Errorf("files per owner %d: use 1Mi or more", s.Files.OwnerBytes))
	}
	if s.SnapshotAfter < 0 || s.SnapshotEvery < 0 || s.EventsSync < 0 {
		faults = append(faults, errors.New("the size and the time between snapshots, "+
			"and the time for syncing events, must be positive"))
	}
	return errors.Join(faults...)
}
