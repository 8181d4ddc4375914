package logstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/logbatch"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/bus/embedded"
	"github.com/billet-sched/billet/tests/expect"
)

const pool = bus.Pool("default")

// ledger has every task whose id is OWNER/HOST/N. Its attempt has the key w-N.
type ledger struct{}

func (ledger) Attempt(task string, _ int) (core.Whereabouts, bool) {
	parts := strings.Split(task, "/")
	return core.Whereabouts{Owner: parts[0], Host: parts[1], Key: "w-" + parts[2], Task: task, Fingerprint: 7, Ended: true}, true
}

func (ledger) Resyncing() bool { return false }

func whereIs(task string) core.Whereabouts {
	where, _ := ledger{}.Attempt(task, 1)
	return where
}

type rig struct {
	*testing.T
	*Store
	nc      *nats.Conn
	streams *streams.Store
	stop    func()
	deposed atomic.Bool
	keepFor time.Duration
}

func newRig(t *testing.T, limits streams.Limits) *rig {
	server, err := embedded.Start(embedded.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir()})
	expect.NoError(t, err)
	t.Cleanup(server.Stop)
	r := &rig{T: t, stop: func() {}}
	r.nc, err = bus.Connect(server.URL(), bus.AsWorker("w"))
	expect.NoError(t, err)
	t.Cleanup(r.nc.Close)
	r.streams, err = streams.Open(t.Context(), r.nc, pool, streams.Options{})
	expect.NoError(t, err)
	r.takeOver(limits)
	t.Cleanup(func() { r.stop() })
	return r
}

// takeOver replaces the store with one that remembers nothing.
func (r *rig) takeOver(limits streams.Limits) {
	r.stop()
	store := New(Config{
		Pool: pool, Limits: limits, KeepFor: r.keepFor, DiskFull: func() error { return nil },
		Confirm: func(context.Context) error {
			if r.deposed.Load() {
				return errors.New("deposed")
			}
			return nil
		},
		InLoop: func(_ context.Context, read func(Ledger)) error {
			read(ledger{})
			return nil
		},
	})
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { store.Serve(ctx, r.nc, r.streams) })
	r.Store = store
	r.stop = func() {
		cancel()
		serving.Wait()
	}
	expect.Eventually(r.T, func() error { return r.tryPut("h1", logbatch.Pack(nil)) })
}

func (r *rig) tryPut(host string, batch []byte) error {
	sub, err := r.nc.SubscribeSync(bus.AsHost(host).InboxPrefix() + "." + rand.Text())
	if err != nil {
		return err
	}
	request := protocol.LogsRequest{QueryHeader: protocol.QueryHeader{Version: protocol.Version}, Batch: batch}
	if err := r.nc.PublishRequest(pool.Chunk(host, protocol.OpLogsPut.Name()), sub.Subject, codec.MustMarshal(request)); err != nil {
		return err
	}
	reply, err := sub.NextMsg(expect.Timeout)
	if err == nil {
		_, err = protocol.OpLogsPut.DecodeReply(reply.Data)
	}
	return err
}

func (r *rig) put(host, task string, outs ...protocol.Output) {
	r.Helper()
	var pages []protocol.LogPage
	for _, out := range outs {
		pages = append(pages, protocol.LogPage{Key: whereIs(task).Key, Task: task, Number: 1, Output: out})
	}
	expect.NoError(r.T, r.tryPut(host, logbatch.Pack(pages)))
}

// whole is the one page of an attempt that printed a text.
func whole(text string) protocol.Output {
	n := int64(len(text))
	return protocol.Output{Stdout: protocol.Chunk{Data: []byte(text), Next: n}, Runs: []int{len(text)}, Printed: n, Done: true}
}

