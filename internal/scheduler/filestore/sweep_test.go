package filestore

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/streams"
)

const pastLease = Lease + time.Minute

func (w *world) checkEmpty() {
	w.t.Helper()
	if stored, usage := w.stored(), w.store.Usage(); len(stored) > 0 || usage.Bytes != 0 || usage.Objects != 0 {
		w.t.Fatalf("the stream has %q, and the store counts %+v", stored, usage)
	}
}

func TestAnInterruptedUploadResumesAfterATakeover(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{}).takeOver()
	chunks := []protocol.Digest{files.Sum(ownChunk(1)), files.Sum(ownChunk(2))}
	check(t, w.client("ann").Put(t.Context(), chunks[0], files.Compress(ownChunk(1))))
	w.advance(Lease / 2)
	w.takeOver().sweep()
	if got := must(w.client("ann").Missing(t.Context(), chunks)).Missing; !slices.Equal(got, []int{1}) {
		t.Errorf("the chunks %v are missing, want only the second", got)
	}
	w.advance(pastLease)
	w.sweep()
	w.checkEmpty()
}

func TestASweepWaitsForTheInboxAndTheHosts(t *testing.T) {
	t.Parallel()
	for name, lag := range map[string]func(*fakeWriter){
		"an undecided submission": func(w *fakeWriter) { w.inboxEnd.Submissions = 1 },
		"an undecided report":     func(w *fakeWriter) { w.inboxEnd.Control = 1 },
		"a resync":                func(w *fakeWriter) { w.resyncing = true },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, streams.FileLimits{}).takeOver()
			tree := w.upload("ann", sourceOf(t, ownChunk(1)))
			w.advance(24 * time.Hour)
			w.takeOver()
			lag(w.writer)
			reads := 0
			w.writer.afterRead = func() {
				if reads++; reads == 5 {
					w.writer.cursor = w.writer.inboxEnd
					w.writer.resyncing = false
					w.writer.inUse[tree] = true
				}
			}
			w.sweep()
			w.checkWhole(tree)
		})
	}
}

func TestWhatIsUsedDuringASweepIsKeptWithoutALease(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{}).takeOver()
	submitted := w.upload("ann", sourceOf(t, ownChunk(1)))
	w.upload("ann", sourceOf(t, ownChunk(2)))
	w.advance(pastLease)
	var reusing protocol.Tree
	reads := 0
	w.writer.afterRead = func() {
		if reads++; reads == 2 { // The sweep has just read the trees in use.
			if !w.store.HoldInputs(submitted) {
				t.Error("the tree is gone before the sweep has removed anything")
			}
			reusing = w.upload("ann", sourceOf(t, ownChunk(2), ownChunk(3)))
			w.advance(pastLease)
		}
	}
	w.sweep()
	w.checkWhole(submitted)
	w.checkWhole(reusing)
}

func TestADeposedWriterRemovesNothingThatItsSuccessorUses(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{}).takeOver()
	ctx := t.Context()
	source := sourceOf(t, ownChunk(1))

	// This one is paused before it has condemned anything.
	w.upload("ann", source)
	w.advance(pastLease)
	paused := w.store
	tree := w.takeOver().upload("ann", source)
	if err := paused.sweep(ctx, paused.sweeps.begin()); err == nil {
		t.Error("a deposed writer has swept")
	}
	if err := paused.sweep(ctx, paused.sweeps.begin()); err == nil {
		t.Error("a deposed writer has claimed the stream again")
	}
	w.checkWhole(tree)

	// This one is paused between condemning and removing.
	paused = w.store
	condemned := w.stored()
	check(t, paused.setFence(ctx, paused.stream.Load(), []byte(strings.Join(condemned, "\n")), paused.fence.seq))
	w.takeOver().takeOver().upload("ann", source)
	for _, n := range condemned {
		check(t, paused.stream.Load().Remove(ctx, n))
	}
	w.checkWhole(tree)

	// Nor does it promise a tree, or refuse what its successor would take.
	paused.Announce("ann")
	for _, manifest := range []protocol.Digest{tree.Manifest, files.Sum(nil)} {
		err := peer{store: paused, client: "ann"}.Commit(ctx, manifest)
		if _, final := errors.AsType[*protocol.Failure](err); err == nil || final {
			t.Errorf("a deposed writer answers a commit with %v", err)
		}
	}
}

func TestTheIndexFollowsAStreamThatWasChangedByHand(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{}).takeOver()
	js := must(jetstream.New(w.nc))
	source := sourceOf(t, ownChunk(1))
	name := testPool.StreamName(streams.Files)
	for _, damage := range []func() error{
		func() error { return must(js.Stream(t.Context(), name)).Purge(t.Context()) },
		func() error { return js.DeleteStream(t.Context(), name) },
	} {
		w.checkWhole(w.upload("ann", source))
		check(t, damage())
		w.sweep()
		w.checkEmpty()
	}
	w.checkWhole(w.upload("ann", source))
}

