package backup_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/need"
)

func TestLimits(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T){
		"a full inbox":            fullInbox,
		"an inbox's lower limit":  loweredInboxLosesNothing,
		"a lower limit at start":  inboxIsLoweredBeforeItIsServed,
		"a server at its limit":   serverAtItsLimit,
		"another tenant's excess": anotherTenantFillsTheServer,
		"a full disk":             fullDisk,
		"events by size and age":  eventsAreBounded,
	})
}

const large = 60 << 10

func (p *pool) awaitLimit(of bus.Stream, limit int64) {
	p.Helper()
	p.eventually("the limit is set", func() bool { return p.stream(of).CachedInfo().Config.MaxBytes == limit })
}

func fullInbox(t *testing.T) {
	p := newPool(t)
	stop := p.worker(scheduler.Storage{Limits: streams.Limits{InboxBytes: 1 << 20}})
	p.awaitLimit(bus.Submissions, 1<<20)
	p.submit(1, 0)
	stop()
	for p.publish(large) == nil {
	}
	_, err := p.client.Submit(p.ctx, p.task(large))
	p.checkError(err, "nothing was submitted", "inbox of pool default is full")
	if !errors.Is(err, client.ErrFull) {
		t.Errorf("%v is not ErrFull", err)
	}
	if _, err := p.js.Publish(p.ctx, name.Report("h1"), nil); err != nil {
		t.Errorf("a report did not get through: %v", err)
	}
	// This worker names no limit, so the limit stands. The ledger grows too little for a snapshot.
	p.worker(scheduler.Storage{})
	p.eventually("the inbox has room", func() bool { return p.publish(large) == nil })
	p.checkTasks()
	p.awaitLimit(bus.Submissions, 1<<20)
}

func loweredInboxLosesNothing(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Storage{})()
	for range 40 {
		p.check(p.publish(large))
	}
	p.check(p.store().Limit(p.ctx, streams.Limits{InboxBytes: 1 << 20}))
	if held := p.state(bus.Submissions).Msgs; held != 40 {
		t.Errorf("the inbox holds %d of 40 messages", held)
	}
	if err := p.publish(large); !transport.InboxFull(err) {
		t.Errorf("one more: %v", err)
	}
}

// A writer is ready once it reads the inbox, and must not close that afterwards.
func inboxIsLoweredBeforeItIsServed(t *testing.T) {
	p := newPool(t)
	requests, err := p.nc.SubscribeSync("$JS.API.>")
	p.check(errors.Join(err, p.nc.Flush()))
	p.worker(scheduler.Storage{Limits: streams.Limits{InboxBytes: 1 << 20}})
	inbox := name.StreamName(bus.Submissions)
	var last jetstream.StreamConfig
	for {
		request, err := requests.NextMsgWithContext(p.ctx)
		p.check(err)
		if strings.HasPrefix(request.Subject, "$JS.API.CONSUMER.CREATE."+inbox) {
			break
		}
		if request.Subject == "$JS.API.STREAM.UPDATE."+inbox {
			p.check(json.Unmarshal(request.Data, &last))
		}
	}
	if last.MaxBytes != 1<<20 || last.MaxMsgSize != -1 {
		t.Errorf("the writer began to read after it set max_bytes %d and max_msg_size %d", last.MaxBytes, last.MaxMsgSize)
	}
}

// The ledger fills the server, since it is not trimmed until the events are on disk.
func serverAtItsLimit(t *testing.T) {
	p := newLimitedPool(t, 32<<20)
	cfg := p.config(scheduler.Storage{EventsSync: 3 * time.Second, SnapshotAfter: 1 << 20})
	p.serve(cfg)
	p.fillServer(26 << 20)
	var err error
	for err == nil || transport.InboxFull(err) {
		err = p.publish(large)
	}
	if !transport.StoreFull(err) && !transport.InboxClosed(err) {
		t.Fatal(err)
	}
	p.eventually("the pool takes work again", func() bool { return p.publish(0) == nil })
	p.eventually("the ledger is trimmed", func() bool { return p.state(bus.Ledger).FirstSeq > 1 && p.state(bus.Submissions).Bytes < 3<<20 })
	p.eventually("the worker has caught up", func() bool {
		_, err := p.client.Status(p.ctx, p.accepted[len(p.accepted)-1])
		return err == nil
	})
	p.checkTasks()
}

