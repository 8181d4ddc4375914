package agent_test

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/bus/embedded"
)

const (
	pool   = bus.Pool(api.DefaultPool)
	hostID = "h.example"
	// testTimeout only bounds how long a failing test hangs.
	testTimeout = time.Minute
	// untilReleased is a line of script that waits for rig.release.
	untilReleased = "until [ -e released ]; do sleep 0.01; done; "
)

func TestMain(m *testing.M) {
	supervisor.Main()
	if len(os.Args) == 4 && os.Args[1] == "agent" {
		agentProcess(os.Args[2], os.Args[3])
	}
	// The tests mostly wait, so many can run on few cores. A -parallel flag still wins.
	_ = flag.Set("test.parallel", "8")
	os.Exit(m.Run())
}

// rig is a NATS server, an agent, and the test's side as the worker.
type rig struct {
	t          testing.TB
	cfg        agent.Config
	url, store string
	server     *embedded.Server
	worker     *nats.Conn
	stopAgent  func()
	instance   string
	number     uint64
	// term is the one that orders name.
	term string

	mu      sync.Mutex
	changed chan struct{}
	beat    protocol.Heartbeat
	reports map[string]protocol.Report
	// replicas holds the reports of each replica that wantReplica has not gone past.
	replicas map[string][]protocol.ReplicaReport
	log      strings.Builder
}

func newRig(t testing.TB) *rig {
	r := &rig{t: t, store: t.TempDir(), url: "127.0.0.1:0", reports: map[string]protocol.Report{}, changed: make(chan struct{}, 1)}
	r.replicas = map[string][]protocol.ReplicaReport{}
	r.cfg = agent.Config{
		Host:    api.Host{ID: hostID, Capacity: api.Resources{api.CPU: 1000 * api.Core, api.GPU: 0}, MemoryThreshold: 100},
		DataDir: t.TempDir(), Log: zerolog.New(r).Level(zerolog.InfoLevel), StopTasks: true,
	}
	r.startServer()
	t.Cleanup(r.stopServer)
	return r
}

// joined is a rig whose agent has taken its first full order.
func joined(t testing.TB, configure ...func(*agent.Config)) *rig {
	r := newRig(t)
	for _, c := range configure {
		c(&r.cfg)
	}
	r.startAgent()
	r.resync(protocol.Order{})
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) update(change func()) {
	r.mu.Lock()
	change()
	r.mu.Unlock()
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

func (r *rig) Write(line []byte) (int, error) {
	r.update(func() { r.log.Write(line) })
	return len(line), nil
}

func (r *rig) logged(text string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Count(r.log.String(), text)
}

func (r *rig) startServer() {
	var err error
	r.server, err = embedded.Start(embedded.Config{Listen: strings.TrimPrefix(r.url, "nats://"), DataDir: r.store})
	r.must(err)
	r.url = r.server.URL()
	r.worker, err = nats.Connect(r.url, nats.NoReconnect())
	r.must(err)

	_, err = r.worker.Subscribe(pool.Heartbeat(hostID), func(msg *nats.Msg) {
		var beat protocol.Heartbeat
		if codec.Unmarshal(msg.Data, &beat) == nil {
			r.update(func() { r.beat = beat })
		}
	})
	r.must(err)
	// Only what the stream has stored is republished, and so counts as reported.
	_, err = r.worker.Subscribe("stored", func(msg *nats.Msg) {
		var batch protocol.Reports
		_ = codec.Unmarshal(msg.Data, &batch)
		r.update(func() {
			for _, report := range batch.Reports {
				r.reports[report.Key] = report
			}
			for _, report := range batch.Replicas {
				r.replicas[report.Key] = append(r.replicas[report.Key], report)
			}
		})
	})
	r.must(err)
	r.must(r.worker.Flush())
	r.setInbox(0)
	r.acknowledgeBeats(true)
}

func (r *rig) acknowledgeBeats(on bool) {
	js, err := jetstream.New(r.worker)
	r.must(err)
	cfg := jetstream.StreamConfig{Name: "beats", Subjects: []string{pool.Heartbeat(hostID)}, Storage: jetstream.MemoryStorage}
	if !on {
		cfg.MaxMsgSize = 1
	}
	_, err = js.CreateOrUpdateStream(context.Background(), cfg)
	r.must(err)
}

// setInbox creates the stream for reports, refusing messages above maxSize unless that is zero.
func (r *rig) setInbox(maxSize int32) {
	js, err := jetstream.New(r.worker)
	r.must(err)
	_, err = js.CreateOrUpdateStream(context.Background(), jetstream.StreamConfig{
		Name: "reports", Subjects: []string{pool.Report("*")}, MaxMsgSize: maxSize,
		RePublish: &jetstream.RePublish{Source: pool.Report(hostID), Destination: "stored"},
	})
	r.must(err)
}

func (r *rig) stopServer() {
	if r.server != nil {
		r.worker.Close()
		r.server.Stop()
		r.server = nil
		r.update(func() { r.beat = protocol.Heartbeat{} })
	}
}

func (r *rig) startAgent() {
	cfg := r.cfg
	var err error
	cfg.Conn, err = bus.Connect(r.url, bus.AsHost(hostID))
	r.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- agent.Run(ctx, cfg) }()
	r.stopAgent = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			r.t.Errorf("Run: %v", err)
		}
		cfg.Conn.Close()
	})
	r.t.Cleanup(r.stopAgent)
}

