package filestore

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/streams"
)

// fill puts chunks of half a MiB until one is refused, and returns the refusal.
func (w *world) fill(p peer) string {
	w.t.Helper()
	for seed := range byte(100) {
		content := noise(100+seed, 512<<10)
		if err := p.Put(w.t.Context(), files.Sum(content), files.Compress(content)); err != nil {
			return wantFailure(w.t, err, protocol.NoRoom)
		}
	}
	w.t.Fatal("the store takes everything")
	return ""
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q lacks %q", text, word)
		}
	}
}

func TestAFullStoreRefusesAndRecovers(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{Bytes: 8 << 20}).run()
	use := func(tree protocol.Tree) protocol.Tree {
		w.writer.change(func() { w.writer.inUse[tree] = true })
		return tree
	}
	wantWords(t, w.fill(w.client("ann")), "ann", "4 MiB", "--files-per-owner")
	// The upload that was refused does not stand in the way of a smaller one.
	anns := use(w.upload("ann", sourceOf(t, noise(1, 3<<20))))
	bobs := use(w.upload("bob", sourceOf(t, noise(2, 3<<20))))

	wantWords(t, w.fill(w.client("cy")), "8 MiB", "--files-size")
	running := attempt{"h1", "build/1"}
	w.writer.change(func() { w.writer.active[running] = "dee" })
	wantWords(t, w.fill(w.host(running)), "8 MiB", "--files-size")
	check(t, w.streams.AppendLedger(t.Context(), []byte("a commit"), 0))
	w.checkWhole(anns)

	w.writer.change(func() { delete(w.writer.inUse, anns) })
	w.advance(pastLease)
	w.checkWhole(w.upload("cy", sourceOf(t, noise(3, 3<<20))))
	w.checkWhole(bobs)
}

func TestPutsThatFollowARefusalLeaveNothingInTheWay(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{Bytes: 8 << 20}).run()
	w.fill(w.client("ann"))
	w.fill(w.client("bob")) // This frees ann's share, which her late puts then take again.
	for seed := range byte(6) {
		content := noise(seed, 512<<10)
		check(t, w.client("ann").Put(t.Context(), files.Sum(content), files.Compress(content)))
	}
	w.checkWhole(w.upload("ann", sourceOf(t, noise(1, 3<<20))))
}

func TestALatePutDoesNotHideARefusal(t *testing.T) {
	w := &New(Config{}).sweeps
	ann := sender{owner: "ann"}
	w.end(time.Now(), nil)
	w.noteRefusal(ann)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	w.await(cancelled, ann)
	if !w.beginsAgain(ann) {
		t.Error("her next upload would be judged by the last one's sweep")
	}
}

func TestObjectsAreCountedToo(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{Bytes: 1 << 26}).run()
	w.store.index.mu.Lock()
	w.store.index.share.objects = 3
	w.store.index.mu.Unlock()
	wantWords(t, w.fill(w.client("ann")), "3 objects")
}

func TestLimitsAreKeptWithThePoolAndDropNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{Bytes: 32 << 20, OwnerBytes: 7 << 20}).takeOver()
	tree := w.upload("ann", sourceOf(t, noise(1, 6<<20)))
	for _, w.limits = range []streams.FileLimits{{Bytes: 5 << 20}, {}} {
		w.takeOver().checkWhole(tree)
		if x := w.store.index; x.limit.bytes != 5<<20 || x.share.bytes != 5<<20 {
			t.Errorf("the limits are %+v and %+v", x.limit, x.share)
		}
	}
	w.limits.Bytes = 64 << 20
	if x := w.takeOver().store.index; x.limit.bytes != 64<<20 || x.share.bytes != 7<<20 {
		t.Errorf("the limits are %+v and %+v", x.limit, x.share)
	}
}

func TestOwnersTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newFairQueue()
		admitted := make(chan string, 1000)
		ctx, cancel := context.WithCancel(t.Context())
		arrive := func(owner string, count int) {
			for range count {
				go func() {
					if q.enter(ctx, owner) {
						admitted <- owner
					}
				}()
			}
			synctest.Wait()
		}
		arrive("ann", 500)
		arrive("bob", 100)
		arrive("cy", 1)
		if q.runningBy["ann"] != maxTransfersByOwner || len(admitted) != maxTransfers {
			t.Fatalf("these run: %v", q.runningBy)
		}
		for range 3 {
			q.leave(<-admitted)
		}
		if q.runningBy["cy"] != 1 {
			t.Errorf("after a turn for each owner, these run: %v", q.runningBy)
		}
		cancel()
		synctest.Wait()
		for len(admitted) > 0 {
			q.leave(<-admitted)
		}
		if q.running+len(q.runningBy)+len(q.waiting)+len(q.owners) != 0 {
			t.Errorf("the empty queue is %+v", q)
		}
	})
}

func TestRequestsInProgressAreBounded(t *testing.T) {
	r := &receiver{heldBy: map[string]int{}}
	admitAll := func(from string) (count int) {
		for r.admit(from, 1<<20) {
			count++
		}
		return count
	}
	if got := admitAll("ann"); got != maxHeldBySender>>20 {
		t.Errorf("one sender has %d MiB in progress", got)
	}
	admitAll("bob")
	admitAll("cy")
	if admitAll("dee") != 1 {
		t.Error("greedy senders have left no room for a newcomer")
	}
	for _, from := range strings.Split("abcdefghijklmnop", "") {
		admitAll(from)
	}
	if r.held != maxHeld {
		t.Errorf("%d bytes are in progress", r.held)
	}
}
