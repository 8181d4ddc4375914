package filestore

import (
	"context"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
)

// After a takeover, a submission with files waits for the index, and holds up those behind it. It waits
// until maxLoadWait has passed at most, and not at all for more than quickLoad objects, which take long to list.
const (
	maxLoadWait = 5 * time.Second
	quickLoad   = 20_000
)

// AwaitIndex returns when the index is loaded, or is not worth waiting for.
func (s *Store) AwaitIndex(ctx context.Context) {
	select {
	case <-s.loaded:
	case <-s.loadWait.Done():
	case <-ctx.Done():
	}
}

// HoldInputs reports whether a tree's owner has committed it, and keeps it until the state has the message
// that names it. The writer's loop calls it for each tree that a submission names.
func (s *Store) HoldInputs(tree protocol.Tree) bool { return s.hold(tree, attempt{}) }

// HoldOutputs is HoldInputs for the tree that a host reports as an attempt's outputs.
func (s *Store) HoldOutputs(tree protocol.Tree, host, key string) bool {
	return s.hold(tree, attempt{host, key})
}

// hold believes a message while the index is not loaded, so that a store that does not answer
// loses no work. No sweep has begun by then, and the first one waits for the message.
func (s *Store) hold(tree protocol.Tree, by attempt) bool {
	select {
	case <-s.loaded:
		return s.index.hold(tree, by)
	default:
		return true
	}
}
