package backup_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/bus/embedded"
	"github.com/billet-sched/billet/pkg/client"
)

func TestMain(m *testing.M) {
	supervisor.Main()
	os.Exit(m.Run())
}

const name = bus.Pool(api.DefaultPool)

// eager takes a snapshot after any commit, and trims as soon as it may.
var eager = scheduler.Storage{SnapshotEvery: time.Nanosecond, EventsSync: time.Nanosecond}

// pool is a real server. It has no hosts unless a test adds them, so its tasks wait.
type pool struct {
	*testing.T
	ctx    context.Context
	url    string
	nc     *nats.Conn
	js     jetstream.JetStream
	client *client.Client
	log    logBuffer
	// accepted has the ids of the tasks that submit has sent.
	accepted []string
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// The tests mostly wait, so they run side by side however few cores there are.
func sideBySide(t *testing.T, tests map[string]func(*testing.T)) {
	t.Parallel()
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

func newPool(t *testing.T) *pool {
	p, _ := newPoolIn(t, t.TempDir())
	return p
}

func newPoolIn(t *testing.T, dir string) (*pool, *embedded.Server) {
	p := &pool{T: t}
	s, err := embedded.Start(embedded.Config{Listen: "127.0.0.1:0", DataDir: dir, Log: zerolog.New(&p.log).Level(zerolog.WarnLevel)})
	p.check(err)
	t.Cleanup(s.Stop)
	return p.connect(s.URL()), s
}

// newLimitedPool has a server with a max_file_store.
func newLimitedPool(t *testing.T, limit int64) *pool {
	return newConfiguredPool(t, fmt.Sprintf("jetstream {max_file_store: %d}", limit))
}

// newLimitedAccount has an account with a max_file.
func newLimitedAccount(t *testing.T, limit int64) *pool {
	return newConfiguredPool(t, fmt.Sprintf("accounts {POOL {jetstream {max_file: %d}, users: [{user: u, password: p}]}}\nno_auth_user: u", limit))
}

func newConfiguredPool(t *testing.T, config string) *pool {
	p := &pool{T: t}
	options := &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, NoSigs: true, NoLog: true}
	p.check(options.ProcessConfigString(config))
	options.StoreDir = t.TempDir()
	s, err := server.NewServer(options)
	p.check(err)
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	return p.connect(s.ClientURL())
}

func (p *pool) connect(url string) *pool {
	var cancel context.CancelFunc
	p.ctx, cancel = context.WithTimeout(p.Context(), 8*time.Minute)
	p.Cleanup(func() {
		cancel()
		if p.Failed() {
			text := p.log.String()
			p.Log(text[max(0, len(text)-4000):])
		}
	})
	var err error
	p.url = url
	p.nc = p.dial(bus.AsClient("test"))
	p.js, err = jetstream.New(p.nc)
	p.check(err)
	p.client, err = client.Connect(p.ctx, client.Config{Access: bus.Access{Server: url, Alone: true}, Name: "ann"})
	p.check(err)
	p.Cleanup(p.client.Close)
	return p
}

func (p *pool) dial(id bus.Identity, opts ...nats.Option) *nats.Conn {
	nc, err := bus.Connect(p.url, id, append(opts, nats.Timeout(time.Minute), nats.PingInterval(time.Hour))...)
	p.check(err)
	p.Cleanup(nc.Close)
	return nc
}

func (p *pool) check(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

// eventually looks less often as the wait goes on, since many tests wait at once and each look costs requests.
func (p *pool) eventually(what string, holds func() bool) {
	p.Helper()
	for pause := 20 * time.Millisecond; !holds(); pause = min(2*pause, 200*time.Millisecond) {
		select {
		case <-p.ctx.Done():
			p.Fatalf("gave up waiting until %s", what)
		case <-time.After(pause):
		}
	}
}

func (p *pool) awaitLog(text string) {
	p.Helper()
	p.eventually("the log says "+text, func() bool { return strings.Contains(p.log.String(), text) })
}

// background runs something until stop is called or the test ends.
func (p *pool) background(run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(p.ctx)
	ended := make(chan error, 1)
	go func() { ended <- run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			p.Error(err)
		}
	})
	p.Cleanup(stop)
	return stop
}

func (p *pool) config(storage scheduler.Storage, opts ...nats.Option) scheduler.Config {
	id := scheduler.NewID()
	return scheduler.Config{Conn: p.dial(bus.AsWorker(id), opts...), ID: id, Storage: storage, Log: zerolog.New(&p.log).Level(zerolog.InfoLevel)}
}

// worker returns once the pool has a writer.
func (p *pool) worker(storage scheduler.Storage) (stop func()) {
	p.Helper()
	return p.serve(p.config(storage))
}

func (p *pool) serve(cfg scheduler.Config) (stop func()) {
	p.Helper()
	stop = p.background(func(ctx context.Context) error { return scheduler.Run(ctx, cfg) })
	// A client of its own, since the test's may wait for a position that the pool has lost.
	c, err := client.Connect(p.ctx, client.Config{Access: bus.Access{Server: p.url, Alone: true}, Name: "ann"})
	p.check(err)
	p.Cleanup(c.Close)
	p.client = c
	p.eventually("a worker answers", func() bool { return c.Ping(p.ctx) == nil })
	return stop
}

