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
	"github.com/billet-sched/billet/internal/protocol/transport"
)

// A sweep keeps a tree that the pool's state names, or whose marker is leased or an active attempt's. It
// keeps the chunks of those trees, the chunks that are leased, and those that an active attempt has put.
// Of these, only the spare ones (spare.go) ever make way for others.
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
		spare := s.sweeps.begin()
		err := s.sweep(ctx, spare)
		if err != nil && ctx.Err() == nil {
			s.Log.Warn().Err(err).Msg("cannot collect unused files; trying again later")
		}
		if err != nil && !transport.StoreFull(err) && !transport.InboxFull(err) {
			// Those who lack room go on waiting, since a passing fault must not fail an attempt.
			wakeup.Sleep(ctx, retryPause)
			continue
		}
		s.sweeps.end(began, spare.olderHalf())
		wakeup.Sleep(ctx, min(recentSweep, sweepRest*time.Since(began)))
	}
}

// sweep removes the objects that nothing needs.
func (s *Store) sweep(ctx context.Context, spare *spares) error {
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
	named, err := s.readNamedTrees(ctx)
	if err != nil {
		return err
	}
	live := s.index.sweepMarkers(named, ended, spare)
	maps.Copy(live, committing)
	unreadable, err := s.keepChunks(ctx, live)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		s.Log.Warn().Err(err).Msg("cannot read some stored files, so all of their owners' are kept for now")
	}
	s.index.sweepChunks(unreadable, spare)
	return s.removeGarbage(ctx)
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

// stays reports whether an object that nothing needs is kept. It is while its upload
// goes on, and after that it is spare until its lease runs out.
func (x *index) stays(k key, o *object, spare *spares) bool {
	used := time.Unix(0, o.used)
	switch {
	case x.usedInSweep(k, o):
		return true
	case x.now().Sub(used) >= Lease, !k.isMarker() && !used.After(x.refused[k.owner()]):
		return false
	}
	return !used.Before(x.abandonedBefore(k.owner())) || spare.keep(k.owner(), used)
}

func (x *index) usedInSweep(k key, o *object) bool { return o.keptBy == x.sweep || x.writing[k] != nil }

// markerStays reports whether a marker is kept, and with it its tree.
func (x *index) markerStays(k key, o *object, named namedTrees, ended map[attempt]bool, spare *spares) bool {
	tree, by := k.marker()
	endedAt, ofEndedTasks := named.ended[tree]
	used := time.Unix(0, o.used)
	switch {
	case x.usedInSweep(k, o), !by.isClient() && !ended[by]:
		return true
	case named.needed[tree]:
		return by.isClient() || x.now().Sub(used) < Lease
	case !by.isClient() || !ofEndedTasks:
		return x.stays(k, o, spare)
	case used.Before(endedAt):
		return spare.keep(tree.Owner, endedAt)
	}
	// It has been committed again, for a submission that may yet come.
	awaited := x.now().Sub(used) < Lease && !used.Before(x.abandonedBefore(tree.Owner))
	return awaited || spare.keep(tree.Owner, used)
}

// sweepMarkers discards the markers and the uploads that are done with, and returns the trees to keep.
func (x *index) sweepMarkers(named namedTrees, ended map[attempt]bool, spare *spares) map[protocol.Tree]bool {
	live := maps.Clone(named.needed)
	each(x, x.objects, func(k key, o *object) {
		if !k.isMarker() {
			return
		}
		if x.markerStays(k, o, named, ended, spare) {
			tree, _ := k.marker()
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
func (x *index) sweepChunks(except map[string]bool, spare *spares) {
	each(x, x.objects, func(k key, o *object) {
		if !k.isMarker() && !except[k.owner()] && !x.stays(k, o, spare) {
			x.discard(k, o)
		}
	})
	each(x, x.refused, func(owner string, at time.Time) {
		if x.now().Sub(at) > Lease {
			delete(x.refused, owner)
		}
	})
	each(x, x.puts, func(owner string, p puts) {
		if x.now().Sub(p.last) > uploadPause {
			delete(x.puts, owner)
		}
	})
}
