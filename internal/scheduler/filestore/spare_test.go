package filestore

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/streams"
)

// runTask uploads a tree of so many MiB as the input of a task that then ends.
func (w *world) runTask(owner string, seed byte, mebibytes int) protocol.Tree {
	w.t.Helper()
	tree := w.upload(owner, sourceOf(w.t, noise(seed, mebibytes<<20)))
	if !w.store.HoldInputs(tree) {
		w.t.Fatalf("%v is refused", tree)
	}
	w.advance(time.Second)
	w.writer.change(func() { w.writer.ended[tree] = w.store.Now() })
	return tree
}

func TestTheInputsOfEndedTasksMakeWayOldestFirst(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{Bytes: 16 << 20, OwnerBytes: 6 << 20}).run()
	others := w.runTask("bob", 1, 1)
	// An open task has the same input as one that has ended.
	needed := w.runTask("ann", 2, 1)
	w.writer.change(func() { w.writer.inUse[needed] = true })
	var trees []protocol.Tree
	for seed := range byte(6) {
		trees = append(trees, w.runTask("ann", 10+seed, 1))
	}
	if w.store.HoldInputs(trees[0]) {
		t.Error("the oldest input is still accepted")
	}
	for _, tree := range trees[3:] {
		w.checkWhole(tree)
	}

	// A fault that passes refuses nothing, and outputs get room as inputs do.
	w.writer.outages.Store(1)
	running := attempt{"h1", "build/1"}
	w.writer.change(func() { w.writer.active[running] = "ann" })
	outputs := sourceOf(t, noise(20, 4<<20))
	check(t, outputs.Send(t.Context(), w.host(running), nil))
	wantWords(t, w.fill(w.client("ann")), "--files-per-owner")
	w.checkWhole(needed)
	w.checkWhole(others)
	w.checkWhole(protocol.Tree{Owner: "ann", Manifest: outputs.Manifest})
}

func TestAFullStoreTakesAnyOwnersSpareInputs(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{Bytes: 8 << 20, OwnerBytes: 8 << 20}).run()
	older := w.runTask("ann", 1, 3)
	newer := w.runTask("bob", 2, 3)
	w.runTask("cy", 3, 3)
	w.checkWhole(newer)
	if w.store.HoldInputs(older) {
		t.Error("the oldest input is still accepted")
	}
}

// A sender goes by the answer to its last page, which may lack few chunks.
func TestSpareInputsNeverCountAgainstTheRoomThatIsTold(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{Bytes: 16 << 20}).run()
	tree := w.runTask("ann", 1, 5)
	var page []protocol.Digest
	for i := range protocol.MaxPage {
		page = append(page, files.Sum(fmt.Append(nil, i)))
	}
	for _, chunks := range [][]protocol.Digest{page[:1], page, page[:1]} {
		if room := must(w.client("ann").Missing(t.Context(), chunks)).Room; room != 8<<20 {
			t.Errorf("after %d chunks, the room is %d bytes", len(chunks), room)
		}
	}
	w.checkWhole(tree)

	w.writer.change(func() { w.writer.inUse[tree] = true })
	w.upload("ann", sourceOf(t, ownChunk(1)))
	if room := must(w.client("ann").Missing(t.Context(), page)).Room; room > 3<<20 {
		t.Errorf("beside the input of an open task, the room is %d bytes", room)
	}
}

type countingPeer struct {
	peer
	sent atomic.Int64
}

func (p *countingPeer) Put(ctx context.Context, chunk protocol.Digest, compressed []byte) error {
	p.sent.Add(int64(len(compressed)))
	return p.peer.Put(ctx, chunk, compressed)
}

func TestAnEditedInputKeepsWhatItSharesWithTheOneThatMakesWay(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{Bytes: 12 << 20}).run()
	shared := noise(1, 2<<20)
	first := w.upload("ann", sourceOf(t, shared, noise(2, 3<<20)))
	w.writer.change(func() { w.writer.ended[first] = w.store.Now() })
	sender := &countingPeer{peer: w.client("ann")}
	edited := sourceOf(t, shared, noise(3, 3<<20))
	check(t, edited.Send(t.Context(), sender, nil))
	if sent := sender.sent.Load(); sent > 4<<20 {
		t.Errorf("%d bytes were sent for an edit of 3 MiB", sent)
	}
	w.checkWhole(protocol.Tree{Owner: "ann", Manifest: edited.Manifest})
}

func TestOnlyAbandonedUploadsMakeWay(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{Bytes: 8 << 20, OwnerBytes: 8 << 20}).run()
	unsubmitted := w.upload("ann", sourceOf(t, noise(1, 3<<20)))
	var unfinished []protocol.Digest
	for seed := range byte(6) {
		w.advance(uploadPause / 2)
		content := noise(10+seed, 512<<10)
		unfinished = append(unfinished, files.Sum(content))
		check(t, w.client("ann").Put(t.Context(), files.Sum(content), files.Compress(content)))
	}
	source := sourceOf(t, noise(2, 6<<20))
	wantFailure(t, source.Send(t.Context(), w.client("bob"), nil), protocol.NoRoom)
	w.checkWhole(unsubmitted)
	for _, chunk := range unfinished {
		if w.store.index.locate(sender{owner: "ann"}, chunk) == "" {
			t.Error("an upload that goes on has lost a chunk")
		}
	}
	w.advance(2 * uploadPause)
	w.checkWhole(w.upload("bob", source))
	// An owner's own abandoned upload makes way too.
	w.advance(2 * uploadPause)
	w.checkWhole(w.upload("bob", sourceOf(t, noise(3, 6<<20))))
}
