package inputs

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/agent/cache"
	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
)

// chunksDir has a directory for each owner, with the chunks as the store sends them.
// A chunk's name in the cache is its path.
const chunksDir = "chunks"

// blockSize is about what a file takes beyond its content.
const blockSize = 4 << 10

func sizeOfFile(bytes int64) diskspace.Amount {
	return diskspace.Amount{Bytes: bytes + blockSize, Inodes: 1}
}

// chunkPath keeps owners apart, so that knowing a digest gives nobody another's content.
func (t *transfer) chunkPath(chunk protocol.Digest) string {
	return filepath.Join(t.Dir.Cache(), chunksDir, string(files.Sum([]byte(t.Owner))[:32]), string(chunk))
}

// getter reads a part's chunks from the cache, and fetches those that are not there.
func (t *transfer) getter(p *part) files.Getter {
	return func(ctx context.Context, chunk protocol.Digest) ([]byte, error) {
		if !chunk.Valid() {
			return nil, files.ErrCorrupt
		}
		path := t.chunkPath(chunk)
		for {
			if t.bypass && !t.cache.Has(path) {
				return t.fetchChunk(ctx, p, chunk)
			}
			var fetched []byte
			_, err := t.chunks.Get(ctx, path, func() (_ cache.Item, err error) {
				fetched, err = t.fetchChunk(ctx, p, chunk)
				if err != nil {
					return cache.Item{}, err
				}
				return cache.Item{Path: path, Size: sizeOfFile(int64(len(fetched)))}, t.writeChunk(path, fetched)
			})
			if err != nil || fetched != nil {
				return fetched, err
			}
			if data, ok := t.readChunk(path, chunk); ok {
				return data, nil
			}
			_ = os.Remove(path)
			t.chunks.Discard(path)
		}
	}
}

func (t *transfer) fetchChunk(ctx context.Context, p *part, chunk protocol.Digest) ([]byte, error) {
	data, err := t.Store.Get(ctx, protocol.FileScope{Key: t.Key, Source: p.task}, p.manifest, chunk)
	if err == nil && (t.verify || len(data) == 0) {
		err = files.Verify(chunk, data)
	}
	return data, err
}

func (t *transfer) readChunk(path string, chunk protocol.Digest) (_ []byte, ok bool) {
	data, err := os.ReadFile(path)
	if err != nil || t.verify && files.Verify(chunk, data) != nil {
		return nil, false
	}
	// This dates its last use for the next agent.
	_ = os.Chtimes(path, time.Time{}, time.Now())
	return data, true
}

func (t *transfer) writeChunk(path string, data []byte) error {
	write := os.WriteFile
	if t.largeLayer {
		write = writeFileUncached
	}
	partial := path + ".partial"
	err := write(partial, data, 0o600)
	if errors.Is(err, fs.ErrNotExist) && os.MkdirAll(filepath.Dir(path), 0o700) == nil {
		err = write(partial, data, 0o600)
	}
	if err == nil {
		err = os.Rename(partial, path)
	}
	if err != nil {
		_ = os.Remove(partial)
	}
	return err
}

// listOldChunks enters the chunks that earlier agents left in the cache, in their order of use.
func (f *Fetcher) listOldChunks(ctx context.Context) {
	type chunk struct {
		cache.Item
		used time.Time
	}
	var found []chunk
	_ = filepath.WalkDir(filepath.Join(f.Dir.Cache(), chunksDir), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return ctx.Err()
		}
		if info, err := entry.Info(); err == nil && protocol.Digest(entry.Name()).Valid() {
			found = append(found, chunk{cache.Item{Path: path, Size: sizeOfFile(info.Size())}, info.ModTime()})
		} else {
			f.remove(path)
		}
		return nil
	})
	slices.SortFunc(found, func(a, b chunk) int { return a.used.Compare(b.used) })
	hold := f.cache.Hold()
	defer hold.Release()
	for _, c := range found {
		_, _ = hold.Get(ctx, c.Path, func() (cache.Item, error) { return c.Item, nil })
	}
}
