package backup_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/internal/scheduler/backup"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
)

func TestSnapshots(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T){
		"a trimmed pool restarts":            trimmedPoolRestarts,
		"the ledger waits for the events":    ledgerWaitsForEvents,
		"a damaged snapshot is passed over":  damagedSnapshotIsPassedOver,
		"another history is not loaded":      anotherHistoryIsNotLoaded,
		"a deposed writer trims nothing":     deposedWriterTrimsNothing,
		"a follower behind the trim reloads": followerReloads,
		"events are refilled or skipped":     eventsAreRefilledOrSkipped,
		"a recreated inbox is read whole":    recreatedInboxIsReadWhole,
		"a shortened inbox skips nothing":    shortenedInboxSkipsNothing,
	})
}

func trimmedPoolRestarts(t *testing.T) {
	p := newPool(t)
	stop := p.worker(eager)
	p.submit(5, 100)
	p.awaitTrim()
	p.submit(5, 100)
	p.awaitTrim()
	stop()
	if list, subjects := p.snapshots(), p.subjects("*.*"); len(list) != 2 || len(subjects) != 4 {
		t.Errorf("the bucket has %d snapshots on %d subjects", len(list), len(subjects))
	}
	if !p.reserveIsWhole() {
		t.Error("dropping snapshots has dropped the reserve")
	}
	p.worker(scheduler.Storage{})
	p.checkTasks()
}

func ledgerWaitsForEvents(t *testing.T) {
	p := newPool(t)
	stop := p.worker(scheduler.Storage{SnapshotEvery: time.Nanosecond})
	for range 3 {
		p.submit(1, 0)
		p.eventually("the inbox is trimmed", func() bool { return p.state(bus.Submissions).Msgs == 0 })
	}
	stop()
	if p.state(bus.Ledger).FirstSeq != 1 {
		t.Error("the ledger was trimmed before the server can have synced its events")
	}
}

// twoApart leaves two snapshots with tasks before, between and after them, and a ledger
// that begins at the older.
func twoApart(p *pool) (newer, older streams.Snapshot) {
	stop := p.worker(eager)
	p.submit(3, 100)
	p.awaitTrim()
	stop()
	stop = p.worker(scheduler.Storage{})
	p.submit(3, 100)
	stop()
	older = p.snapshots()[0]
	stop = p.worker(scheduler.Storage{SnapshotAfter: 1})
	p.eventually("there is a new snapshot", func() bool { list := p.snapshots(); return len(list) == 2 && list[1] == older })
	stop()
	stop = p.worker(scheduler.Storage{})
	p.submit(3, 100)
	stop()
	return p.snapshots()[0], older
}

func flip(data []byte) []byte {
	data[len(data)-20] ^= 1
	return data
}

func damagedSnapshotIsPassedOver(t *testing.T) {
	p := newPool(t)
	newer, older := twoApart(p)
	p.rewrite(newer, flip)
	stop := p.worker(scheduler.Storage{})
	p.checkTasks()
	p.awaitLog("passing over a snapshot")
	stop()

	info, err := p.objects().GetInfo(p.ctx, older.Name)
	p.check(err)
	p.check(p.stream(bus.Snapshots).Purge(p.ctx, jetstream.WithPurgeSubject("$O.billet_default_snapshots.C."+info.NUID)))
	before := p.picture()
	p.checkError(scheduler.Run(p.ctx, p.config(eager)), "no snapshot stands for them", newer.Name, "chunks are missing")
	if after := p.picture(); after != before {
		t.Errorf("the store went from\n%s\nto\n%s", before, after)
	}
}

func anotherHistoryIsNotLoaded(t *testing.T) {
	p, other := newPool(t), newPool(t)
	stop := other.worker(eager)
	other.accepted = make([]string, 100)
	other.submit(2, 0)
	other.awaitTrim()
	stop()
	foreign, err := backup.Load(p.ctx, other.store(), core.Config{}, func(err error) { t.Error(err) })
	p.check(err)

	stop = p.worker(scheduler.Storage{})
	p.submit(5, 0) // The ledger passes the foreign snapshot's sequence.
	stop()
	planted, err := p.store().PutSnapshot(p.ctx, foreign.Head.Seq, foreign.String(), foreign.Data)
	p.check(err)
	p.worker(eager)
	p.checkTasks()
	if _, err := p.client.Status(p.ctx, "t100"); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("the other history's task: %v", err)
	}
	p.awaitTrim()
	for _, kept := range p.snapshots() {
		if kept.Name == planted {
			t.Error("the ledger was trimmed behind the other history's snapshot")
		}
	}
}

// valve is a connection that can be stopped in both directions, as if its process were paused.
type valve struct{ shut sync.RWMutex }

type valved struct {
	net.Conn
	*valve
}

func (v *valve) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return valved{conn, v}, err
}

func (v *valve) pass() {
	v.shut.RLock()
	defer v.shut.RUnlock()
}

func (c valved) Read(p []byte) (int, error) {
	defer c.pass()
	return c.Conn.Read(p)
}

func (c valved) Write(p []byte) (int, error) {
	c.pass()
	return c.Conn.Write(p)
}

// close returns the function that opens the valve again.
func (v *valve) close(p *pool) func() {
	v.shut.Lock()
	open := sync.OnceFunc(v.shut.Unlock)
	p.Cleanup(open)
	return open
}

