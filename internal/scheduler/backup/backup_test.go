package backup_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"testing"

	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/internal/scheduler/backup"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

func TestBackups(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T){
		"a pool moves":                    poolMoves,
		"a busy pool is copied whole":     busyPoolIsCopiedWhole,
		"a bad file writes nothing":       badFileWritesNothing,
		"an interrupted restore is rerun": interruptedRestore(),
		// A restore that is run again replaces each stream, and may itself be interrupted at any of them.
		"a rerun ends without a ledger":  interruptedRestore(bus.Ledger),
		"a rerun ends without snapshots": interruptedRestore(bus.Snapshots),
	})
}

func (p *pool) backup() ([]byte, backup.Contents) {
	p.Helper()
	path := p.file()
	contents, err := backup.Backup(p.ctx, p.nc, name, path)
	p.check(err)
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
		p.Errorf("the file is %v, %v", info, err)
	}
	data, err := os.ReadFile(path)
	p.check(err)
	return data, contents
}

func (p *pool) restore(data []byte) error {
	_, err := backup.Restore(p.ctx, p.nc, name, streams.Options{}, bytes.NewReader(data))
	return err
}

func (p *pool) checkEmpty() {
	p.Helper()
	for stream := range p.js.StreamNames(p.ctx).Name() {
		p.Errorf("the server has stream %s", stream)
	}
}

func poolMoves(t *testing.T) {
	from, to := newPool(t), newPool(t)
	if _, err := backup.Backup(from.ctx, from.nc, name, from.file()); !errors.Is(err, streams.ErrNoPool) {
		t.Errorf("backing up no pool: %v", err)
	}
	from.checkEmpty()
	twoApart(from)
	from.check(from.publish(0))
	from.check(from.publish(0))
	data, contents := from.backup()
	if contents.Undecided != 2 {
		t.Errorf("the backup has %+v", contents)
	}
	before := from.picture()
	if err := from.restore(data); !errors.Is(err, streams.ErrPoolExists) || from.picture() != before {
		t.Errorf("restoring over a pool: %v", err)
	}

	to.check(to.restore(data))
	// Agents know a task that they have run by when it was first stored.
	first := func(p *pool) int64 {
		for msg, err := range p.store().Tail(p.ctx, bus.Submissions, 10) {
			p.check(err)
			return streams.FirstStored(msg).UnixNano()
		}
		return 0
	}
	if first(from) != first(to) {
		t.Errorf("a submission's time went from %d to %d", first(from), first(to))
	}
	to.accepted = from.accepted
	to.worker(eager)
	to.checkTasks()
	to.checkEvents(0)
	to.awaitTrim()
}

func busyPoolIsCopiedWhole(t *testing.T) {
	from := newPool(t)
	from.worker(eager)
	from.submit(1, 0)
	from.awaitTrim()
	acknowledged := make(chan []string)
	from.background(func(ctx context.Context) error {
		for ctx.Err() == nil {
			if err := from.publish(100); err != nil && ctx.Err() == nil && from.ctx.Err() == nil {
				return err
			}
			select {
			case acknowledged <- slices.Clone(from.accepted):
			default:
			}
		}
		return nil
	})
	for range 2 {
		var before []string
		for goal := len(<-acknowledged) + 50; len(before) < goal; {
			before = <-acknowledged
		}
		data, _ := from.backup()
		to := newPool(t)
		to.check(to.restore(data))
		to.worker(scheduler.Storage{})
		// The copy has later tasks too, and the one added here may be among them.
		to.accepted = before
		to.submit(1, 100)
		to.checkEvents(0)
	}
}

func badFileWritesNothing(t *testing.T) {
	p, data := newPool(t), readGolden(t, "1/pool.backup")
	for _, size := range []int{len(data) - 1, len(data) - 8, len(data) / 2, 20} {
		if err := p.restore(data[:size]); !errors.Is(err, backup.ErrDamaged) {
			t.Errorf("cut to %d bytes: %v", size, err)
		}
	}
	for at := 30; at < len(data)-10; at += len(data) / 20 {
		damaged := bytes.Clone(data)
		// A reference to an earlier run of bytes may come to point at an equal one.
		damaged[at] ^= 4
		if !bytes.Equal(unpacked(damaged), unpacked(data)) && !errors.Is(p.restore(damaged), backup.ErrDamaged) {
			t.Errorf("a flipped bit in byte %d was not found", at)
		}
	}
	p.checkError(p.restore(append(bytes.Clone(data), "more"...)), "damaged")
	p.checkError(p.restore(nil), "not a Billet backup")
	p.checkError(p.restore([]byte("tasks: []\n")), "not a Billet backup")
	p.checkError(p.restore(bytes.Replace(data, []byte("backup 1"), []byte("backup 99"), 1)), "backup format version 99", "a newer Billet")
	p.checkEmpty()
}

// unpacked returns what can be read of a backup's contents.
func unpacked(backup []byte) []byte {
	_, packed, _ := bytes.Cut(backup, []byte("\n"))
	unpacker, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil
	}
	contents, _ := io.ReadAll(unpacker)
	return contents
}

// failing is a file that gives out half-way through its last reading, which is the third.
type failing struct {
	*bytes.Reader
	rewound int
}

func (f *failing) Seek(offset int64, whence int) (int64, error) {
	f.rewound++
	return f.Reader.Seek(offset, whence)
}

func (f *failing) Read(p []byte) (int, error) {
	if f.rewound == 3 && int64(f.Len()) < f.Size()/8 {
		return 0, io.ErrNoProgress
	}
	return f.Reader.Read(p[:min(len(p), 256)])
}

func interruptedRestore(missing ...bus.Stream) func(*testing.T) {
	return func(t *testing.T) { rerunRestore(newPool(t), missing...) }
}

func rerunRestore(p *pool, missing ...bus.Stream) {
	t, data := p.T, readGolden(p.T, "1/pool.backup")
	_, err := backup.Restore(p.ctx, p.nc, name, streams.Options{}, &failing{Reader: bytes.NewReader(data)})
	p.checkError(err, "the pool is incomplete")
	if err := p.publish(0); err == nil {
		t.Error("half a pool acknowledged a submission")
	}
	for _, stream := range missing {
		p.check(p.js.DeleteStream(p.ctx, name.StreamName(stream)))
	}
	cfg := p.config(scheduler.Storage{})
	p.background(func(ctx context.Context) error { return scheduler.Run(ctx, cfg) })
	p.awaitLog("the pool is being restored")
	p.check(p.restore(data))
	p.eventually("the worker answers", func() bool { return p.client.Ping(p.ctx) == nil })
	p.accepted = []string{"t0"} // It waits in the backup's inbox.
	p.checkTasks()
	if _, err := p.client.Service(p.ctx, "kv"); err != nil {
		t.Error(err)
	}
}
