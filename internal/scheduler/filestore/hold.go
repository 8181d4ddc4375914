package filestore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/streams"
)

// A new writer takes seconds to load a large index, and the inbox must not wait for that. So until
// it is loaded, the markers of each tree that a message names are looked up in the stream.

// lookupTimeout is the longest for which a files stream that does not answer holds up the inbox. It does so only once.
const lookupTimeout = time.Second

type lookup struct {
	// streams is on the worker's connection, since the store may not have its own yet.
	streams *streams.Store
	timeout time.Duration
	// found has the keys of the markers that were found, and failed means that some may be missing from it.
	found  sync.Map
	failed atomic.Bool
}

// LookUpInputs must be called before HoldInputs, outside the writer's loop.
func (s *Store) LookUpInputs(ctx context.Context, manifest protocol.Digest) {
	s.lookUp(ctx, manifest, attempt{})
}

// LookUpOutputs must be called before HoldOutputs, outside the writer's loop.
func (s *Store) LookUpOutputs(ctx context.Context, manifest protocol.Digest, host, key string) {
	s.lookUp(ctx, manifest, attempt{host, key})
}

func (s *Store) lookUp(ctx context.Context, manifest protocol.Digest, by attempt) {
	if s.isLoaded() || s.lookup.failed.Load() || !manifest.Valid() || len(by.key) > maxScope {
		return
	}
	asking, cancel := context.WithTimeout(ctx, s.lookup.timeout)
	defer cancel()
	names, err := s.lookup.streams.FileNames(asking, markersOfAnyOwner(manifest, by))
	if err != nil {
		s.lookup.failed.Store(true)
		if ctx.Err() == nil {
			s.Log.Warn().Err(err).Msg("the file store does not answer; until it does, missing files are noticed only when they are fetched")
		}
	}
	for _, n := range names {
		if k, _, _, ok := name(n).parse(); ok {
			s.lookup.found.Store(k, true)
		}
	}
}

// HoldInputs reports whether a tree's owner has committed it, and keeps it until the state has the message
// that names it. The writer's loop calls it for each tree that a submission names.
func (s *Store) HoldInputs(tree protocol.Tree) bool { return s.hold(tree, attempt{}) }

// HoldOutputs is HoldInputs for the tree that a host reports as an attempt's outputs.
func (s *Store) HoldOutputs(tree protocol.Tree, host, key string) bool {
	return s.hold(tree, attempt{host, key})
}

// hold need keep nothing before the index is loaded: no sweep has begun, and the first one waits for the message.
// It believes a message that it cannot check, so that a store that does not answer loses no work. That gives
// nobody another owner's files, since a task's trees are read only among those of its owner.
func (s *Store) hold(tree protocol.Tree, by attempt) bool {
	if s.isLoaded() {
		return s.index.hold(tree, by)
	}
	_, found := s.lookup.found.Load(markerKey(tree, by))
	return found || s.lookup.failed.Load()
}

func (s *Store) isLoaded() bool {
	select {
	case <-s.loaded:
		return true
	default:
		return false
	}
}