// task returns a document with one new task, whose environment has about size bytes.
func (p *pool) task(size int) api.Document {
	id := fmt.Sprintf("t%d", len(p.accepted))
	return api.Document{Tasks: []api.Task{{ID: id, Command: []string{"true"}, Env: map[string]string{"FILL": strings.Repeat("x", size)}}}}
}

func (p *pool) submit(count, size int) {
	p.Helper()
	for range count {
		doc := p.task(size)
		p.send(doc)
		p.accepted = append(p.accepted, doc.Tasks[0].ID)
	}
}

// send returns once a worker has decided a document, however long that takes.
func (p *pool) send(doc api.Document) {
	p.Helper()
	_, err := p.client.Submit(p.ctx, doc)
	for errors.Is(err, client.ErrStored) || errors.Is(err, client.ErrNoWorker) {
		_, err = p.client.Submit(p.ctx, doc)
	}
	p.check(err)
}

// publish waits only for JetStream's acknowledgement.
func (p *pool) publish(size int) error { return p.publishTasks(1, size) }

func (p *pool) publishTasks(count, size int) error {
	before := len(p.accepted)
	var doc api.Document
	for range count {
		task := p.task(size).Tasks[0]
		doc.Tasks, p.accepted = append(doc.Tasks, task), append(p.accepted, task.ID)
	}
	msg, err := bus.NewMessage(name.Submit("ann"), doc, api.MessagePack, "")
	p.check(err)
	_, err = p.js.PublishMsg(p.ctx, msg)
	if err != nil {
		p.accepted = p.accepted[:before]
	}
	return err
}

// checkTasks expects the pool to have every accepted task.
func (p *pool) checkTasks() {
	p.Helper()
	p.submit(1, 0) // Once this is accepted, so is all before it.
	have := map[string]bool{}
	for task, err := range p.client.Tasks(p.ctx, client.TaskFilter{}) {
		p.check(err)
		have[task.ID] = true
	}
	for _, id := range p.accepted {
		if !have[id] {
			p.Errorf("task %s is lost", id)
		}
	}
}

func (p *pool) stream(of bus.Stream) jetstream.Stream {
	p.Helper()
	stream, err := p.js.Stream(p.ctx, name.StreamName(of))
	p.check(err)
	return stream
}

func (p *pool) state(of bus.Stream) jetstream.StreamState {
	p.Helper()
	return p.stream(of).CachedInfo().State
}

func (p *pool) store() *streams.Store {
	p.Helper()
	store, err := streams.Inspect(p.ctx, p.nc, name)
	p.check(err)
	return store
}

func (p *pool) snapshots() []streams.Snapshot {
	p.Helper()
	list, err := p.store().Snapshots(p.ctx)
	p.check(err)
	return list
}

// awaitTrim waits until an eager writer has left only the ledger's last record.
func (p *pool) awaitTrim() {
	p.Helper()
	p.eventually("the ledger is trimmed", func() bool { return p.state(bus.Ledger).Msgs == 1 && p.state(bus.Submissions).Msgs == 0 })
}

// objects is the snapshots' bucket, as any client of NATS sees it.
func (p *pool) objects() jetstream.ObjectStore {
	p.Helper()
	bucket, err := p.js.ObjectStore(p.ctx, "billet_default_snapshots")
	p.check(err)
	return bucket
}

// subjects counts the messages on some of the bucket's subjects.
func (p *pool) subjects(filter string) map[string]uint64 {
	p.Helper()
	info, err := p.stream(bus.Snapshots).Info(p.ctx, jetstream.WithSubjectFilter("$O.billet_default_snapshots."+filter))
	p.check(err)
	return info.State.Subjects
}

func (p *pool) reserveIsWhole() bool {
	p.Helper()
	return p.subjects("C.reserve.padding")["$O.billet_default_snapshots.C.reserve.padding"] == 12
}

// rewrite replaces a snapshot's content, and keeps its name and label.
func (p *pool) rewrite(of streams.Snapshot, change func([]byte) []byte) {
	p.Helper()
	info, err := p.objects().GetInfo(p.ctx, of.Name)
	p.check(err)
	data, err := p.objects().GetBytes(p.ctx, of.Name)
	p.check(err)
	_, err = p.objects().Put(p.ctx, info.ObjectMeta, strings.NewReader(string(change(data))))
	p.check(err)
}

// picture describes every stream's messages, to show that nothing was touched.
func (p *pool) picture() string {
	var lines []string
	for _, of := range []bus.Stream{bus.Ledger, bus.Snapshots, bus.Submissions, bus.Control, bus.Events} {
		s := p.state(of)
		lines = append(lines, fmt.Sprint(of, s.FirstSeq, s.LastSeq, s.Msgs, s.Bytes))
	}
	return strings.Join(lines, "\n")
}

func (p *pool) file() string { return filepath.Join(p.TempDir(), "pool.backup") }

func (p *pool) checkError(err error, want ...string) {
	p.Helper()
	for _, words := range want {
		if err == nil || !strings.Contains(err.Error(), words) {
			p.Errorf("got %v, want an error that says %q", err, words)
		}
	}
}
