package filestore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/bus/embedded"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantFailure(t testing.TB, err error, code protocol.FailureCode) string {
	t.Helper()
	refusal, ok := errors.AsType[*protocol.Failure](err)
	if !ok || refusal.Code != code {
		t.Fatalf("got %v, want a failure with the code %s", err, code)
	}
	return refusal.Message
}

// fakeState is a pool's state, as far as the store reads it. "admin" is its administrator.
type fakeState struct {
	cursor    protocol.Cursor
	resyncing bool
	// inUse has the trees that are needed, and ended the inputs of ended tasks.
	inUse map[protocol.Tree]bool
	ended map[protocol.Tree]time.Time
	// active has each attempt's owner, and inputs the tree that it may read.
	active  map[attempt]string
	inputs  map[attempt]protocol.Tree
	outputs []protocol.TaskOutputs
}

func (f *fakeState) Cursor() protocol.Cursor            { return f.cursor }
func (f *fakeState) Resyncing() bool                    { return f.resyncing }
func (f *fakeState) MayTouch(client, owner string) bool { return client == owner || client == "admin" }
func (f *fakeState) TakesOutputsOf(_, _, _ string) bool { return false }

func (f *fakeState) EndedInputs() iter.Seq2[protocol.Tree, time.Time] { return maps.All(f.ended) }

func (f *fakeState) TreesInUse() iter.Seq[protocol.Tree] {
	return slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(f.inUse)), maps.Keys(f.ended)))
}

func (f *fakeState) MayStoreOutputs(host, key string) (string, bool) {
	owner, ok := f.active[attempt{host, key}]
	return owner, ok
}

func (f *fakeState) MayReadTree(host string, scope protocol.FileScope, manifest protocol.Digest) (string, bool) {
	tree := f.inputs[attempt{host, scope.Key}]
	return tree.Owner, tree.Manifest == manifest
}

func (f *fakeState) Outputs(_, _ string, _ int, after uint64) (iter.Seq2[uint64, protocol.TaskOutputs], bool) {
	return func(yield func(uint64, protocol.TaskOutputs) bool) {
		for i := after; i < uint64(len(f.outputs)) && yield(i+1, f.outputs[i]); i++ {
		}
	}, true
}

// fakeWriter is one writer's term. A deposed one goes on reading the state that it had.
type fakeWriter struct {
	mu sync.Mutex
	fakeState
	inboxEnd protocol.Cursor
	// outages is how many of the next calls to InboxEnd fail.
	outages atomic.Int64
	deposed atomic.Bool
	// afterRead, if set, runs after each Read, to do something in the middle of a sweep.
	afterRead func()
}

func (w *fakeWriter) change(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *fakeWriter) Read(_ context.Context, read func(State)) error {
	w.change(func() { read(&w.fakeState) })
	if after := w.afterRead; after != nil {
		after()
	}
	return nil
}

func (w *fakeWriter) InboxEnd(context.Context) (protocol.Cursor, error) {
	if w.outages.Add(-1) >= 0 {
		return protocol.Cursor{}, nats.ErrTimeout
	}
	return w.inboxEnd, nil
}

func (w *fakeWriter) Confirm(context.Context) error {
	if w.deposed.Load() {
		return errors.New("deposed")
	}
	return nil
}

// world is a pool on a real server, with a clock that the test moves.
type world struct {
	t       testing.TB
	dir     string
	url     string
	nc      *nats.Conn
	streams *streams.Store
	limits  streams.FileLimits
	began   time.Time
	ahead   atomic.Int64
	// writer and store are the present writer's.
	writer *fakeWriter
	store  *Store
}

const testPool = bus.Pool("test")

func newWorld(t testing.TB, limits streams.FileLimits) *world {
	w := &world{t: t, dir: t.TempDir(), limits: limits, began: time.Now()}
	server := must(embedded.Start(embedded.Config{Listen: "127.0.0.1:0", DataDir: w.dir}))
	t.Cleanup(server.Stop)
	w.url = server.URL()
	w.nc = must(bus.Connect(w.url, bus.AsWorker("w")))
	t.Cleanup(w.nc.Close)
	w.streams = must(streams.Open(t.Context(), w.nc, testPool, streams.Options{}))
	w.writer = &fakeWriter{fakeState: fakeState{
		inUse: map[protocol.Tree]bool{}, ended: map[protocol.Tree]time.Time{},
		active: map[attempt]string{}, inputs: map[attempt]protocol.Tree{},
	}}
	return w
}

func (w *world) advance(d time.Duration) { w.ahead.Add(int64(d)) }

func (w *world) newStore() {
	w.writer.deposed.Store(true)
	w.writer = &fakeWriter{fakeState: w.writer.fakeState}
	w.writer.inUse = maps.Clone(w.writer.inUse)
	w.writer.ended = maps.Clone(w.writer.ended)
	w.writer.active = maps.Clone(w.writer.active)
	w.store = New(Config{
		Conn: w.nc, Pool: testPool, Streams: w.streams, Writer: w.writer, Limits: w.limits,
		Now: func() time.Time { return w.began.Add(time.Duration(w.ahead.Add(1))) },
	})
}

