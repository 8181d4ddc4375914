package logship

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/agent/output"
	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/logbatch"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/bus/embedded"
	"github.com/billet-sched/billet/tests/expect"
)

func testConfig(t *testing.T) Config {
	server, err := embedded.Start(embedded.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir()})
	expect.NoError(t, err)
	t.Cleanup(server.Stop)
	nc, err := bus.Connect(server.URL(), bus.AsHost("h1"))
	expect.NoError(t, err)
	t.Cleanup(nc.Close)
	return Config{
		Conn: nc, Pool: "default", Host: "h1", Path: filepath.Join(t.TempDir(), "unsent"),
		Read: func(string, output.Offsets) (protocol.Output, error) { return protocol.Output{Done: true}, nil },
	}
}

// listen stands in for the pool. It returns a check of the keys that have come since the last one.
func listen(t *testing.T, cfg Config) (check func(want ...string)) {
	came := make(chan string, 100)
	_, err := cfg.Conn.Subscribe(cfg.Pool.Chunk("h1", protocol.OpLogsPut.Name()), func(msg *nats.Msg) {
		var request protocol.LogsRequest
		_ = codec.Unmarshal(msg.Data, &request)
		pages, _ := logbatch.Unpack(request.Batch)
		for _, page := range pages {
			came <- page.Key
		}
		_ = msg.Respond(codec.MustMarshal(protocol.EmptyReply{}))
	})
	expect.NoError(t, err)
	return func(want ...string) {
		t.Helper()
		var got []string
		for range len(came) {
			got = append(got, <-came)
		}
		if !slices.Equal(got, want) {
			t.Errorf("the pool got %q, want %q", got, want)
		}
	}
}

func entry(key string, exclusivity api.Exclusivity, outcome protocol.Outcome) reconcile.Entry {
	report := protocol.Report{Key: key, Outcome: outcome}
	return reconcile.Entry{InventoryEntry: protocol.InventoryEntry{Report: report, Task: key, Number: 1, Exclusivity: exclusivity}}
}

func put(s *Shipper, entries ...reconcile.Entry) { s.Note(reconcile.Change{Put: entries}) }

func joined(cfg Config) *Shipper {
	s := New(cfg, reconcile.State{})
	s.SetJoined(true)
	return s
}

func TestUnsentOutputSurvivesARestart(t *testing.T) {
	t.Parallel()
	cfg := testConfig(t)
	s := joined(cfg)
	put(s, entry("a", "", ""), entry("b", "", ""), entry("declined", "", ""), entry("running", "", ""))
	put(s, entry("a", "", protocol.Exited), entry("declined", "", protocol.Declined))
	past := []protocol.InventoryEntry{entry("a", "", protocol.Exited).InventoryEntry, entry("b", "", protocol.Exited).InventoryEntry}
	s.Note(reconcile.Change{Past: past, Drop: []string{"a", "b", "declined"}})
	if !s.Awaits("a") {
		t.Error("unsent output is not spared")
	}
	s.Flush()
	if s.Awaits("a") {
		t.Error("output is spared although no worker takes any")
	}

	check := listen(t, cfg)
	joined(cfg).Flush()
	check("a", "b")
	joined(cfg).Flush()
	check()
}

func TestASilentAttemptIsSentWithoutBeingRead(t *testing.T) {
	t.Parallel()
	cfg := testConfig(t)
	var read []string
	cfg.Read = func(key string, _ output.Offsets) (protocol.Output, error) {
		read = append(read, key)
		return protocol.Output{Done: true}, nil
	}
	check := listen(t, cfg)
	s := joined(cfg)
	put(s, entry("silent", "", ""), entry("other", "", ""))
	s.NoteSilent("silent")
	put(s, entry("silent", "", protocol.Exited), entry("other", "", protocol.Exited))
	s.Flush()
	check("silent", "other")
	if !slices.Equal(read, []string{"other"}) {
		t.Errorf("read the output of %q", read)
	}
}

func TestAnExclusiveTaskHoldsOutputBack(t *testing.T) {
	t.Parallel()
	cfg := testConfig(t)
	check := listen(t, cfg)
	s := joined(cfg)
	put(s, entry("first", api.Exclusive, ""))
	put(s, entry("first", api.Exclusive, protocol.Exited), entry("second", api.Exclusive, ""))
	s.sendWaiting(t.Context())
	check("first")

	put(s, entry("other", "", ""))
	put(s, entry("other", "", protocol.Stopped))
	s.sendWaiting(t.Context())
	check()
	put(s, entry("second", api.Exclusive, protocol.Exited))
	s.sendWaiting(t.Context())
	check("other", "second")
}
