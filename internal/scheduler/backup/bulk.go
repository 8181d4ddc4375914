package backup

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/billet-sched/billet/internal/scheduler/filestore"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

// The files and logs streams are large, have gaps, and lose messages while they are copied.
// Nothing refers to their sequences, so a backup numbers their messages afresh.
//
// A backup must have every tree that its ledger or inbox names. The files are copied before the ledger,
// which gets every object that is in use at the ledger's moment and was stored before the copy began. Those
// stored since are copied after the inbox. The store keeps a new tree for its lease, so none is collected by then if
// those last steps are quick. A backup makes sure that they were. Only a full store removes one sooner, and then only
// the input of a task that has ended by now, and that was submitted after the backup began.

// filesWindow is how long those steps may take. The rest of the lease allows for a takeover and for workers' clocks.
const filesWindow = filestore.Lease / 2

// bulkCopy is how far one of those streams has been copied.
type bulkCopy struct {
	stream bus.Stream
	// after is a sequence of the stream, and count the number of messages in the backup.
	after, count uint64
}

// filesBeforeLedger makes passes until one is short, or is no shorter than the one before. It returns when the last began.
func (c *copier) filesBeforeLedger(ctx context.Context, files *bulkCopy) (began time.Time, err error) {
	began = c.now()
	err = c.bulkSection(ctx, files)
	for before := time.Duration(math.MaxInt64); err == nil; {
		took := c.now().Sub(began)
		if took < filesWindow/8 || took >= before {
			break
		}
		before = took
		began = c.now()
		err = c.catchUp(ctx, files)
	}
	return began, err
}

// filesAfterInbox copies the files that were stored since a time, and fails if some could have been collected first.
func (c *copier) filesAfterInbox(ctx context.Context, files *bulkCopy, since time.Time) error {
	if err := c.bulkSection(ctx, files); err != nil {
		return err
	}
	took := c.now().Sub(since)
	if took <= filesWindow {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	if stream, err := c.store.FindFiles(ctx); stream == nil {
		return err
	}
	return fmt.Errorf("the backup could lack files that its tasks name, because it fell %s behind the pool's file store: "+
		"try again over a faster link, or when the pool stores less", took.Round(time.Minute))
}

// bulkSection opens a section, and copies what the stream has gained.
func (c *copier) bulkSection(ctx context.Context, b *bulkCopy) error {
	if err := c.out.add(entry{Stream: b.stream, First: b.count + 1}); err != nil {
		return err
	}
	return c.catchUp(ctx, b)
}

func (c *copier) catchUp(ctx context.Context, b *bulkCopy) error {
	for msg, err := range c.store.Scan(ctx, b.stream, b.after) {
		if err != nil {
			return err
		}
		b.after = msg.Seq
		if msg.Subject == streams.FilesSubject(c.pool, streams.FilesFence) {
			continue
		}
		b.count++
		if err := c.out.add(entry{Subject: streams.Relative(c.pool, msg.Subject), Header: msg.Header, Data: msg.Data}); err != nil {
			return err
		}
	}
	return nil
}

// bulkOverhead is more than the server and a restore add to a message of those streams, with the longest name of a pool.
const bulkOverhead = streams.FilesOverhead + 192

// createBulk creates those of the streams that the backup has messages for, with room for them.
func createBulk(ctx context.Context, to *streams.Restorer, bytes map[bus.Stream]int64) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*callLimit)
	defer cancel()
	if size := bytes[streams.Files]; size > 0 {
		if _, err := to.EnsureFiles(ctx, size); err != nil {
			return fmt.Errorf("make room for %d bytes of files: %w", size, err)
		}
	}
	if size := bytes[streams.Logs]; size > 0 {
		if _, err := to.EnsureLogs(ctx, size); err != nil {
			return fmt.Errorf("make room for %d bytes of tasks' output: %w", size, err)
		}
	}
	return nil
}
