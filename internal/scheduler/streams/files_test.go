package streams_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

// setupWithRoom opens a pool on a server that stores so many bytes, and does not sync.
func setupWithRoom(t *testing.T, room int64) (*nats.Conn, *streams.Store) {
	ns := must(server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true,
		JetStream: true, StoreDir: t.TempDir(), JetStreamMaxStore: room, JetStreamMaxMemory: 1 << 20,
	}))
	ns.Start()
	t.Cleanup(ns.WaitForShutdown)
	t.Cleanup(ns.Shutdown)
	if !ns.ReadyForConnections(time.Minute) {
		t.Fatal("the server has not started")
	}
	nc := must(bus.Connect(ns.ClientURL(), bus.AsWorker("w")))
	t.Cleanup(nc.Close)
	store := must(streams.Open(t.Context(), nc, pool, streams.Options{}))
	if err := store.Limit(t.Context(), streams.Limits{}); err != nil {
		t.Fatal(err)
	}
	return nc, store
}

func TestTheFilesDefaultLimitFitsTheServer(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ room, least, most int64 }{
		{64 << 20, 4 << 20, 16 << 20},
		{3 << 30, 384 << 20, 768 << 20},
		{100 << 30, 18 << 30, 25 << 30},
		{8 << 40, 256 << 30, 256 << 30},
	} {
		nc, store := setupWithRoom(t, c.room)
		if must(store.FindFiles(t.Context())) != nil {
			t.Fatal("a new pool has a files stream")
		}
		limits := must(must(store.EnsureFiles(t.Context(), 0)).Limit(t.Context(), streams.FileLimits{}))
		reserved := must(must(jetstream.New(nc)).Stream(t.Context(), pool.StreamName(streams.Files))).CachedInfo().Config.MaxBytes
		if limits.Bytes < c.least || limits.Bytes > c.most || limits.OwnerBytes != limits.Bytes/2 || reserved != limits.Bytes {
			t.Errorf("a server with %d MiB gives the limits %+v, and sets %d bytes aside", c.room>>20, limits, reserved)
		}
	}
}

func TestFittingAStreamTakesNoRoomFromOtherLimits(t *testing.T) {
	t.Parallel()
	nc, _ := setupWithRoom(t, 64<<30)
	js := must(jetstream.New(nc))
	for i := range 4 {
		other := bus.Pool(fmt.Sprint("pool", i))
		store := must(streams.Open(t.Context(), nc, other, streams.Options{}))
		var group errgroup.Group
		group.Go(func() error { return store.Limit(t.Context(), streams.Limits{}) })
		group.Go(func() error {
			_, err := store.EnsureFiles(t.Context(), 0)
			return err
		})
		if err := group.Wait(); err != nil {
			t.Fatal(err)
		}
		if limit := must(js.Stream(t.Context(), other.StreamName(bus.Events))).CachedInfo().Config.MaxBytes; limit != streams.DefaultEventsBytes {
			t.Errorf("the events of %s have a limit of %d", other, limit)
		}
	}
}

func TestFilesThatMustFitGetTheRoomOrAReason(t *testing.T) {
	t.Parallel()
	_, store := setupWithRoom(t, 1<<30)
	if _, err := store.EnsureFiles(t.Context(), 1<<30); !errors.Is(err, streams.ErrServerLimit) {
		t.Errorf("more than the server has gives %v", err)
	}
	files := must(store.EnsureFiles(t.Context(), 400<<20))
	if limits := must(files.Limit(t.Context(), streams.FileLimits{})); limits.Bytes < 400<<20 {
		t.Errorf("the limits are %+v", limits)
	}
	if limits, err := files.Limit(t.Context(), streams.FileLimits{Bytes: 2 << 30}); err == nil || limits.Bytes > 1<<30 {
		t.Errorf("a limit beyond the server's gives %+v, %v", limits, err)
	}
}

func TestManyFilesAreListedInParts(t *testing.T) {
	t.Parallel()
	nc, store := setupWithRoom(t, 1<<30)
	files := must(store.EnsureFiles(t.Context(), 0))
	must(files.SetFence(t.Context(), nil, 0))
	const count = 21_000
	for i := range count {
		name := fmt.Sprintf("%02x.c.%d", i%256, i)
		err := nc.Publish(streams.FilesSubject(pool, name), nil)
		if i%1000 == 999 { // The same name again, which waits for all before it.
			err = errors.Join(err, files.Put(t.Context(), name, nil))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if names := must(files.Names(t.Context())); len(names) != count {
		t.Errorf("%d of %d are listed", len(names), count)
	}
}
