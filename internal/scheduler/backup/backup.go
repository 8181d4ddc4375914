package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/platform/fsync"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// backupTries is how often a backup starts again because the writer trimmed what it was to read.
	backupTries = 5
	// callLimit is how long the server may stay silent.
	callLimit = 30 * time.Second
)

// Contents describes a backup.
type Contents struct {
	// Commit is the number of the last commit, and Time when it was made.
	Commit uint64    `json:"commit"`
	Time   time.Time `json:"time"`
	// Undecided counts the messages of the inbox.
	Undecided int `json:"undecided"`
	Events    int `json:"events"`
	// FilesBytes and LogsBytes are the sizes of the stored files and of tasks' stored output, both compressed.
	FilesBytes int64 `json:"files_bytes"`
	LogsBytes  int64 `json:"logs_bytes"`
}

// Backup copies a pool, which may be at work, to a file that only its owner can read.
// The file appears under its name only once it is whole, on disk and read back.
func Backup(ctx context.Context, nc *nats.Conn, pool bus.Pool, path string) (Contents, error) {
	return backUp(ctx, nc, pool, path, time.Now)
}

func backUp(ctx context.Context, nc *nats.Conn, pool bus.Pool, path string, now func() time.Time) (Contents, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return Contents{}, fmt.Errorf("%s is not a regular file", path)
	}
	opening, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	store, err := streams.Inspect(opening, nc, pool)
	if err != nil {
		return Contents{}, err
	}
	for try := 1; ; try++ {
		contents, err := writeFile(path, func(to io.Writer) error {
			before := nc.Stats().Reconnects
			err := (&copier{store: store, pool: pool, out: newEncoder(to), now: now}).run(ctx)
			if nc.Stats().Reconnects != before { // The parts might be of two histories.
				return errors.New("the connection to NATS was interrupted: try again")
			}
			return err
		})
		if !errors.Is(err, ErrTrimmed) || try == backupTries {
			return contents, err
		}
	}
}

func writeFile(path string, write func(io.Writer) error) (Contents, error) {
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".partial-") // Its mode is 0600.
	if err != nil {
		return Contents{}, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := write(file); err != nil {
		return Contents{}, err
	}
	checked, err := check(file)
	if err := errors.Join(err, file.Sync()); err != nil {
		return Contents{}, err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return Contents{}, err
	}
	return checked.Contents, fsync.Path(filepath.Dir(path))
}

type copier struct {
	store *streams.Store
	pool  bus.Pool
	out   *encoder
	now   func() time.Time
}

// run fixes the backup's moment by the ledger's end. The inbox is read after that, so it
// has all that was acknowledged by then and not decided.
func (c *copier) run(ctx context.Context) error {
	files := &bulkCopy{stream: streams.Files}
	filesCopied, err := c.filesBeforeLedger(ctx, files)
	if err != nil {
		return err
	}
	loading, cancel := context.WithTimeout(ctx, 10*callLimit)
	defer cancel()
	at, err := Load(loading, c.store, core.Config{}, func(error) {})
	if err != nil {
		return err
	}
	if err := c.out.add(entry{Stream: bus.Snapshots, First: 1}); err != nil {
		return err
	}
	at.State = nil // Only the label and the bytes are needed, and the state is large.
	if at.Data != nil {
		if err := c.out.add(entry{Data: at.Data}); err != nil {
			return err
		}
	}
	if err := c.ledger(ctx, &at.Label); err != nil {
		return err
	}
	if err := c.inbox(ctx, bus.Submissions, at.Cursor.Submissions, at.Head.Decided.Submissions); err != nil {
		return err
	}
	if err := c.inbox(ctx, bus.Control, at.Cursor.Control, at.Head.Decided.Control); err != nil {
		return err
	}
	if err := c.filesAfterInbox(ctx, files, filesCopied); err != nil {
		return err
	}
	events, err := c.extent(ctx, bus.Events)
	if err != nil {
		return err
	}
	// Events that are ahead of the ledger would look like a rollback.
	last := min(events.Last, max(at.NextEvent, 1)-1)
	if err := c.copy(ctx, bus.Events, min(events.First, last+1), last, nil); err != nil {
		return err
	}
	if err := c.bulkSection(ctx, &bulkCopy{stream: streams.Logs}); err != nil {
		return err
	}
	return c.out.close()
}

// ledger copies the records from a snapshot on, and moves its label to their end.
func (c *copier) ledger(ctx context.Context, at *ledger.Label) error {
	events, err := c.extent(ctx, bus.Events)
	if err != nil {
		return err
	}
	held, err := c.extent(ctx, bus.Ledger)
	if err != nil {
		return err
	}
	from := max(at.Head.Seq, 1)
	if events.Last+1 < at.NextEvent { // The events in between are only in the ledger.
		from = min(from, held.First)
	}
	reader := ledger.Reader{Head: at.Head}
	err = c.copy(ctx, bus.Ledger, from, held.Last, func(msg streams.Stored) error {
		if msg.Seq <= reader.Head.Seq {
			return nil
		}
		commit, err := reader.Read(msg.Seq, msg.Data)
		if err == nil && commit != nil {
			at.Cursor = commit.Cursor
			at.NextEvent = commit.FirstEvent + uint64(commit.EventCount())
		}
		return err
	})
	at.Head = reader.Head
	return err
}

func (c *copier) inbox(ctx context.Context, stream bus.Stream, cursor uint64, stored int64) error {
	looking, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	cursor, _, err := c.store.Decided(looking, stream, cursor, stored)
	if err != nil {
		return err
	}
	held, err := c.extent(ctx, stream)
	if err != nil {
		return err
	}
	return c.copy(ctx, stream, cursor+1, held.Last, nil)
}

func (c *copier) extent(ctx context.Context, stream bus.Stream) (streams.Extent, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	return c.store.Extent(ctx, stream)
}

// copy writes one section, and passes each message to inspect, unless that is nil.
func (c *copier) copy(ctx context.Context, stream bus.Stream, first, last uint64, inspect func(streams.Stored) error) error {
	if first > last {
		return c.out.add(entry{Stream: stream, First: first})
	}
	gone := fmt.Errorf("messages of the %s stream went missing before they were copied: %w", stream, ErrTrimmed)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// A consumer would wait for ever for what has been trimmed.
	silence := time.AfterFunc(callLimit, func() { cancel(gone) })
	defer silence.Stop()
	next, opened := first, false
	for msg, err := range c.store.Tail(ctx, stream, first) {
		if err != nil {
			return errors.Join(context.Cause(ctx), err)
		}
		if !opened && stream == bus.Events && msg.Seq <= last { // The oldest events may have aged out meanwhile.
			next = msg.Seq
		}
		if msg.Seq != next {
			return gone
		}
		if !opened {
			opened = true
			err = c.out.add(entry{Stream: stream, First: next})
		}
		if err == nil && inspect != nil {
			err = inspect(msg)
		}
		if err == nil {
			err = c.out.add(entry{
				Subject: streams.Relative(c.pool, msg.Subject), Time: streams.FirstStored(msg).UnixNano(), Header: msg.Header, Data: msg.Data,
			})
		}
		next++
		if err != nil || next > last {
			return err
		}
		silence.Reset(callLimit)
	}
	return ctx.Err()
}
