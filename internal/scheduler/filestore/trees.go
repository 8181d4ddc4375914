package filestore

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/singleflight"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
)

// cachedChunks bounds each generation of the cache, at about 20 MiB.
const cachedChunks = 256 << 10

// errUnreadable marks a read that may succeed later.
var errUnreadable = errors.New("the files stream cannot be read")

// treeCache has the sorted lists of chunks of the trees that were used lately. A manifest never changes, so no list is ever stale.
type treeCache struct {
	loading singleflight.Group

	mu sync.Mutex
	// recent has the lists that were used since it was last full, and older those of the time before.
	recent, older map[protocol.Tree][]protocol.Digest
	recentChunks  int
}

func newTreeCache() *treeCache { return &treeCache{recent: map[protocol.Tree][]protocol.Digest{}} }

func (c *treeCache) get(tree protocol.Tree) []protocol.Digest {
	c.mu.Lock()
	chunks := c.recent[tree]
	older := c.older[tree]
	c.mu.Unlock()
	if chunks == nil && older != nil {
		c.put(tree, older)
		return older
	}
	return chunks
}

func (c *treeCache) put(tree protocol.Tree, chunks []protocol.Digest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.recent[tree] != nil {
		return
	}
	if c.recentChunks >= cachedChunks {
		c.older = c.recent
		c.recent = map[protocol.Tree][]protocol.Digest{}
		c.recentChunks = 0
	}
	c.recent[tree] = chunks
	c.recentChunks += len(chunks)
}

// chunksOf returns the sorted chunks of a tree, which is read once however many ask at a time.
func (s *Store) chunksOf(ctx context.Context, tree protocol.Tree) ([]protocol.Digest, error) {
	if chunks := s.trees.get(tree); chunks != nil {
		return chunks, nil
	}
	chunks, err, _ := s.trees.loading.Do(string(chunkKey(tree.Owner, tree.Manifest)), func() (any, error) {
		return s.readTree(ctx, sender{owner: tree.Owner}, tree.Manifest)
	})
	return chunks.([]protocol.Digest), err
}

// readTree lists a tree's chunks, and reads only those that are visible to a sender.
func (s *Store) readTree(ctx context.Context, by sender, manifest protocol.Digest) ([]protocol.Digest, error) {
	chunks, err := files.ListChunks(ctx, manifest, func(ctx context.Context, chunk protocol.Digest) ([]byte, error) {
		return s.readChunk(ctx, by, chunk)
	})
	if err == nil {
		s.trees.put(protocol.Tree{Owner: by.owner, Manifest: manifest}, chunks)
	}
	return chunks, err
}

func (s *Store) readChunk(ctx context.Context, by sender, chunk protocol.Digest) ([]byte, error) {
	stream := s.stream.Load()
	n := s.index.locate(by, chunk)
	if stream == nil || n == "" {
		return nil, errNoChunk
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	data, err := stream.Get(ctx, string(n))
	if err == nil {
		return data, nil
	}
	if errors.Is(err, jetstream.ErrMsgNotFound) || errors.Is(err, jetstream.ErrStreamNotFound) {
		// The sweep compares the index with the stream, after which a lost chunk can be put again.
		s.sweeps.request()
	}
	return nil, fmt.Errorf("%w: %w", errUnreadable, err)
}