// text reads as a client does. It shows a gap as its size in brackets, and ends in "?" if the store has no more.
func (r *rig) text(where core.Whereabouts, request protocol.OutputRequest) (text string) {
	r.Helper()
	for {
		out, err := r.Read(r.Context(), where, request)
		expect.NoError(r.T, err)
		if out == nil {
			return text + "?"
		}
		if gap := out.Stdout.Dropped + out.Stderr.Dropped; gap > 0 {
			text += fmt.Sprintf("[%d]", gap)
		}
		left := [2][]byte{out.Stdout.Data, out.Stderr.Data}
		for i, n := range out.Runs {
			text += string(left[i%2][:n])
			left[i%2] = left[i%2][n:]
		}
		if out.Done {
			return text
		}
		request = protocol.OutputRequest{Stdout: out.Stdout.Next, Stderr: out.Stderr.Next}
	}
}

func (r *rig) check(task, want string) {
	r.Helper()
	if got := r.text(whereIs(task), protocol.OutputRequest{}); got != want {
		r.Errorf("%s printed %.40q, want %.40q", task, got, want)
	}
}

func (r *rig) messages() uint64 {
	held, err := r.streams.Extent(r.Context(), streams.Logs)
	expect.NoError(r.T, err)
	return held.Last
}

func TestReadingFromAnyPosition(t *testing.T) {
	t.Parallel()
	r := newRig(t, streams.Limits{})
	const task = "ann/h1/1"
	chunk := func(data string, next, dropped int64) protocol.Chunk {
		return protocol.Chunk{Data: []byte(data), Next: next, Dropped: dropped}
	}
	// Stdout has the small letters, and stderr the capitals.
	first := protocol.Output{Stdout: chunk("abd", 3, 0), Stderr: chunk("C", 1, 0), Runs: []int{2, 1, 1}, Printed: 18}
	last := protocol.Output{Stdout: chunk("yz", 15, 10), Stderr: chunk("WX", 3, 0), Runs: []int{0, 2, 2}, Printed: 18, Done: true}
	r.check(task, "?")
	r.put("h1", task, first)
	r.check(task, "abCd?")
	// The agent restarts during a takeover, and begins again.
	r.takeOver(streams.Limits{})
	r.put("h1", task, first, last)

	tail := func(n int64) protocol.OutputRequest {
		return protocol.OutputRequest{Reader: protocol.OutputReader{Tail: n}}
	}
	for want, request := range map[string]protocol.OutputRequest{
		"abCd[10]WXyz": {},
		"bCd[10]WXyz":  {Stdout: 1},
		"d[10]WXyz":    {Stdout: 2, Stderr: 1},
		"[5]WXyz":      {Stdout: 8, Stderr: 1},
		"z":            {Stdout: 14, Stderr: 3},
		"":             {Stdout: 15, Stderr: 3},
		"Xyz":          tail(3),
		"[2]WXyz":      tail(6),
		"Cd[10]WXyz":   tail(16),
	} {
		if got := r.text(whereIs(task), request); got != want {
			t.Errorf("%+v gave %q, want %q", request, got, want)
		}
	}
}

func TestOutputBelongsToItsAttempt(t *testing.T) {
	t.Parallel()
	r := newRig(t, streams.Limits{})
	r.put("h2", "ann/h1/1", whole("from another host"))
	r.check("ann/h1/1", "?")
	r.put("h1", "ann/h1/1", whole("mine"))
	r.put("h1", "ann/h1/1", whole("a second version"))
	r.check("ann/h1/1", "mine")
	if n := r.messages(); n != 1 {
		t.Errorf("the stream has had %d messages", n)
	}

	for name, change := range map[string]func(*core.Whereabouts){
		"owner":       func(w *core.Whereabouts) { w.Owner = "bob" },
		"id":          func(w *core.Whereabouts) { w.Task = "other" },
		"fingerprint": func(w *core.Whereabouts) { w.Fingerprint++ },
	} {
		where := whereIs("ann/h1/1")
		change(&where)
		if got := r.text(where, protocol.OutputRequest{}); got != "?" {
			t.Errorf("a task with the same key and another %s got %q", name, got)
		}
	}

	r.deposed.Store(true)
	if r.tryPut("h1", logbatch.Pack([]protocol.LogPage{{Key: "successor-1", Task: "ann/h1/2"}})) == nil {
		t.Error("a deposed writer acknowledged output that it did not store")
	}

	huge := logbatch.Pack([]protocol.LogPage{{Output: whole(strings.Repeat("x", 4<<20))}})
	for _, batch := range [][]byte{[]byte("not a batch"), huge} {
		if failure, ok := errors.AsType[*protocol.Failure](r.tryPut("h1", batch)); !ok || failure.Code != protocol.BadQuery {
			t.Errorf("a bad batch got %v", failure)
		}
	}
}

func TestADeletedStreamIsMadeAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, streams.Limits{})
	r.put("h1", "ann/h1/1", whole("first"))
	js, err := jetstream.New(r.nc)
	expect.NoError(t, err)
	expect.NoError(t, js.DeleteStream(t.Context(), pool.StreamName(streams.Logs)))
	batch := logbatch.Pack([]protocol.LogPage{{Key: "w-2", Task: "ann/h1/2", Output: whole("second")}})
	expect.Eventually(t, func() error { return r.tryPut("h1", batch) })
	r.check("ann/h1/1", "?")
	r.check("ann/h1/2", "second")
}

func TestManyHostsShareAMessage(t *testing.T) {
	t.Parallel()
	r := newRig(t, streams.Limits{})
	r.stop()
	var requests []request
	task := func(n int) string { return fmt.Sprintf("ann/h%d/%d", n, 5000+n) }
	for n := range 500 {
		page := protocol.LogPage{Key: whereIs(task(n)).Key, Task: task(n), Number: 1, Output: whole("")}
		requests = append(requests, request{host: whereIs(task(n)).Host, pages: []protocol.LogPage{page}})
	}
	expect.NoError(t, r.store(t.Context(), requests))
	held, err := r.streams.Extent(t.Context(), streams.Logs)
	expect.NoError(t, err)
	if held.Last != 1 || held.Bytes > 500*16 {
		t.Errorf("500 silent attempts took %d messages and %d bytes", held.Last, held.Bytes)
	}
	for n := range 500 {
		r.check(task(n), "")
	}
}

func TestAFloodPushesOutOnlyItself(t *testing.T) {
	t.Parallel()
	limits := streams.Limits{LogsBytes: 2 << 20}
	r := newRig(t, limits)
	noise := func() string {
		data := make([]byte, 256<<10)
		_, _ = rand.Read(data)
		return string(data)
	}
	large := noise()
	r.put("h1", "ann/h1/1", whole(large))
	r.put("h1", "bob/h1/2", whole("small"))
	flood := func(owner string, from int) (newest string) {
		for n := from; n < from+16; n++ {
			newest = noise()
			r.put("h2", fmt.Sprintf("%s/h2/%d", owner, n), whole(newest))
		}
		return newest
	}
	fromBob := flood("bob", 100)
	// A new writer must find that bob has most, although he has fallen silent.
	r.takeOver(limits)
	fromEve := flood("eve", 200)
	r.check("ann/h1/1", large)
	r.check("bob/h1/2", "small")
	r.check("bob/h2/100", "?")
	r.check("bob/h2/115", fromBob)
	r.check("eve/h2/215", fromEve)
	if r.text(whereIs("eve/h2/214"), protocol.OutputRequest{}) == "?" {
		t.Error("bob has kept more than his share")
	}
}

func TestOutputIsKeptForAsLongAsTasks(t *testing.T) {
	t.Parallel()
	r := newRig(t, streams.Limits{})
	js, err := jetstream.New(r.nc)
	expect.NoError(t, err)
	for i, keepFor := range []time.Duration{24 * time.Hour, time.Millisecond, 720 * time.Hour} {
		r.keepFor = keepFor
		r.takeOver(streams.Limits{})
		r.put("h1", fmt.Sprint("ann/h1/", i), whole("text"))
		stream, err := js.Stream(t.Context(), pool.StreamName(streams.Logs))
		expect.NoError(t, err)
		if age := stream.CachedInfo().Config.MaxAge; age != max(keepFor, minAge) {
			t.Errorf("tasks are kept for %s, and their output for %s", keepFor, age)
		}
	}
}
