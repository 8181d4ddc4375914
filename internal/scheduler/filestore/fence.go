package filestore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/scheduler/streams"
)

// JetStream cannot fence a removal, so a deposed writer's may arrive at any time. A writer therefore
// removes only copies that it has first condemned, by naming them in the stream's fence message, which
// it replaces only if nobody else has. A new writer replaces the fence before it lists the stream. So it
// knows of every copy that its predecessor can still remove, and uses none of them.

const (
	// maxCondemned is how many names the fence has at most. Two such fences fit streams.FilesHeadroom.
	maxCondemned = 256
	// loadTimeout allows for listing millions of objects.
	loadTimeout = 2 * time.Minute
)

// fence is this writer's claim on the stream.
type fence struct {
	// lock is held while the stream is opened, and while a batch is removed. It guards the rest.
	lock chan struct{}
	// seq is that of this writer's fence message, or zero if it is not sure of that.
	seq uint64
	// reconnects is the connection's count of them at the claim. A store goes back in time only while its server is down.
	reconnects uint64
	// condemned has the names in the fence that may still be in the stream.
	condemned []name
}

// locked runs work under the fence's lock.
func (s *Store) locked(ctx context.Context, work func(context.Context) error) error {
	select {
	case s.fence.lock <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-s.fence.lock }()
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	return work(ctx)
}

// load reads what earlier writers have stored. Limits are kept with the stream, so one that is given creates it.
func (s *Store) load(ctx context.Context) error {
	return s.locked(ctx, func(ctx context.Context) error {
		err := s.open(ctx, s.Limits != streams.FileLimits{})
		if errors.Is(err, streams.ErrServerLimit) { // Each upload is then refused with the reason.
			return s.open(ctx, false)
		}
		return err
	})
}

// ensureStream creates the stream when the first file is about to be stored.
func (s *Store) ensureStream(ctx context.Context) error {
	if s.stream.Load() != nil {
		return nil
	}
	return s.locked(ctx, func(ctx context.Context) error {
		if s.stream.Load() != nil {
			return nil
		}
		return s.open(ctx, true)
	})
}

// open claims the stream, and makes the index agree with it.
func (s *Store) open(ctx context.Context, create bool) error {
	since := s.index.lastAdded()
	stream, err := s.Streams.FindFiles(ctx)
	if err == nil && stream == nil && create {
		stream, err = s.Streams.EnsureFiles(ctx, 0)
	}
	if err != nil {
		return err
	}
	if stream == nil {
		s.stream.Store(nil)
		s.index.merge(nil, nil, since)
		for _, n := range s.index.garbageInOrder() {
			s.index.removed(n)
		}
		return nil
	}
	condemned, err := s.claim(ctx, stream)
	if err != nil {
		return err
	}
	limits, err := stream.Limit(ctx, s.Limits)
	if err != nil && ctx.Err() == nil {
		s.Log.Warn().Err(err).Msg("cannot limit the file store")
	}
	names, err := stream.Names(ctx)
	if err != nil {
		s.fence.seq = 0
		return err
	}
	listed := nameSet(names)
	s.fence.condemned = slices.DeleteFunc(condemned, func(n name) bool { return !listed[n] })
	s.index.setLimits(limits)
	s.index.merge(listed, nameSet(s.fence.condemned), since)
	s.stream.Store(stream)
	return nil
}

// claim replaces the fence with a copy, which keeps earlier writers from condemning more. It returns the names in it.
func (s *Store) claim(ctx context.Context, stream *streams.FileStream) ([]name, error) {
	s.fence.seq = 0
	s.fence.reconnects = s.conn.Stats().Reconnects
	for {
		data, seq, err := stream.Fence(ctx)
		if err != nil {
			return nil, err
		}
		// In this order, a deposed writer cannot replace its successor's fence.
		if err := s.Writer.Confirm(ctx); err != nil {
			return nil, err
		}
		err = s.setFence(ctx, stream, data, seq)
		if errors.Is(err, streams.ErrFenced) {
			continue
		}
		var condemned []name
		for n := range strings.FieldsSeq(string(data)) {
			condemned = append(condemned, name(n))
		}
		return condemned, err
	}
}

func (s *Store) setFence(ctx context.Context, stream *streams.FileStream, data []byte, after uint64) (err error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	s.fence.seq, err = stream.SetFence(ctx, data, after)
	return err
}

func (s *Store) holdsFence() bool {
	return s.fence.seq != 0 && s.fence.reconnects == s.conn.Stats().Reconnects
}

// reconcile opens the stream again if the claim is in doubt, or the stream has not as many objects as the index.
// A write that timed out may have been stored, a deposed writer may have stored a chunk, or the stream may be deleted.
func (s *Store) reconcile(ctx context.Context) error {
	stream := s.stream.Load()
	if stream == nil {
		return nil
	}
	least, _ := s.index.copies()
	count, err := stream.Count(ctx)
	_, most := s.index.copies()
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	objects := count - 1 // One message is the fence.
	if s.holdsFence() && least <= objects && objects <= most {
		return nil
	}
	return s.open(ctx, false)
}

// removeGarbage removes the garbage from the stream, a batch at a time.
func (s *Store) removeGarbage(ctx context.Context) error {
	for batch := range slices.Chunk(s.index.garbageInOrder(), maxCondemned) {
		if err := s.locked(ctx, func(ctx context.Context) error { return s.removeBatch(ctx, batch) }); err != nil {
			return fmt.Errorf("remove unused files: %w", err)
		}
	}
	return nil
}

func (s *Store) removeBatch(ctx context.Context, batch []name) error {
	// A name leaves the fence only once its copy is gone.
	if err := s.removeCondemned(ctx); err != nil {
		return err
	}
	if !s.holdsFence() {
		return streams.ErrFenced
	}
	var data []byte
	for _, n := range batch {
		data = fmt.Appendln(data, n)
	}
	if err := s.setFence(ctx, s.stream.Load(), data, s.fence.seq); err != nil {
		return err
	}
	s.fence.condemned = batch
	return s.removeCondemned(ctx)
}

func (s *Store) removeCondemned(ctx context.Context) error {
	for len(s.fence.condemned) > 0 {
		if !s.holdsFence() {
			return streams.ErrFenced
		}
		n := s.fence.condemned[0]
		removing, cancel := context.WithTimeout(ctx, storeTimeout)
		err := s.stream.Load().Remove(removing, string(n))
		cancel()
		if err != nil {
			return err
		}
		s.index.removed(n)
		s.fence.condemned = s.fence.condemned[1:]
	}
	return nil
}

// copies returns the least and the most objects that the stream has, if the index is right.
func (x *index) copies() (least, most int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	least = len(x.objects) + len(x.garbage)
	return least, least + len(x.writing)
}

// garbageInOrder has the markers first, so that neither a successor nor a backup finds one without its chunks.
func (x *index) garbageInOrder() []name {
	var markers, chunks []name
	each(x, x.garbage, func(n name, _ bool) {
		if key(n).isMarker() {
			markers = append(markers, n)
		} else {
			chunks = append(chunks, n)
		}
	})
	return append(markers, chunks...)
}

func nameSet[T ~string](names []T) map[name]bool {
	set := make(map[name]bool, len(names))
	for _, n := range names {
		set[name(n)] = true
	}
	return set
}