// takeOver starts a writer whose store sweeps only when the test does, and takes requests only from a peer.
func (w *world) takeOver() *world {
	w.newStore()
	check(w.t, w.store.connect(w.t.Context()))
	w.t.Cleanup(w.store.conn.Close)
	check(w.t, w.store.load(w.t.Context()))
	close(w.store.loaded)
	return w
}

// run starts a writer whose store runs as it does in a worker.
func (w *world) run() *world {
	w.newStore()
	var running sync.WaitGroup
	running.Go(func() { _ = w.store.Run(w.t.Context()) })
	w.t.Cleanup(running.Wait)
	<-w.store.loaded
	return w
}

func (w *world) sweep() {
	w.t.Helper()
	check(w.t, w.store.sweep(w.t.Context(), w.store.sweeps.begin()))
}

// stored lists what the stream has.
func (w *world) stored() []string {
	stream := must(w.streams.FindFiles(w.t.Context()))
	if stream == nil {
		return nil
	}
	return must(stream.Names(w.t.Context()))
}

// peer is a client or a host that calls one store's operations. It implements files.Store.
type peer struct {
	store        *Store
	client, host string
	scope        protocol.FileScope
}

func (w *world) client(name string) peer {
	w.store.Announce(name)
	return peer{store: w.store, client: name}
}

func (w *world) host(a attempt) peer {
	return peer{store: w.store, host: a.host, scope: protocol.FileScope{Key: a.key}}
}

// ask repeats a request while it is answered with Behind.
func ask[Request, Reply any](
	ctx context.Context, p peer, op func(context.Context, *call, Request) (*Reply, error), req Request,
) (Reply, error) {
	for {
		reply, err := p.store.answer(ctx, &call{client: p.client, host: p.host},
			func(ctx context.Context, c *call, _ []byte) (any, error) { return op(ctx, c, req) }, nil)
		if err == nil {
			return *reply.(*Reply), nil
		}
		if refusal, ok := errors.AsType[*protocol.Failure](err); !ok || refusal.Code != protocol.Behind || ctx.Err() != nil {
			return *new(Reply), err
		}
	}
}

func (p peer) Missing(ctx context.Context, chunks []protocol.Digest) (protocol.MissingReply, error) {
	return ask(ctx, p, p.store.missing, &protocol.MissingRequest{Scope: p.scope, Chunks: chunks})
}

func (p peer) Put(ctx context.Context, chunk protocol.Digest, compressed []byte) error {
	_, err := ask(ctx, p, p.store.put, &protocol.PutRequest{Scope: p.scope, Chunk: chunk, Data: compressed})
	return err
}

func (p peer) Commit(ctx context.Context, manifest protocol.Digest) error {
	_, err := ask(ctx, p, p.store.commit, &protocol.CommitRequest{Scope: p.scope, Manifest: manifest})
	return err
}

func (p peer) get(ctx context.Context, tree protocol.Tree, chunk protocol.Digest) ([]byte, error) {
	scope := p.scope
	scope.Owner = tree.Owner
	reply, err := ask(ctx, p, p.store.get, &protocol.GetRequest{Scope: scope, Manifest: tree.Manifest, Chunk: chunk})
	return reply.Data, err
}

// readWhole reads and verifies every chunk of a tree.
func (p peer) readWhole(ctx context.Context, tree protocol.Tree) error {
	get := func(ctx context.Context, chunk protocol.Digest) ([]byte, error) { return p.get(ctx, tree, chunk) }
	chunks, err := files.ListChunks(ctx, tree.Manifest, get)
	for _, chunk := range chunks {
		data, getErr := get(ctx, chunk)
		err = errors.Join(err, getErr, files.Verify(chunk, data))
	}
	return err
}

// upload sends a source as an owner's client.
func (w *world) upload(owner string, source *files.Source) protocol.Tree {
	w.t.Helper()
	check(w.t, source.Send(w.t.Context(), w.client(owner), nil))
	return protocol.Tree{Owner: owner, Manifest: source.Manifest}
}

func (w *world) checkWhole(tree protocol.Tree) {
	w.t.Helper()
	if err := w.client(tree.Owner).readWhole(w.t.Context(), tree); err != nil {
		w.t.Fatalf("read %s's tree %.8s: %v", tree.Owner, tree.Manifest, err)
	}
}

// sourceOf returns a tree with a file for each content.
func sourceOf(t testing.TB, contents ...[]byte) *files.Source {
	dir := t.TempDir()
	for i, content := range contents {
		check(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), content, 0o644))
	}
	return must(files.ScanDirectory(t.Context(), dir))
}

// ownChunk returns a content that is one chunk in any tree, and compresses to next to nothing.
func ownChunk(n int) []byte { return bytes.Repeat([]byte{byte(n)}, 256<<10) }

// noise returns a content that does not compress.
func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func sorted[K comparable, V any](m map[K]V) []K {
	return slices.SortedFunc(maps.Keys(m), func(a, b K) int { return bytes.Compare(fmt.Append(nil, a), fmt.Append(nil, b)) })
}