func TestRemovedFilesGiveTheirDiskBack(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{}).takeOver()
	// The removed tree lies between two that stay, as it does in a pool that has run for a while.
	w.writer.inUse[w.upload("ann", sourceOf(t, ownChunk(1)))] = true
	w.upload("ann", sourceOf(t, noise(1, 48<<20)))
	w.writer.inUse[w.upload("ann", sourceOf(t, ownChunk(2)))] = true
	w.advance(pastLease)
	w.sweep()
	var size int64
	check(t, filepath.Walk(w.dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			size += info.Size()
		}
		return nil // The server may be replacing a file.
	}))
	// The server rewrites the first and the last block of 8 MiB later.
	if size > 20<<20 {
		t.Errorf("the server still has %d bytes on disk", size)
	}
	for tree := range w.writer.inUse {
		w.checkWhole(tree)
	}
}

var seeds = flag.Int("filestore.seeds", 3, "how many random histories TestNothingInUseIsEverRemoved runs")

// history does what a pool's clients, hosts and writers do, in random order.
type history struct {
	*world
	random  *rand.Rand
	sources []*files.Source
	deposed []*Store
	// committed has when each client's tree was last committed, and unreported each active attempt's outputs.
	committed  map[protocol.Tree]time.Time
	unreported map[attempt]protocol.Tree
	attempts   int
	// short is set during a sweep that removes all that is spare.
	short bool
}

func pick[T any](h *history, from []T) T { return from[h.random.IntN(len(from))] }

// act does one thing that may also happen in the middle of a sweep.
func (h *history) act(ctx context.Context) {
	owner := pick(h, []string{"ann", "bob"})
	source := pick(h, h.sources)
	switch h.random.IntN(7) {
	case 0:
		began := h.store.Now()
		h.committed[h.upload(owner, source)] = began
	case 1, 2: // A submission names a tree, which may be long gone.
		tree := protocol.Tree{Owner: owner, Manifest: source.Manifest}
		if h.store.HoldInputs(tree) {
			h.writer.inUse[tree] = true
		} else if h.store.Now().Sub(h.committed[tree]) < Lease/2 {
			h.t.Fatalf("%v is refused soon after its commit", tree)
		}
	case 3:
		h.attempts++
		a := attempt{"h1", fmt.Sprint("task/", h.attempts)}
		h.writer.active[a] = owner
		check(h.t, source.Send(ctx, h.host(a), nil))
		h.unreported[a] = protocol.Tree{Owner: owner, Manifest: source.Manifest}
	case 4:
		for _, a := range sorted(h.unreported) {
			if !h.store.HoldOutputs(h.unreported[a], a.host, a.key) {
				h.t.Fatalf("the outputs of the active attempt %v are gone", a)
			}
			h.writer.inUse[h.unreported[a]] = true
			delete(h.writer.active, a)
			delete(h.unreported, a)
		}
	case 5:
		for _, tree := range sorted(h.writer.inUse) {
			if h.random.IntN(3) > 0 {
				delete(h.writer.inUse, tree)
				h.writer.ended[tree] = h.store.Now()
				delete(h.committed, tree)
			}
		}
	case 6:
		h.advance(pick(h, []time.Duration{Lease / 3, pastLease, pastLease}))
		if h.short {
			h.forgetAbandoned()
		}
	}
}

// forgetAbandoned stops expecting the trees that were committed and not submitted in time.
func (h *history) forgetAbandoned() {
	maps.DeleteFunc(h.committed, func(_ protocol.Tree, at time.Time) bool { return h.store.Now().Sub(at) > uploadPause })
}

func (h *history) step(ctx context.Context) {
	switch h.random.IntN(10) {
	case 0:
		h.deposed = append(h.deposed, h.store)
		h.takeOver()
	case 1:
		if len(h.deposed) > 0 {
			deposed := pick(h, h.deposed)
			deposed.sweeps.removeSpare(everyOwner, deposed.Now())
			_ = deposed.sweep(ctx, deposed.sweeps.begin()) // It fails if it finds anything to remove.
		}
	case 2, 3, 4:
		var interleave func()
		interleave = func() {
			h.writer.afterRead = nil
			for range h.random.IntN(4) {
				h.act(ctx)
			}
			h.writer.afterRead = interleave
		}
		if h.short = h.random.IntN(2) == 0; h.short {
			h.store.sweeps.removeSpare(everyOwner, h.store.Now().Add(24*time.Hour))
			h.forgetAbandoned()
		}
		h.writer.afterRead = interleave
		h.sweep()
		h.writer.afterRead = nil
		h.short = false
		for tree := range h.writer.inUse {
			h.checkWhole(tree)
		}
	default:
		h.act(ctx)
	}
}

func TestNothingInUseIsEverRemoved(t *testing.T) {
	t.Parallel()
	var sources []*files.Source
	for i := range 4 {
		sources = append(sources, sourceOf(t, ownChunk(i), ownChunk(i+1)))
	}
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			h := &history{
				world: newWorld(t, streams.FileLimits{}).takeOver(), random: rand.New(rand.NewPCG(seed, 0)), sources: sources,
				committed: map[protocol.Tree]time.Time{}, unreported: map[attempt]protocol.Tree{},
			}
			for range 100 {
				h.step(t.Context())
			}
			clear(h.writer.inUse)
			clear(h.writer.ended)
			clear(h.writer.active)
			h.advance(pastLease)
			h.sweep()
			h.checkEmpty()
		})
	}
}
