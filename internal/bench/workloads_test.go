package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/bus/embedded"
)

// eightOfTen has ten tasks, of which eight fit.
func eightOfTen() api.Document {
	doc := api.Document{Tasks: make([]api.Task, 10)}
	for i := range 2 {
		doc.Hosts = append(doc.Hosts, api.Host{ID: fmt.Sprint("h", i), Capacity: api.Resources{api.CPU: 4 * api.Core}})
	}
	return doc
}

func TestPlacementOnThreeReplicasSeesEveryStart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	got, err := RunPlacement(t.Context(), eightOfTen(), Options{Dir: dir, Replicas: 3, Starts: true, Batch: 1})
	if err != nil || got.Placed != 8 || got.StartedSeconds < got.Seconds || got.RawPerSecond == 0 || got.Scheduler.PeakRSS == 0 {
		t.Errorf("got %+v, %v", got, err)
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("%v is left behind", left)
	}
}

func TestARunOnTheUsersServerRemovesOnlyItsOwnPool(t *testing.T) {
	t.Parallel()
	server, err := embedded.Start(embedded.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Stop()
	nc, err := bus.Connect(server.URL(), bus.AsWorker("w"))
	if err != nil {
		t.Fatal(err)
	}
	defer nc.Close()
	if _, err := streams.Open(t.Context(), nc, "bench", streams.Options{}); err != nil {
		t.Fatal(err)
	}
	streams := func() int {
		js, _ := jetstream.New(nc)
		info, err := js.AccountInfo(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return info.Streams
	}
	before, profiles := streams(), t.TempDir()
	opts := Options{Dir: t.TempDir(), Batch: 1, Access: bus.Access{Server: server.URL(), Alone: true}, Profiles: profiles}
	if got, err := RunPlacement(t.Context(), eightOfTen(), opts); err != nil || got.Placed != 8 {
		t.Errorf("got %+v, %v", got, err)
	}
	if after := streams(); after != before {
		t.Errorf("the server had %d streams, and has %d", before, after)
	}
	if written, _ := filepath.Glob(filepath.Join(profiles, "*.pprof")); len(written) != 3 {
		t.Errorf("the profiles are %v", written)
	}
}

func TestLatencyTimesThePlacedTasks(t *testing.T) {
	t.Parallel()
	got, err := RunLatency(t.Context(), Latency{Options: Options{Dir: t.TempDir()}, Document: eightOfTen(), Tasks: 9, PerSecond: 200})
	if err != nil || got.Placed != 8 || got.Waiting != 1 || got.P50 <= 0 || got.P99 < got.P50 || got.Max != got.P99 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAWorkerTakesOverFromOneThatIsKilled(t *testing.T) {
	t.Parallel()
	r, err := newHarness(t.Context(), Options{Dir: t.TempDir()}, tuning{SeparateWorkers: true})
	if err != nil {
		t.Fatal(err)
	}
	defer r.close()
	second, err := r.startWorker()
	if err != nil {
		t.Fatal(err)
	}
	r.children()[1].kill()
	if _, err := second.await(writing); err != nil {
		t.Fatal(err)
	}
	// The end of its input is all that a child sees of its parent's death.
	server := r.children()[0]
	second.stop()
	server.stop()
	if left, _ := os.ReadDir(r.dir); !server.cmd.ProcessState.Success() || len(left) > 0 {
		t.Errorf("the server ended as %v, and left %v", server.cmd.ProcessState, left)
	}
}
