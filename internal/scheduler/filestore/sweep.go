package filestore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
)

// A sweep keeps a tree that the pool's state names, or whose marker is leased or an active attempt's. It
// keeps the chunks of those trees, the chunks that are leased, and those that an active attempt has put.
//
// The state is read only once it reflects every message that was in the inbox when the sweep began. A later
// message that names a tree uses its marker while the sweep runs, as a commit uses its chunks, and the sweep
// keeps whatever is used while it runs. So safety does not rest on any lease or clock.

const (
	// sweepInterval is also the time from a takeover to the first sweep, unless room is needed before.
	sweepInterval = 10 * time.Minute
	// sweepRest is how many times its duration passes before the next sweep, up to recentSweep.
	sweepRest = 4
	// attemptsPerRead bounds the time for which a sweep holds the writer's loop.
	attemptsPerRead = 2000
)

func (s *Store) keepSweeping(ctx context.Context) {
	for {
		select {
		case <-s.sweeps.wanted:
		case <-time.After(sweepInterval):
		case <-ctx.Done():
			return
		}
		began := time.Now()
		if err := s.sweep(ctx); err != nil && ctx.Err() == nil {
			s.Log.Warn().Err(err).Msg("cannot collect unused files; trying again later")
		}
		s.sweeps.end(began)
		wakeup.Sleep(ctx, min(recentSweep, sweepRest*time.Since(began)))
	}
}

// sweep removes the objects that nothing needs.
func (s *Store) sweep(ctx context.Context) error {
	if s.stream.Load() == nil {
		return nil
	}
	if err := s.locked(ctx, s.reconcile); err != nil {
		return err
	}
	committing := s.index.beginSweep()
	if err := s.awaitInbox(ctx); err != nil {
		return err
	}
	// The attempts come first: the outputs of one that has ended by now are among the trees in use below.
	ended, err := s.endedAttempts(ctx)
	if err != nil {
		return err
	}
	var inUse []protocol.Tree
	if err := s.Writer.Read(ctx, func(state State) { inUse = slices.Collect(state.TreesInUse()) }); err != nil {
		return err
	}
	live := s.index.sweepMarkers(setOf(inUse), ended)
	maps.Copy(live, committing)
	unreadable, err := s.keepChunks(ctx, live)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	s.index.sweepChunks(unreadable)
	return errors.Join(err, s.removeGarbage(ctx))
}

// awaitInbox returns once the state has all that is in the inbox now, and all that the hosts run.
func (s *Store) awaitInbox(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, sweepInterval)
	defer cancel()
	end, err := s.Writer.InboxEnd(ctx)
	if err != nil {
		return err
	}
	return s.readWhen(ctx, func(state State) bool { return state.Cursor().Reached(end) && !state.Resyncing() })
}

// endedAttempts returns those that have stored something, and may store no more.
func (s *Store) endedAttempts(ctx context.Context) (map[attempt]bool, error) {
	ended := map[attempt]bool{}
	for batch := range slices.Chunk(s.index.attempts(), attemptsPerRead) {
		err := s.Writer.Read(ctx, func(state State) {
			for _, a := range batch {
				_, active := state.MayStoreOutputs(a.host, a.key)
				ended[a] = !active
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return ended, nil
}

// keepChunks has the sweep keep the chunks of some trees. It returns the owners
// of those that cannot be read at present, none of whose chunks may go, and why one cannot.
func (s *Store) keepChunks(ctx context.Context, trees map[protocol.Tree]bool) (unreadable map[string]bool, why error) {
	unreadable = map[string]bool{}
	for tree := range trees {
		if unreadable[tree.Owner] {
			continue
		}
		chunks, err := s.chunksOf(ctx, tree)
		switch {
		case err == nil:
			s.index.keep(tree.Owner, chunks)
		case errors.Is(err, errNoChunk), errors.Is(err, files.ErrCorrupt): // The tree is lost already.
		default:
			unreadable[tree.Owner] = true
			why = err
		}
	}
	return unreadable, why
}

// beginSweep returns the trees whose markers are being stored, which sweepMarkers may not see.
func (x *index) beginSweep() map[protocol.Tree]bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.sweep++
	committing := map[protocol.Tree]bool{}
	for k := range x.writing {
		if k.isMarker() {
			tree, _ := k.marker()
			committing[tree] = true
		}
	}
	return committing
}

// attempts returns those that have an upload or a marker.
func (x *index) attempts() []attempt {
	all := map[attempt]bool{}
	each(x, x.uploads, func(a attempt, _ *upload) { all[a] = true })
	each(x, x.objects, func(k key, _ *object) {
		if !k.isMarker() {
			return
		}
		if _, by := k.marker(); !by.isClient() {
			all[by] = true
		}
	})
	return slices.Collect(maps.Keys(all))
}

// held reports whether an object stays whatever names it.
func (x *index) held(k key, o *object) bool {
	used := time.Unix(0, o.used)
	leased := x.now().Sub(used) < x.lease && (k.isMarker() || used.After(x.refused[k.owner()]))
	return leased || o.keptBy == x.sweep || x.writing[k] != nil
}

// sweepMarkers discards the markers and the uploads that are done with, and returns the trees to keep.
func (x *index) sweepMarkers(inUse map[protocol.Tree]bool, ended map[attempt]bool) map[protocol.Tree]bool {
	live := maps.Clone(inUse)
	each(x, x.objects, func(k key, o *object) {
		if !k.isMarker() {
			return
		}
		tree, by := k.marker()
		needed := by.isClient() && inUse[tree] || !by.isClient() && !ended[by]
		if needed || x.held(k, o) {
			live[tree] = true
		} else {
			x.discard(k, o)
		}
	})
	each(x, x.uploads, func(a attempt, u *upload) {
		if ended[a] {
			delete(x.uploads, a)
			return
		}
		for k := range u.chunks {
			x.keepKey(k)
		}
	})
	return live
}

func (x *index) keep(owner string, chunks []protocol.Digest) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for i, chunk := range chunks {
		x.pause(i)
		x.keepKey(chunkKey(owner, chunk))
	}
}

func (x *index) keepKey(k key) {
	if o := x.objects[k]; o != nil {
		o.keptBy = x.sweep
	}
}

// sweepChunks discards the chunks that the sweep has found no reason to keep, except those of some owners.
func (x *index) sweepChunks(except map[string]bool) {
	each(x, x.objects, func(k key, o *object) {
		if !k.isMarker() && !x.held(k, o) && !except[k.owner()] {
			x.discard(k, o)
		}
	})
	each(x, x.refused, func(owner string, at time.Time) {
		if x.now().Sub(at) > x.lease {
			delete(x.refused, owner)
		}
	})
}