func deposedWriterTrimsNothing(t *testing.T) {
	p, v := newPool(t), new(valve)
	stopFirst := p.serve(p.config(eager, nats.SetCustomDialer(v)))
	p.submit(3, 0)
	p.awaitTrim()
	p.submit(1, 0) // A snapshot is due when it is cut off.
	open := v.close(p)
	stop := p.worker(scheduler.Storage{})
	p.submit(3, 0)
	open()
	p.eventually("the deposed writer follows", func() bool {
		_, after, _ := strings.Cut(p.log.String()[strings.LastIndex(p.log.String(), `"writing"`):], "\n")
		return strings.Contains(after, `"following"`) || strings.Count(p.log.String(), `"writing"`) > 2
	})
	stopFirst()
	stop()
	p.worker(scheduler.Storage{})
	p.checkTasks()
}

// lagging makes connections whose requests for the ledger's records can be made to go astray.
type lagging struct {
	on     atomic.Bool
	strays atomic.Int64
}

type laggingConn struct {
	net.Conn
	*lagging
}

func (l *lagging) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return laggingConn{conn, l}, err
}

func (l laggingConn) Write(p []byte) (int, error) {
	if pull := []byte("NEXT.billet_default_ledger"); l.on.Load() && bytes.Contains(p, pull) {
		p = bytes.ReplaceAll(p, pull, bytes.ToUpper(pull))
		l.strays.Add(1)
	}
	return l.Conn.Write(p)
}

func followerReloads(t *testing.T) {
	p, link := newPool(t), new(lagging)
	stop := p.worker(eager)
	cfg := p.config(scheduler.Storage{}, nats.SetCustomDialer(link))
	p.background(func(ctx context.Context) error { return scheduler.Run(ctx, cfg) })
	p.awaitLog(`"following"`)
	link.on.Store(true)
	p.eventually("the follower lags", func() bool { return link.strays.Load() > 0 })
	p.submit(3, 0)
	p.awaitTrim()
	link.on.Store(false)
	p.awaitLog(backup.ErrTrimmed.Error())
	stop()
	p.eventually("the follower writes", func() bool { return p.client.Ping(p.ctx) == nil })
	p.checkTasks()
}

// checkEvents expects one event for each accepted task from first on, in its place.
func (p *pool) checkEvents(first int) {
	p.Helper()
	n := first
	for event, err := range p.client.Events(p.ctx, client.Position(first+1)) {
		p.check(err)
		if event.Seq != uint64(n+1) || event.Task != p.accepted[n] {
			p.Fatalf("event %d is %+v", n+1, event)
		}
		n++
		if n == len(p.accepted) {
			return
		}
	}
}

// cutTail makes a stream again with only its first messages, as a power cut might leave it.
func (p *pool) cutTail(of bus.Stream, keep uint64) {
	stream := p.stream(of)
	var kept []*nats.Msg
	for seq := uint64(1); seq <= keep; seq++ {
		msg, err := stream.GetMsg(p.ctx, seq)
		p.check(err)
		kept = append(kept, &nats.Msg{Subject: msg.Subject, Data: msg.Data})
	}
	p.check(p.js.DeleteStream(p.ctx, name.StreamName(of)))
	_, err := p.js.CreateStream(p.ctx, stream.CachedInfo().Config)
	p.check(err)
	for _, msg := range kept {
		_, err := p.js.PublishMsg(p.ctx, msg)
		p.check(err)
	}
}

func eventsAreRefilledOrSkipped(t *testing.T) {
	p := newPool(t)
	stop := p.worker(eager)
	p.submit(5, 0)
	p.awaitTrim()
	stop()
	stop = p.worker(scheduler.Storage{})
	p.submit(40, 0)
	p.checkEvents(0)
	stop()

	p.cutTail(bus.Events, 7)
	stop = p.worker(scheduler.Storage{})
	p.checkEvents(0)
	stop()

	p.cutTail(bus.Events, 2)
	p.worker(scheduler.Storage{})
	p.awaitLog("events are in neither")
	p.submit(1, 0)
	p.checkEvents(5)
	for _, err := range p.client.Events(p.ctx, 3) {
		if trimmed, ok := errors.AsType[*client.TrimmedError](err); !ok || trimmed.Wanted != 3 || trimmed.Next > 6 {
			t.Errorf("reading from event 3: %v", err)
		}
		break
	}
}

func recreatedInboxIsReadWhole(t *testing.T) {
	p := newPool(t)
	stop := p.worker(eager)
	p.submit(3, 0)
	p.awaitTrim()
	stop()
	p.cutTail(bus.Submissions, 0)
	for range 5 { // They pass the old cursor.
		p.check(p.publish(0))
	}
	p.worker(eager)
	p.checkTasks()

	// And once more, under a writer.
	p.cutTail(bus.Submissions, 0)
	for range 8 {
		p.check(p.publish(0))
	}
	p.checkTasks()
	p.awaitTrim()
}

// The ledger's time is that of message 3, so any after it are new, whatever the cursor says.
func shortenedInboxSkipsNothing(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Storage{})()
	for range 9 {
		p.check(p.publish(0))
	}
	store := p.store()
	at, err := store.StoredAt(p.ctx, bus.Submissions, 3)
	p.check(err)
	for cursor, want := range map[uint64]uint64{0: 0, 2: 2, 3: 3, 5: 3, 9: 3, 50: 3} {
		if got, _, err := store.Decided(p.ctx, bus.Submissions, cursor, at); got != want || err != nil {
			t.Errorf("with the cursor at %d, decided up to %d, %v; want %d", cursor, got, err, want)
		}
	}
	if got, _, err := store.Decided(p.ctx, bus.Submissions, 5, 0); got != 5 || err != nil {
		t.Errorf("without a time, decided up to %d, %v", got, err)
	}
}
