package filestore

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/tests/expect"
)

func TestOwnersLearnNothingOfEachOther(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{}).takeOver()
	ctx := t.Context()
	secret := []protocol.Digest{files.Sum(ownChunk(1))}
	before := must(w.client("bob").Missing(ctx, secret))
	tree := w.upload("ann.a", sourceOf(t, ownChunk(1)))

	if after := must(w.client("bob").Missing(ctx, secret)); len(after.Missing) != 1 || after.Room != before.Room {
		t.Errorf("bob was told %+v, and after ann's upload %+v", before, after)
	}
	stored := wantFailure(t, w.client("bob").readWhole(ctx, tree), protocol.Forbidden)
	absent := wantFailure(t, w.client("bob").readWhole(ctx, protocol.Tree{Owner: tree.Owner, Manifest: secret[0]}), protocol.Forbidden)
	if stored != absent {
		t.Errorf("the refusals differ: %q and %q", stored, absent)
	}
	asOwn := protocol.Tree{Owner: "bob", Manifest: tree.Manifest}
	wantFailure(t, w.client("bob").readWhole(ctx, asOwn), protocol.NotFound)
	wantFailure(t, w.client("bob").Commit(ctx, tree.Manifest), protocol.NotFound)
	if w.store.HoldInputs(asOwn) || !w.store.HoldInputs(tree) {
		t.Error("only its owner may submit a tree")
	}
	check(t, w.client("admin").readWhole(ctx, tree))
}

func TestOnlyAClientThatHasAnnouncedStores(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{}).takeOver()
	ctx := t.Context()
	content := ownChunk(1)
	tryAll := func(p peer, code protocol.FailureCode) {
		t.Helper()
		_, err := p.Missing(ctx, nil)
		wantFailure(t, err, code)
		wantFailure(t, p.Put(ctx, files.Sum(content), files.Compress(content)), code)
		wantFailure(t, p.Commit(ctx, files.Sum(content)), code)
	}
	tryAll(peer{store: w.store, client: "reader"}, protocol.Unannounced)
	tryAll(w.host(attempt{"h1", "unknown/1"}), protocol.Forbidden)
	admin := w.client("admin")
	admin.scope.Owner = "ann"
	tryAll(admin, protocol.Forbidden)
	ann := w.client("ann")
	w.advance(announcementLife + time.Second)
	tryAll(ann, protocol.Unannounced)

	if must(w.streams.FindFiles(ctx)) != nil {
		t.Error("a pool that has stored nothing has a files stream")
	}
}

func TestWhatIsPutIsChecked(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{}).takeOver()
	ctx := t.Context()
	ann := w.client("ann")
	digest := files.Sum(ownChunk(1))
	wantFailure(t, ann.Put(ctx, digest, files.Compress(ownChunk(2))), protocol.BadQuery)
	wantFailure(t, ann.Put(ctx, digest, nil), protocol.BadQuery)
	wantFailure(t, ann.Put(ctx, "*.>", files.Compress(ownChunk(1))), protocol.BadQuery)
	if stored := w.stored(); len(stored) > 0 {
		t.Errorf("the stream has %q", stored)
	}
	check(t, ann.Put(ctx, digest, files.Compress(ownChunk(1))))
	wantFailure(t, ann.Commit(ctx, digest), protocol.BadQuery)
}

func TestAHostReadsOnlyItsInputs(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{}).takeOver()
	ctx := t.Context()
	input := w.upload("ann", sourceOf(t, ownChunk(1)))
	other := w.upload("ann", sourceOf(t, ownChunk(2)))
	ordered := attempt{"h1", "build/1"}
	w.writer.inputs[ordered] = input

	check(t, w.host(ordered).readWhole(ctx, input))
	wantFailure(t, w.host(ordered).readWhole(ctx, other), protocol.Forbidden)
	wantFailure(t, w.host(attempt{"h2", ordered.key}).readWhole(ctx, input), protocol.Forbidden)
	_, err := w.host(ordered).get(ctx, input, files.Sum(ownChunk(2)))
	wantFailure(t, err, protocol.NotFound)

	delete(w.writer.inputs, ordered)
	w.advance(grantLife + time.Second)
	wantFailure(t, w.host(ordered).readWhole(ctx, input), protocol.Forbidden)
}