// fillServer stores up to size bytes in a stream that is not the pool's.
func (p *pool) fillServer(size int) {
	_, err := p.js.CreateStream(p.ctx, jetstream.StreamConfig{Name: "tenant", Subjects: []string{"tenant"}})
	p.check(err)
	for chunk := make([]byte, 512<<10); size > 0 && err == nil; size -= len(chunk) {
		_, err = p.js.Publish(p.ctx, "tenant", chunk)
	}
}

func anotherTenantFillsTheServer(t *testing.T) {
	p := newLimitedPool(t, 32<<20)
	stop := p.worker(scheduler.Storage{})
	p.submit(2, 0)
	stop()
	p.check(p.publish(0))
	p.check(p.stream(bus.Snapshots).Purge(p.ctx)) // The pool has no reserve, as before an upgrade.
	p.fillServer(64 << 20)
	_, err := p.client.Submit(p.ctx, p.task(0))
	p.checkError(err, "nothing was submitted", "storage limit")
	if !errors.Is(err, client.ErrFull) {
		t.Errorf("%v is not ErrFull", err)
	}
	// This worker cannot even take over, and says why.
	cfg := p.config(scheduler.Storage{})
	p.background(func(ctx context.Context) error { return scheduler.Run(ctx, cfg) })
	p.eventually("a query is refused", func() bool { err = p.client.Ping(p.ctx); return errors.Is(err, client.ErrFull) })
	p.checkError(err, "storage limit")
	p.check(p.js.DeleteStream(p.ctx, "tenant"))
	p.eventually("a worker answers", func() bool { return p.client.Ping(p.ctx) == nil })
	p.eventually("the pool takes work again", func() bool { return p.publish(0) == nil })
	p.checkTasks()
}

func fullDisk(t *testing.T) {
	dir := t.TempDir()
	if out, err := exec.Command("mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", dir).CombinedOutput(); err != nil {
		need.Lacks(t, fmt.Sprintf("root on Linux, to mount a small tmpfs (%v: %s)", err, out))
	}
	t.Cleanup(func() {
		if out, err := exec.Command("umount", "-l", dir).CombinedOutput(); err != nil {
			t.Errorf("umount: %v: %s", err, out)
		}
	})
	p, server := newPoolIn(t, filepath.Join(dir, "nats"))
	p.worker(scheduler.Storage{DiskFull: server.DiskFull})
	p.submit(3, large)
	filler := filepath.Join(dir, "filler")
	if err := os.WriteFile(filler, make([]byte, 64<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	_, err := p.client.Submit(p.ctx, p.task(large))
	p.checkError(err, "disk is full")
	if !errors.Is(err, client.ErrFull) {
		t.Errorf("%v is not ErrFull", err)
	}
	p.checkError(p.client.Ping(p.ctx), "disk is full")
	p.check(os.Remove(filler))
	p.eventually("a worker answers", func() bool { return p.client.Ping(p.ctx) == nil && server.DiskFull() == nil })
	// The refused task may be sent again under its id.
	p.eventually("the pool takes work", func() bool { _, err := p.client.Submit(p.ctx, p.task(large)); return err == nil })
	p.accepted = append(p.accepted, p.task(0).Tasks[0].ID)
	p.checkTasks()
	p.checkEvents(0)
}

func eventsAreBounded(t *testing.T) {
	p := newPool(t)
	stop := p.worker(scheduler.Storage{Limits: streams.Limits{EventsBytes: 1 << 20}})
	p.awaitLimit(bus.Events, 1<<20)
	var doc api.Document
	for i := range 6000 {
		doc.Tasks = append(doc.Tasks, api.Task{ID: fmt.Sprint("task-", i), Command: []string{"true"}})
	}
	p.send(doc)
	p.eventually("the events are out", func() bool { return p.state(bus.Events).LastSeq == 6000 })
	oldest := p.state(bus.Events).FirstSeq
	for event, err := range p.client.Events(p.ctx, client.Beginning) {
		if err != nil || event.Seq != oldest || oldest < 3 {
			t.Errorf("the beginning is event %d, %v; the stream's is %d", event.Seq, err, oldest)
		}
		break
	}
	for _, err := range p.client.Events(p.ctx, 2) {
		p.checkError(err, "events 2 to", "no longer kept")
		break
	}
	stop()

	// An empty stream keeps its place.
	p.worker(scheduler.Storage{Limits: streams.Limits{EventsAge: time.Second}})
	p.eventually("the events have aged out", func() bool { return p.state(bus.Events).Msgs == 0 })
	p.submit(1, 0)
	p.eventually("the next event is out", func() bool { return p.state(bus.Events).LastSeq == 6001 })
}
