package streams_test

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/internal/scheduler/streams"
)

func bucketOf(t *testing.T, nc *nats.Conn, name string) jetstream.StreamConfig {
	return must(must(jetstream.New(nc)).Stream(t.Context(), "KV_"+naming.Stream(pool, name))).CachedInfo().Config
}

func TestALoneServerSyncsNoHeartbeat(t *testing.T) {
	nc, _ := setup(t)
	if cfg := bucketOf(t, nc, naming.Heartbeats); cfg.Storage != jetstream.MemoryStorage {
		t.Errorf("the heartbeats are in %s storage", cfg.Storage)
	}
}

func TestAnOlderBucketGainsTheSubjectForLeafNodes(t *testing.T) {
	nc, _ := setup(t)
	cfg := bucketOf(t, nc, naming.Heartbeats)
	cfg.Subjects, cfg.SubjectTransform = cfg.Subjects[:1], nil
	must(must(jetstream.New(nc)).UpdateStream(t.Context(), cfg))
	store := must(streams.Open(t.Context(), nc, pool, streams.Options{}))
	must(transport.Acknowledgement(must(nc.RequestWithContext(t.Context(), pool.Chunk("db.example.org", naming.LeafHeartbeat), []byte("beat")))))
	for beat, err := range store.Heartbeats(t.Context(), time.Minute) {
		if err != nil || beat.Host != "db.example.org" || string(beat.Data) != "beat" {
			t.Errorf("got %+v, %v", beat, err)
		}
		break
	}
}

func TestAFullStoreKeepsNoWorkerFromMakingRoom(t *testing.T) {
	t.Parallel()
	s := must(server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoLog: true, JetStream: true, StoreDir: t.TempDir(),
		JetStreamMaxStore: 20 << 20,
	}))
	s.Start()
	t.Cleanup(s.WaitForShutdown)
	t.Cleanup(s.Shutdown)
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	nc := must(nats.Connect(s.ClientURL()))
	t.Cleanup(nc.Close)
	js := must(jetstream.New(nc))
	must(streams.Open(t.Context(), nc, pool, streams.Options{}))
	// The lease is put on disk, as it is on a cluster.
	cfg := bucketOf(t, nc, "lease")
	if err := js.DeleteStream(t.Context(), cfg.Name); err != nil {
		t.Fatal(err)
	}
	cfg.Storage = jetstream.FileStorage
	must(js.CreateStream(t.Context(), cfg))
	store := must(streams.Open(t.Context(), nc, pool, streams.Options{}))

	var err error
	for seq := uint64(0); err == nil; seq++ {
		err = store.AppendLedger(t.Context(), make([]byte, 900<<10), seq)
	}
	_, refusal := js.Publish(t.Context(), naming.Key(pool, "lease", "other"), nil)
	if !transport.StoreFull(err) || !transport.StoreFull(refusal) {
		t.Fatalf("the ledger gave %v, and the bucket %v", err, refusal)
	}
	if holder := must(store.Lease("a").Hold(t.Context(), 1)); holder.Worker != "a" {
		t.Errorf("the holder is %+v", holder)
	}
}