// await calls holds, with the rig locked, until it is true.
func (r *rig) await(what string, holds func() bool) {
	r.t.Helper()
	for timeout := time.After(testTimeout); ; {
		r.mu.Lock()
		ok, log := holds(), r.log.String()
		r.mu.Unlock()
		if ok {
			return
		}
		select {
		case <-r.changed:
		case <-timeout:
			r.t.Fatalf("gave up waiting for %s; log:\n%s", what, log)
		}
	}
}

func (r *rig) awaitLog(text string) {
	r.t.Helper()
	r.await(text, func() bool { return strings.Contains(r.log.String(), text) })
}

// resync answers the agent's request for a full order.
func (r *rig) resync(o protocol.Order) (asked protocol.Heartbeat) {
	r.t.Helper()
	r.await("a request for a full order", func() bool { asked = r.beat; return asked.Resync && !asked.Leaving })
	r.instance, r.term, o.Full = asked.Instance, asked.Term, true
	r.order(o)
	r.await("the order's echo", func() bool { return r.beat.Number == r.number && !r.beat.Resync })
	return asked
}

func (r *rig) order(o protocol.Order) {
	r.number++
	o.Version, o.Host, o.Instance, o.Number = protocol.Version, hostID, r.instance, r.number
	o.Term = r.term
	o.Token = protocol.FencingToken{Incarnation: 1, Ledger: r.number}
	r.must(transport.PublishParts(r.worker, pool.Orders(hostID), codec.MustMarshal(o)))
}

func (r *rig) start(attempts ...protocol.Attempt) { r.order(protocol.Order{Start: attempts}) }

func script(key, text string) protocol.Attempt {
	return protocol.Attempt{
		Key: key, Task: "task-" + key, Number: 1, Context: "c",
		Resources: api.Resources{api.CPU: api.Core}, ExecSpec: protocol.ExecSpec{Command: []string{"sh", "-c", text}},
	}
}

func (r *rig) started(key string) {
	r.t.Helper()
	r.await("the start of "+key, func() bool { return r.reports[key].Started })
}

// wantEnd takes -1 for no exit code.
func (r *rig) wantEnd(key string, outcome protocol.Outcome, code int) (report protocol.Report) {
	r.t.Helper()
	r.await("the end of "+key, func() bool { report = r.reports[key]; return report.Outcome != "" })
	got := -1
	if report.ExitCode != nil {
		got = *report.ExitCode
	}
	if report.Outcome != outcome || got != code {
		r.t.Errorf("%s ended %s with code %d (%s), want %s with %d", key, report.Outcome, got, report.Reason, outcome, code)
	}
	return report
}

func (r *rig) workDir(key string) string { return filepath.Join(r.cfg.DataDir, "tasks", key, "work") }

func (r *rig) release(key string) {
	r.must(os.WriteFile(filepath.Join(r.workDir(key), "released"), nil, 0o600))
}

func (r *rig) ask(request protocol.OutputRequest) (out protocol.Output) {
	r.t.Helper()
	reply, err := r.worker.Request(pool.Output(hostID), codec.MustMarshal(request), testTimeout)
	r.must(err)
	r.must(codec.Unmarshal(reply.Data, &out))
	return out
}

// follow reads an attempt's output to its end.
func (r *rig) follow(key string) (stdout, stderr string) {
	r.t.Helper()
	deadline := time.Now().Add(testTimeout)
	for out := (protocol.Output{}); !out.Done; {
		out = r.ask(protocol.OutputRequest{Key: key, Stdout: out.Stdout.Next, Stderr: out.Stderr.Next, Wait: true})
		if out.Error != "" || time.Now().After(deadline) {
			r.t.Fatalf("output of %s did not end: %s", key, out.Error)
		}
		stdout, stderr = stdout+string(out.Stdout.Data), stderr+string(out.Stderr.Data)
	}
	return stdout, stderr
}
