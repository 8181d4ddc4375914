package backup_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/harness"
)

const storeLimit = 32 << 20

// A server takes a message of any size until it is over its limit. An account takes only what fits.
func TestAFullStoreRecovers(t *testing.T) {
	tests := map[string]func(*testing.T){}
	for limit, start := range map[string]func(*testing.T, int64) *pool{"server": newLimitedPool, "account": newLimitedAccount} {
		for name, test := range map[string]func(*pool){
			"a backlog":             func(p *pool) { backlogFillsTheStore(p, 1) },
			"the largest messages":  func(p *pool) { backlogFillsTheStore(p, 17) },
			"a client that insists": insistentClientTakesNoReserve,
			"events are refused":    refusedEventsNameTheCause,
			"nothing to commit":     idlePoolMakesRoom,
			"a snapshot is refused": refusedSnapshotLeavesNothing,
		} {
			tests[limit+"/"+name] = func(t *testing.T) { test(start(t, storeLimit)) }
		}
	}
	sideBySide(t, tests)
}

// prepare runs a worker until the pool has its limits and its reserve.
func (p *pool) prepare(storage scheduler.Storage) (stop func()) {
	p.Helper()
	stop = p.worker(storage)
	p.eventually("the reserve is whole", p.reserveIsWhole)
	return stop
}

// fillToTheBrim leaves no room for a message of a kilobyte. It takes only the room that
// there is now, since a writer may make more as soon as the store is nearly full.
func (p *pool) fillToTheBrim() {
	p.Helper()
	p.fillServer(0)
	account, err := p.js.AccountInfo(p.ctx)
	p.check(err)
	room := storeLimit - int(account.Store)
	for size := 512 << 10; size >= 256 && room > 0; {
		if _, err := p.js.Publish(p.ctx, "tenant", make([]byte, size)); transport.StoreFull(err) {
			size /= 2
		} else {
			p.check(err)
			room -= size
		}
	}
}

// No message is decided and the ledger is all but empty, so there is nothing to trim.
func backlogFillsTheStore(p *pool, tasksPerMessage int) {
	storage := scheduler.Storage{EventsSync: time.Nanosecond}
	p.prepare(storage)()
	p.fillServer(24 << 20)
	var err error
	for err == nil {
		err = p.publishTasks(tasksPerMessage, large)
	}
	if !transport.StoreFull(err) {
		p.Fatal(err)
	}
	p.worker(storage)
	p.checkEvents(0)
	p.eventually("the pool takes work again", func() bool { return p.publishTasks(tasksPerMessage, large) == nil })
	p.eventually("the reserve is whole again", p.reserveIsWhole)
	p.eventually("the pool has room", func() bool { full, err := p.store().Full(p.ctx); return err == nil && !full })
	p.checkEvents(0)
}

// The client sends again at once, so it would take any room before the writer can.
func insistentClientTakesNoReserve(p *pool) {
	p.prepare(scheduler.Storage{EventsSync: time.Second})
	p.fillServer(26 << 20)
	// It sends more than the free room and the reserve, which are 6 MiB together.
	total := 16 << 20
	if harness.RaceDetector() {
		total = 8 << 20 // Each commit takes a snapshot, which the detector makes very slow.
	}
	for len(p.accepted)*large < total {
		p.check(p.ctx.Err())
		_ = p.publish(large)
	}
	p.checkEvents(0)
}

// A worker that tries to take over may die with the reserve released.
func TestTheWriterRestoresAReleasedReserve(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	stop := p.prepare(scheduler.Storage{})
	stop()
	cfg := p.stream(bus.Submissions).CachedInfo().Config
	cfg.MaxMsgSize = 100 << 10
	_, err := p.js.UpdateStream(p.ctx, cfg)
	p.check(err)
	p.check(p.store().ReleaseReserve(p.ctx))
	_, err = p.client.Submit(p.ctx, p.task(0))
	p.checkError(err, "nothing was submitted", "storage limit")
	if !errors.Is(err, client.ErrFull) {
		t.Errorf("%v is not ErrFull", err)
	}
	p.prepare(scheduler.Storage{})
	p.check(p.store().ReleaseReserve(p.ctx))
	p.eventually("the pool takes work again", func() bool { return p.publish(0) == nil })
	p.eventually("the reserve is whole again", p.reserveIsWhole)
	if size := p.stream(bus.Submissions).CachedInfo().Config.MaxMsgSize; size != cfg.MaxMsgSize {
		t.Errorf("the operator's max_msg_size has become %d", size)
	}
}

