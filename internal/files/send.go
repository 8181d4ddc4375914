package files

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/billet-sched/billet/internal/protocol"
)

// samples is how many chunks are compressed to estimate the size of a tree that may not fit.
const samples = 64

// Store is the pool's store, as one sender sees it. Its methods are called from several goroutines
// at once, do their own retrying, and return the store's refusals as a *protocol.Failure.
type Store interface {
	Missing(ctx context.Context, chunks []protocol.Digest) (protocol.MissingReply, error)
	// Put must not keep compressed after it returns.
	Put(ctx context.Context, chunk protocol.Digest, compressed []byte) error
	Commit(ctx context.Context, manifest protocol.Digest) error
}

// Send stores the chunks that the store lacks, and commits the tree. If a file has changed since the scan,
// it scans again, so read Manifest only afterwards. progress may be nil.
func (s *Source) Send(ctx context.Context, store Store, progress Progress) error {
	for attempt := 1; ; attempt++ {
		err := s.sendOnce(ctx, store, progress)
		failure, refused := errors.AsType[*protocol.Failure](err)
		switch {
		case attempt == maxScans:
			return err
		case errors.Is(err, errChanged):
			if err := s.scan(ctx); err != nil {
				return err
			}
		case !refused || failure.Code != protocol.NotFound:
			return err
		}
	}
}

// outgoing is a chunk of a source: one of the files' contents, or a page of the manifest.
type outgoing struct {
	Chunk
	page []byte
}

func (s *Source) sendOnce(ctx context.Context, store Store, progress Progress) error {
	root, err := s.open()
	if err != nil {
		return err
	}
	defer root.Close()
	missing, room, err := findMissing(ctx, store, s.distinctChunks())
	if err != nil {
		return err
	}
	sent := meter{report: progress}
	for _, chunk := range missing {
		sent.total += int64(chunk.Size)
	}
	if sent.total > room {
		if err := s.checkRoom(root, missing, sent.total, room); err != nil {
			return err
		}
	}
	sent.add(0)
	pace := newPacer()
	err = inParallel(ctx, window, len(missing), func(ctx context.Context, i int) error {
		if err := s.put(ctx, store, pace, root, missing[i]); err != nil {
			return err
		}
		sent.add(missing[i].Size)
		return nil
	})
	if err != nil {
		return err
	}
	return store.Commit(ctx, s.Manifest)
}

func (s *Source) distinctChunks() []outgoing {
	var all []outgoing
	for _, chunk := range s.Chunks {
		all = append(all, outgoing{Chunk: chunk})
	}
	for _, page := range s.pages {
		all = append(all, outgoing{Chunk{Digest: Sum(page), Size: len(page)}, page})
	}
	seen := make(map[protocol.Digest]bool, len(all))
	return slices.DeleteFunc(all, func(chunk outgoing) bool {
		repeated := seen[chunk.Digest]
		seen[chunk.Digest] = true
		return repeated
	})
}

func findMissing(ctx context.Context, store Store, chunks []outgoing) (missing []outgoing, room int64, err error) {
	for batch := range slices.Chunk(chunks, protocol.MaxPage) {
		digests := make([]protocol.Digest, len(batch))
		for i, chunk := range batch {
			digests[i] = chunk.Digest
		}
		reply, err := store.Missing(ctx, digests)
		if err != nil {
			return nil, 0, err
		}
		for _, i := range reply.Missing {
			if i < 0 || i >= len(batch) {
				return nil, 0, errors.New("the store asked for a chunk that it was not offered")
			}
			missing = append(missing, batch[i])
		}
		room = reply.Room
	}
	return missing, room, nil
}

// checkRoom refuses chunks that clearly will not fit once compressed. In a close case, the store decides.
func (s *Source) checkRoom(root *os.Root, missing []outgoing, total, room int64) error {
	buffer := make([]byte, MaxChunk)
	var before, after int
	for i := 0; i < len(missing); i += 1 + len(missing)/samples {
		content, err := s.contentOf(root, missing[i], buffer)
		if err != nil {
			return err
		}
		before += len(content)
		after += len(Compress(content))
	}
	needed := float64(total) * float64(after) / float64(before)
	if needed <= 1.25*float64(room) {
		return nil
	}
	return &protocol.Failure{Code: protocol.NoRoom, Message: fmt.Sprintf(
		"the files need about %.1f MiB in the pool's store, which has room for %.1f MiB more of yours: send less, or ask for a larger store",
		needed/(1<<20), float64(max(room, 0))/(1<<20))}
}

func (s *Source) contentOf(root *os.Root, chunk outgoing, buffer []byte) ([]byte, error) {
	if chunk.page != nil {
		return chunk.page, nil
	}
	return s.read(root, chunk.Chunk, buffer)
}

func (s *Source) put(ctx context.Context, store Store, pace *pacer, root *os.Root, chunk outgoing) error {
	plain := buffers.Get().(*[MaxCompressed]byte)
	defer buffers.Put(plain)
	compressed := buffers.Get().(*[MaxCompressed]byte)
	defer buffers.Put(compressed)
	content, err := s.contentOf(root, chunk, plain[:])
	if err != nil {
		return err
	}
	data := encoder().EncodeAll(content, compressed[:0])
	pace.do(func() { err = store.Put(ctx, chunk.Digest, data) })
	// The store checks every chunk against its digest, so only one that it refuses is hashed again here.
	if err != nil && Sum(content) != chunk.Digest {
		return s.changedError(root, chunk.Chunk)
	}
	return err
}
