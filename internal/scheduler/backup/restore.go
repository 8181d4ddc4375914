package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

// One acknowledgement is awaited for this many messages or bytes.
const windowMessages, windowBytes = 512, 4 << 20

// Restore makes a pool out of a backup, on a server that does not have it. It writes
// nothing until it has replayed the whole file. If it is interrupted, no worker opens
// the pool, and it can be run again.
func Restore(ctx context.Context, nc *nats.Conn, pool bus.Pool, options streams.Options, file io.ReadSeeker) (Contents, error) {
	c, err := check(file)
	if err != nil {
		return Contents{}, err
	}
	if limit := nc.MaxPayload(); int64(c.largest) > limit {
		return Contents{}, fmt.Errorf("the backup has a message of %d bytes, and the server's max_payload is %d", c.largest, limit)
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return Contents{}, err
	}
	opening, cancel := context.WithTimeout(ctx, 2*callLimit)
	defer cancel()
	to, err := streams.NewRestorer(opening, nc, pool, options, c.first, c.inboxBytes)
	if err != nil {
		return Contents{}, err
	}
	err = createBulk(ctx, to, c.bulkBytes)
	if err == nil {
		err = fill(ctx, to, file, c.label)
	}
	if err != nil {
		return Contents{}, fmt.Errorf("%w\nthe pool is incomplete, and no worker will open it until it is restored again", err)
	}
	closing, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	return c.Contents, to.Finish(closing)
}

func fill(ctx context.Context, to *streams.Restorer, file io.Reader, label ledger.Label) error {
	var window []streams.Stored
	var stream bus.Stream
	size := 0
	flush := func() (err error) {
		ctx, cancel := context.WithTimeout(ctx, callLimit+time.Duration(size)*time.Microsecond)
		defer cancel()
		switch {
		case len(window) == 0:
		case stream == bus.Snapshots:
			_, err = to.PutSnapshot(ctx, label.Head.Seq, label.String(), window[0].Data)
		default:
			err = to.Add(ctx, stream, window)
		}
		window = window[:0]
		size = 0
		return err
	}
	for it, err := range decode(file) {
		if err == nil && (it.opens || len(window) == windowMessages || size >= windowBytes) {
			err = flush()
		}
		if err != nil {
			return err
		}
		stream = it.stream
		if !it.opens {
			window = append(window, streams.Stored{Seq: it.seq, Time: time.Unix(0, it.Time), Subject: it.Subject, Header: it.Header, Data: it.Data})
			size += len(it.Data)
		}
	}
	return flush()
}

// checker replays a backup as a worker would.
type checker struct {
	Contents
	first      map[bus.Stream]uint64
	label      ledger.Label
	state      *core.State
	reader     ledger.Reader
	anchored   bool
	largest    int
	inboxBytes int64
	// bulkBytes is the room that the files and logs streams need.
	bulkBytes map[bus.Stream]int64
}

func check(file io.ReadSeeker) (*checker, error) {
	// The checksum comes last, and must pass before anything inside is believed.
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	plain, _, err := unpack(file)
	if err != nil {
		return nil, err
	}
	if _, err := io.Copy(io.Discard, plain); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	c := &checker{first: map[bus.Stream]uint64{}, bulkBytes: map[bus.Stream]int64{}, state: core.New(core.Config{})}
	for it, err := range decode(file) {
		if err != nil {
			return nil, err
		}
		if err := c.take(it); errors.Is(err, ledger.ErrNewer) {
			return nil, fmt.Errorf("its %s: %w", it.stream, err)
		} else if err != nil {
			return nil, fmt.Errorf("%w: its %s: %w", ErrDamaged, it.stream, err)
		}
	}
	if c.label.Head.Seq > 0 && !c.anchored || c.label.Head.Seq == 0 && c.first[bus.Ledger] != 1 {
		return nil, fmt.Errorf("%w: its ledger does not follow on from its snapshot", ErrDamaged)
	}
	c.Commit = c.state.CommitNumber()
	return c, nil
}

// subjects has how each stream's subjects begin.
var subjects = map[bus.Stream][]string{
	bus.Ledger: {"ledger"}, bus.Submissions: {"submit"}, bus.Control: {"report", "control"}, bus.Events: {"events"},
	streams.Files: {"files"}, streams.Logs: {"logs"},
}

func (c *checker) take(it item) (err error) {
	switch {
	case it.opens:
		c.first[it.stream] = it.First
		return nil
	case it.stream == bus.Snapshots && it.seq == 1:
		c.label, c.state, err = ledger.DecodeSnapshot(core.Config{}, it.Data)
		c.reader.Head = c.label.Head
		c.Time = c.label.Time
		return err
	}
	// A restore publishes with a worker's rights, so the file may name only the stream's own subjects.
	kind, _, _ := strings.Cut(it.Subject, ".")
	if !slices.Contains(subjects[it.stream], kind) || strings.ContainsAny(it.Subject, " \t\r\n") {
		return fmt.Errorf("message %d has the subject %q", it.seq, it.Subject)
	}
	size := (&nats.Msg{Header: it.Header, Data: it.Data}).Size()
	c.largest = max(c.largest, size)
	switch {
	case it.stream == streams.Files:
		c.FilesBytes += int64(len(it.Data))
		c.bulkBytes[it.stream] += int64(size + len(it.Subject) + bulkOverhead)
	case it.stream == streams.Logs:
		c.LogsBytes += int64(len(it.Data))
		c.bulkBytes[it.stream] += int64(size + len(it.Subject) + bulkOverhead)
	case it.stream == bus.Events:
		c.Events++
	case it.stream != bus.Ledger:
		c.Undecided++
		c.inboxBytes += int64(size + len(it.Subject) + storedOverhead)
	case it.seq == c.label.Head.Seq:
		c.anchored = c.label.Head.Is(it.Data)
	case it.seq > c.label.Head.Seq:
		commit, err := c.reader.Read(it.seq, it.Data)
		if err != nil || commit == nil {
			return err
		}
		c.Time = commit.Time
		return c.state.Replay(commit)
	}
	return nil
}

// storedOverhead is more than the server and a restore add to a message.
const storedOverhead = 512