// Otherwise clients could take the reserve's room as a new writer starts.
func TestLimitsDoNotOpenAnInboxThatWaitsForTheReserve(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	p.prepare(scheduler.Storage{})()
	store := p.store()
	p.check(store.ReleaseReserve(p.ctx))
	p.check(store.Limit(p.ctx, streams.Limits{InboxBytes: 1 << 20}))
	if err := p.publish(0); !transport.InboxClosed(err) {
		t.Errorf("a submission without the reserve: %v", err)
	}
	p.check(store.FillReserve(p.ctx))
	p.check(p.publish(0))
}

// The writer has nothing to commit, so it stays ready, and only its log tells the operator.
func TestAWriterWarnsWhileItRefusesSubmissions(t *testing.T) {
	t.Parallel()
	p := newLimitedPool(t, 32<<20)
	p.prepare(scheduler.Storage{})()
	p.check(p.store().ReleaseReserve(p.ctx))
	p.fillServer(30 << 20)
	p.worker(scheduler.Storage{})
	p.awaitLog("refusing submissions")
	_, err := p.client.Submit(p.ctx, p.task(0))
	p.checkError(err, "nothing was submitted", "storage limit")
	p.check(p.js.DeleteStream(p.ctx, "tenant"))
	p.eventually("the pool takes work again", func() bool { return p.publish(0) == nil })
	p.checkTasks()
}

// Heartbeats are on disk here, as on a cluster. The core blames no host for silence before such a gap.
func TestARefusedProbeIsFollowedByAGap(t *testing.T) {
	t.Parallel()
	p := newConfiguredPool(t, "jetstream {max_file_store: 32M, max_memory_store: 0}")
	p.prepare(scheduler.Storage{})
	p.fillServer(64 << 20)
	probes, err := p.nc.SubscribeSync("$KV.billet_default_heartbeats.probe.*")
	p.check(err)
	var sent [2]time.Duration
	for sent[0] == 0 || sent[1]-sent[0] <= core.BlindAfter {
		probe, err := probes.NextMsgWithContext(p.ctx)
		p.check(err)
		sent[0] = sent[1]
		_, err = fmt.Sscan(string(probe.Data), new(string), &sent[1])
		p.check(err)
	}
}

// Only clients are refused, and no snapshot is due for minutes.
func idlePoolMakesRoom(p *pool) {
	p.prepare(scheduler.Storage{})
	p.submit(30, large)
	p.checkEvents(0)
	p.fillToTheBrim()
	p.eventually("the pool takes work again", func() bool { return p.publish(large) == nil })
	p.checkEvents(0)
}

// The writer that stored the first part of a commit may yet store the rest.
func TestNoSnapshotIsTakenWithinACommit(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	stop := p.prepare(scheduler.Storage{})
	p.submit(3, 0)
	stop()
	store, last := p.store(), p.state(bus.Ledger).LastSeq
	record, err := store.LedgerRecord(p.ctx, last)
	p.check(err)
	reader := ledger.Reader{Seeking: true}
	_, err = reader.Read(last, record)
	p.check(err)
	p.check(store.AppendLedger(p.ctx, ledger.NewWrite(reader.Head, "other", new(core.Commit), 1).Record(), last))
	cfg := p.stream(bus.Ledger).CachedInfo().Config
	cfg.MaxBytes = int64(p.state(bus.Ledger).Bytes)
	_, err = p.js.UpdateStream(p.ctx, cfg)
	p.check(err)

	successor := p.config(scheduler.Storage{})
	p.background(func(ctx context.Context) error { return scheduler.Run(ctx, successor) })
	var list []streams.Snapshot
	p.eventually("there is a snapshot", func() bool { list = p.snapshots(); return len(list) > 0 })
	label, err := ledger.ParseLabel([]byte(list[0].Label))
	if err != nil || label.Head.Seq != last {
		p.Errorf("the snapshot is at record %d, %v; the last whole commit ends at %d", label.Head.Seq, err, last)
	}
}

func refusedSnapshotLeavesNothing(p *pool) {
	p.prepare(scheduler.Storage{})()
	p.fillServer(64 << 20)
	if _, err := p.store().PutSnapshot(p.ctx, 1, "", make([]byte, 1<<20)); !transport.StoreFull(err) {
		p.Fatalf("storing a snapshot: %v", err)
	}
	if left := p.subjects("*.*"); len(left) > 0 {
		p.Errorf("the bucket holds %v", left)
	}
}

// The writer makes room for events only if it learns that they lack it.
func refusedEventsNameTheCause(p *pool) {
	p.prepare(scheduler.Storage{})()
	p.fillToTheBrim()
	var events []*nats.Msg
	for range 3 {
		events = append(events, &nats.Msg{Subject: name.Event("accepted", ""), Header: nats.Header{}, Data: make([]byte, 1<<10)})
	}
	if err := p.store().AppendEvents(p.ctx, events, 0); !transport.StoreFull(err) {
		p.Errorf("storing events: %v", err)
	}
}