// withoutChunk is a sender that leaves one chunk out.
type withoutChunk struct {
	peer
	chunk protocol.Digest
}

func (p withoutChunk) Put(ctx context.Context, chunk protocol.Digest, compressed []byte) error {
	if chunk == p.chunk {
		return nil
	}
	return p.peer.Put(ctx, chunk, compressed)
}

func TestAHostCommitsOnlyWhatItsAttemptHasPut(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{}).takeOver()
	ctx := t.Context()
	running := attempt{"h1", "build/1"}
	w.writer.active[running] = "ann"
	host := w.host(running)
	secret := files.Sum(ownChunk(1))
	before := must(host.Missing(ctx, []protocol.Digest{secret}))
	source := sourceOf(t, ownChunk(1))
	tree := w.upload("ann", source)
	objects := len(w.stored())

	if after := must(host.Missing(ctx, []protocol.Digest{secret})); len(after.Missing) != 1 || after.Room != before.Room {
		t.Errorf("the host was told %+v, and after the owner's upload %+v", before, after)
	}
	wantFailure(t, host.Commit(ctx, tree.Manifest), protocol.NotFound)
	wantFailure(t, source.Send(ctx, withoutChunk{host, secret}, nil), protocol.NotFound)
	if w.store.HoldOutputs(tree, running.host, running.key) {
		t.Error("the owner's tree passes for the attempt's outputs")
	}

	check(t, source.Send(ctx, host, nil))
	if !w.store.HoldOutputs(tree, running.host, running.key) || len(w.stored()) != objects+1 {
		t.Errorf("the outputs should add one marker to %d objects, and the stream has %q", objects, w.stored())
	}
}

func TestOutputsAreListedForWhoMayReadThem(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{})
	const tasks = outputsPerPage + 100
	for i := range tasks {
		w.writer.outputs = append(w.writer.outputs, protocol.TaskOutputs{Task: fmt.Sprint(i), Owner: []string{"ann", "bob"}[i/(tasks-10)]})
	}
	w.takeOver()
	list := func(p peer, req protocol.OutputsRequest) (count int, err error) {
		for {
			reply, err := ask(t.Context(), p, w.store.outputs, &req)
			count += len(reply.Outputs)
			if req.Page = reply.Page; req.Page == "" {
				return count, err
			}
		}
	}
	for client, want := range map[string]int{"admin": tasks, "ann": tasks - 10, "bob": 10, "reader": 0} {
		if got := must(list(w.client(client), protocol.OutputsRequest{Context: "shared"})); got != want {
			t.Errorf("%s gets %d outputs, want %d", client, got, want)
		}
	}
	for _, p := range []peer{w.client("reader"), w.host(attempt{"h1", "other/1"})} {
		_, err := list(p, protocol.OutputsRequest{Task: "array"})
		wantFailure(t, err, protocol.Forbidden)
	}
}

func TestRequestsAreAnsweredOnlyInTheSendersInbox(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{}).run()
	for _, sender := range []struct {
		identity bus.Identity
		subject  func(name, op string) string
	}{{bus.AsClient("x"), testPool.Query}, {bus.AsHost("x"), testPool.Chunk}} {
		nc := must(bus.Connect(w.url, sender.identity))
		defer nc.Close()
		elsewhere := must(nc.SubscribeSync(bus.AsWorker("w").InboxPrefix() + ".elsewhere"))
		for op := range w.store.handlers() {
			for _, body := range [][]byte{nil, {0x81}, codec.MustMarshal(map[string]any{"v": protocol.Version + 1})} {
				var reply *nats.Msg
				expect.Eventually(t, func() (err error) {
					check(t, nc.PublishRequest(sender.subject("x", op), elsewhere.Subject, body))
					reply, err = nc.RequestWithContext(t.Context(), sender.subject("x", op), body)
					return err
				})
				_, err := protocol.OpFilesPut.DecodeReply(reply.Data)
				wantFailure(t, err, protocol.BadQuery)
			}
		}
		// The server itself may have said that nobody listened yet.
		for msg, err := elsewhere.NextMsg(0); !errors.Is(err, nats.ErrTimeout); msg, err = elsewhere.NextMsg(0) {
			if err == nil {
				t.Errorf("another's inbox got %q", msg.Data)
			}
		}
	}
}
