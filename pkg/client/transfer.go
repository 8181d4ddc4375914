package client

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/billet-sched/billet/internal/files"
)

// treesAtOnce is how many trees of one chunk a call moves at once. Larger trees count for more, to bound memory.
const treesAtOnce = 16

// Transfer says how far the files of one call have come.
type Transfer struct {
	// Upload is true for Submit, and false for Fetch.
	Upload bool
	// Done and Total are bytes before compression. Total counts only what has to travel, and may grow.
	Done, Total int64
	// Ended is set in the last report of a call, whether it succeeded or not.
	Ended bool
}

// transfer moves the trees of one call, and adds up their progress.
type transfer struct {
	store fileStore
	room  *semaphore.Weighted

	mutex sync.Mutex
	state Transfer
}

// beginTransfer reports a new transfer. The caller must end it.
func (c *Client) beginTransfer(upload bool) *transfer {
	t := &transfer{store: fileStore{c: c}, room: semaphore.NewWeighted(treesAtOnce)}
	t.report(func(state *Transfer) { state.Upload = upload })
	return t
}

func (t *transfer) end() { t.report(func(state *Transfer) { state.Ended = true }) }

func (t *transfer) report(change func(*Transfer)) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	change(&t.state)
	if report := t.store.c.onTransfer; report != nil {
		report(t.state)
	}
}

// move calls do once there is room for the tree.
func (t *transfer) move(ctx context.Context, tree *files.Tree, do func(files.Progress) error) error {
	weight := int64(min(max(len(tree.Chunks), 1), treesAtOnce))
	if err := t.room.Acquire(ctx, weight); err != nil {
		return err
	}
	defer t.room.Release(weight)
	var counted Transfer
	return do(func(done, total int64) {
		t.report(func(state *Transfer) {
			state.Done += done - counted.Done
			state.Total += total - counted.Total
		})
		counted = Transfer{Done: done, Total: total}
	})
}
