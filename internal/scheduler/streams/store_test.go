package streams_test

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/bus/embedded"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

const pool = bus.Pool("test")

func setup(t *testing.T) (*nats.Conn, *streams.Store) {
	t.Parallel()
	server := must(embedded.Start(embedded.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir()}))
	t.Cleanup(server.Stop)
	nc := must(bus.Connect(server.URL(), bus.AsWorker("w")))
	t.Cleanup(nc.Close)
	return nc, must(streams.Open(t.Context(), nc, pool, streams.Options{}))
}

func TestTheLedgerIsFenced(t *testing.T) {
	_, store := setup(t)
	if err := store.AppendLedger(t.Context(), []byte("first"), 0); err != nil {
		t.Fatal(err)
	}
	if err := store.AppendLedger(t.Context(), []byte("rival"), 0); !errors.Is(err, streams.ErrFenced) {
		t.Errorf("a stale append gave %v", err)
	}
	if first, second := must(store.LedgerRecord(t.Context(), 1)), must(store.LedgerRecord(t.Context(), 2)); string(first) != "first" || second != nil {
		t.Errorf("the ledger holds %q and %q", first, second)
	}
}

func TestOverlappingRelaysNeitherDoubleNorSkip(t *testing.T) {
	_, store := setup(t)
	relay := func(from, to int) error {
		var msgs []*nats.Msg
		for n := from; n <= to; n++ {
			msgs = append(msgs, must(bus.NewMessage(pool.Event("queued", ""), n, api.JSON, "")))
		}
		return store.Append(t.Context(), msgs, uint64(from-1))
	}
	if err := errors.Join(relay(1, 4), relay(2, 6)); err != nil {
		t.Fatal(err)
	}
	if err := relay(8, 9); !errors.Is(err, streams.ErrFenced) {
		t.Errorf("a run after a gap gave %v", err)
	}
	var got string
	for _, msg := range must(store.Read(t.Context(), bus.Events, 1, 100, 1<<20)) {
		got += string(msg.Data)
	}
	if got != "123456" {
		t.Errorf("the stream holds %s", got)
	}
}

// nats.go's consumers take an empty message with a Status header for the server's
// own, and never get past it.
func TestTailPassesMessagesThatLookLikeTheServers(t *testing.T) {
	nc, store := setup(t)
	statuses := []string{"100", "404", "408", "409", "503"}
	for _, status := range statuses {
		must(nc.RequestMsgWithContext(t.Context(), &nats.Msg{Subject: pool.Submit("ann"), Header: nats.Header{"Status": {status}}}))
	}
	const more = 5000 // several pulls' worth
	go func() {
		for range more {
			_ = nc.Publish(pool.Event("queued", ""), nil)
		}
	}()
	for stream, count := range map[bus.Stream]int{bus.Submissions: len(statuses), bus.Events: more} {
		next := uint64(1)
		for msg, err := range store.Tail(t.Context(), stream, next) {
			if err != nil || msg.Seq != next {
				t.Fatalf("%s: got message %d, %v; want %d", stream, msg.Seq, err, next)
			}
			if next++; msg.Seq == uint64(count) {
				break
			}
		}
	}
}

func TestOneWorkerHoldsTheLeaseUntilItReleasesIt(t *testing.T) {
	_, store := setup(t)
	a, b := store.Lease("a"), store.Lease("b")
	holder := func(l *streams.Lease) string { return must(l.Hold(t.Context(), 1)).Worker }
	if holder(a) != "a" || holder(b) != "a" || holder(a) != "a" {
		t.Fatal("the first worker does not have the lease alone")
	}
	if err := a.Release(t.Context()); err != nil {
		t.Fatal(err)
	}
	if holder(b) != "b" || holder(a) != "b" {
		t.Error("the lease did not pass to the second worker")
	}
	must(a.Seize(t.Context(), 3))
	if got := must(b.Hold(t.Context(), 1)); got != (streams.Holder{Worker: "a", Pools: 3}) {
		t.Errorf("after a seizure the holder is %+v", got)
	}
}

func TestHeartbeatsAreKeysThatNoHeaderCanWipe(t *testing.T) {
	nc, store := setup(t)
	must(transport.Acknowledgement(must(nc.RequestWithContext(t.Context(), pool.Heartbeat("db.example.org"), []byte("beat")))))
	wipe := &nats.Msg{Subject: pool.Heartbeat("other"), Header: nats.Header{jetstream.MsgRollup: {jetstream.MsgRollupAll}}}
	if _, err := transport.Acknowledgement(must(nc.RequestMsgWithContext(t.Context(), wipe))); err == nil {
		t.Error("a roll-up was accepted")
	}
	kv := must(must(jetstream.New(nc)).KeyValue(t.Context(), "billet_test_heartbeats"))
	if got := must(kv.Get(t.Context(), "host.db=example=org")).Value(); string(got) != "beat" {
		t.Errorf("the bucket holds %q", got)
	}
	for beat, err := range store.Heartbeats(t.Context(), time.Minute) {
		if err != nil || beat.Host != "db.example.org" {
			t.Errorf("got %+v, %v", beat, err)
		}
		break
	}
}

func TestPartsAreJoinedOrDroppedWhole(t *testing.T) {
	nc, _ := setup(t)
	sub := must(nc.SubscribeSync("parts"))
	data := bytes.Repeat([]byte("0123456789"), 250_000)
	if err := transport.PublishParts(nc, "parts", data); err != nil {
		t.Fatal(err)
	}
	var parts [3]*nats.Msg
	for i := range parts {
		parts[i] = must(sub.NextMsgWithContext(t.Context()))
	}
	var assembler transport.Assembler
	for step, part := range []int{0, 2, 0, 1, 2} {
		if got, whole := assembler.Add(parts[part]); whole != (step == 4) || whole && !bytes.Equal(got, data) {
			t.Errorf("step %d: %d bytes, whole %t", step, len(got), whole)
		}
	}
}
