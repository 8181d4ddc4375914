package filestore

import (
	"testing"

	"github.com/billet-sched/billet/internal/scheduler/streams"
)

// A backup relies on this for the trees that are stored while it runs.
func TestANewTreeThatNothingNamesIsKeptWhileThereIsRoom(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{Bytes: 8 << 20}).run()
	tree := w.upload("ann", sourceOf(t, noise(1, 1<<20)))
	w.advance(Lease / 2)
	wantWords(t, w.fill(w.client("bob")), "--files-per-owner")
	w.checkWhole(tree)
}
