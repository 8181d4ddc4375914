package backup_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/internal/scheduler/backup"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

func TestBackupsOfFilesAndLogs(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T){
		"they move under another name":             filesAndLogsMove,
		"files that are replaced meanwhile are in": filesAreReplacedMeanwhile,
		"a slow one catches up, or fails":          aSlowBackupCatchesUpOrFails,
		"output gives way to the ledger":           logsGiveWay,
	})
}

func randomBytes(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.Read(data)
	return data
}

// emptyFiles returns the files stream of a pool whose worker has come and gone.
func (p *pool) emptyFiles() *streams.FileStream {
	p.worker(scheduler.Storage{})()
	files, err := p.store().EnsureFiles(p.ctx, 0)
	p.check(err)
	return files
}

// contents returns a stream's messages, by their subjects without the pool's name.
func (p *pool) contents(pool bus.Pool, of bus.Stream) map[string]string {
	store, err := streams.Inspect(p.ctx, p.nc, pool)
	p.check(err)
	all := map[string]string{}
	for msg, err := range store.Scan(p.ctx, of, 0) {
		p.check(err)
		all[streams.Relative(pool, msg.Subject)] += msg.Header.Get("Billet-Total") + string(msg.Data)
	}
	return all
}

func filesAndLogsMove(t *testing.T) {
	from, to := newPool(t), newPool(t)
	files := from.emptyFiles()
	for n := range 30 {
		from.check(files.Put(from.ctx, fmt.Sprint("00.", n), randomBytes(256<<10)))
	}
	// The stream has gaps, and one is at its end.
	from.check(files.Remove(from.ctx, "00.3"))
	from.check(files.Remove(from.ctx, "00.29"))
	logs, err := from.store().EnsureLogs(from.ctx, 0)
	from.check(err)
	from.check(logs.Append(from.ctx, "ann.small.w-_", 7, []byte("output")))
	data, contents := from.backup()
	if contents.FilesBytes != 28*256<<10 || contents.LogsBytes != int64(len("output")) {
		t.Errorf("the backup has %+v", contents)
	}

	const renamed = bus.Pool("renamed")
	_, err = backup.Restore(to.ctx, to.nc, renamed, streams.Options{}, &failing{Reader: bytes.NewReader(data)})
	to.checkError(err, "the pool is incomplete")
	_, err = backup.Restore(to.ctx, to.nc, renamed, streams.Options{}, bytes.NewReader(data))
	to.check(err)
	for _, of := range []bus.Stream{streams.Files, streams.Logs} {
		if want, got := from.contents(name, of), to.contents(renamed, of); len(want) == 0 || !cmp.Equal(want, got) {
			t.Errorf("the %s stream had %d subjects, and has %d or other data", of, len(want), len(got))
		}
	}
}

// One file gives way to another just as the backup reads the ledger, which could name either.
func filesAreReplacedMeanwhile(t *testing.T) {
	from, to := newPool(t), newPool(t)
	files := from.emptyFiles()
	from.check(files.Put(from.ctx, "00.old", []byte("old")))
	proxy := from.dial(bus.AsClient("backup"), nats.SetCustomDialer(watchingDialer{
		trigger: []byte("CONSUMER.CREATE." + name.StreamName(bus.Ledger)),
		act: sync.OnceFunc(func() {
			from.check(files.Put(from.ctx, "00.new", []byte("new")))
			from.check(files.Remove(from.ctx, "00.old"))
		}),
	}))
	from.nc = proxy
	data, _ := from.backup()
	to.check(to.restore(data))
	want := map[string]string{"files.00.old": "old", "files.00.new": "new"}
	if diff := cmp.Diff(want, to.contents(name, streams.Files)); diff != "" {
		t.Errorf("the files (-want +got):\n%s", diff)
	}
}

func aSlowBackupCatchesUpOrFails(t *testing.T) {
	p := newPool(t)
	var hours atomic.Int64
	path := filepath.Join(t.TempDir(), "backup")
	// backUp has a stream's first reading take some hours, in which something else may happen.
	backUp := func(slow bus.Stream, meanwhile func()) (backup.Contents, error) {
		nc := p.dial(bus.AsClient("backup"), nats.SetCustomDialer(watchingDialer{
			trigger: []byte("CONSUMER.CREATE." + name.StreamName(slow)),
			act: sync.OnceFunc(func() {
				hours.Add(3)
				meanwhile()
			}),
		}))
		return backup.BackupWithClock(p.ctx, nc, name, path, func() time.Time { return time.Unix(3600*hours.Load(), 0) })
	}
	p.worker(scheduler.Storage{})()
	_, err := backUp(bus.Ledger, func() {})
	p.check(err)
	p.check(os.Remove(path))

	files := p.emptyFiles()
	p.check(files.Put(p.ctx, "00.old", []byte("old")))
	_, err = backUp(bus.Ledger, func() {
		p.check(files.Put(p.ctx, "00.brief", []byte("brief")))
		p.check(files.Remove(p.ctx, "00.brief"))
	})
	p.checkError(err, "could lack files")
	if left, _ := os.ReadDir(filepath.Dir(path)); len(left) > 0 {
		t.Errorf("the failed backup has left %v", left)
	}

	contents, err := backUp(streams.Files, func() { p.check(files.Put(p.ctx, "00.new", []byte("new"))) })
	if err != nil || contents.FilesBytes != int64(len("old"+"new")) {
		t.Errorf("the backup has %+v: %v", contents, err)
	}
}

// watchingDialer makes connections that call act before they send the trigger.
type watchingDialer struct {
	trigger []byte
	act     func()
}

func (d watchingDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return &watchedConn{conn, d}, err
}

type watchedConn struct {
	net.Conn
	watchingDialer
}

func (c watchedConn) Write(p []byte) (int, error) {
	if bytes.Contains(p, c.trigger) {
		c.act()
	}
	return c.Conn.Write(p)
}

func logsGiveWay(t *testing.T) {
	const limit = 40 << 20
	p := newLimitedPool(t, limit)
	p.worker(scheduler.Storage{})
	p.submit(1, 0)
	logs, err := p.store().EnsureLogs(p.ctx, 0)
	p.check(err)
	// An operator has taken the stream's limit away.
	cfg := p.stream(streams.Logs).CachedInfo().Config
	cfg.MaxBytes = -1
	_, err = p.js.UpdateStream(p.ctx, cfg)
	p.check(err)
	for n := 0; n < 2*limit>>19 && logs.Append(p.ctx, "ann.large.w-1", 0, randomBytes(1<<19)) == nil; {
		n++
	}
	p.awaitLog("dropped the older half")
	p.eventually("the pool takes work again", func() bool { return p.publish(0) == nil })
	p.checkTasks()
}
