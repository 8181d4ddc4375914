// Package files owns the format of a tree of files, and moves trees between directories and the pool's store.
//
// The contents of a tree's files, joined in order of path, are cut into chunks. A manifest lists the
// entries and the chunks, and is itself stored as chunks. Every chunk is known by the SHA-256 of its content.
//
// A sender scans a directory into a [Source] and sends that. A receiver loads the [Tree] and extracts it.
// Nothing that comes from the store is trusted.
package files

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/billet-sched/billet/internal/protocol"
)

const (
	// MaxChunk is the most bytes in a chunk. Even in base64, it fits a message of 1 MiB.
	MaxChunk = 704 << 10
	// MaxCompressed is the most bytes in a compressed chunk.
	MaxCompressed = MaxChunk + 1<<10
)

// ErrCorrupt marks a chunk that does not match its digest, and a manifest that breaks the format.
var ErrCorrupt = errors.New("the stored files are corrupt")

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}

// Sum returns the digest of a chunk's content.
func Sum(content []byte) protocol.Digest {
	sum := sha256.Sum256(content)
	return protocol.Digest(hex.EncodeToString(sum[:]))
}

// parallelism is how many chunks are hashed or compressed at once. The bound keeps memory small on a large machine.
func parallelism() int { return min(runtime.GOMAXPROCS(0), 8) }

// The options are constant, so neither constructor can fail.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithWindowSize(1<<20), zstd.WithEncoderConcurrency(parallelism()))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(MaxChunk), zstd.WithDecoderConcurrency(parallelism()))
		return d
	})
)

// buffers holds room for a chunk.
var buffers = sync.Pool{New: func() any { return new([MaxCompressed]byte) }}

// Compress returns a chunk as it is sent and stored.
func Compress(content []byte) []byte { return encoder().EncodeAll(content, nil) }

// Expand returns the content of a compressed chunk, which it checks against the digest.
func Expand(digest protocol.Digest, compressed []byte) ([]byte, error) {
	return expandInto(nil, digest, compressed)
}

// Verify is Expand for a caller that does not need the content.
func Verify(digest protocol.Digest, compressed []byte) error {
	buffer := buffers.Get().(*[MaxCompressed]byte)
	defer buffers.Put(buffer)
	_, err := expandInto(buffer[:0], digest, compressed)
	return err
}

func expandInto(buffer []byte, digest protocol.Digest, compressed []byte) ([]byte, error) {
	if len(compressed) > MaxCompressed {
		return nil, corrupt("chunk %.12s is too large", digest)
	}
	content, err := decoder().DecodeAll(compressed, buffer)
	if err != nil {
		return nil, corrupt("chunk %.12s: %v", digest, err)
	}
	if len(content) > MaxChunk || Sum(content) != digest {
		return nil, corrupt("chunk %.12s does not match its digest", digest)
	}
	return content, nil
}

// Getter returns one compressed chunk of a tree. It is called from several goroutines at once,
// and does its own retrying. It need not verify the chunk.
type Getter func(ctx context.Context, chunk protocol.Digest) ([]byte, error)

// content gets a chunk and expands it into buffer, which may be nil.
func (get Getter) content(ctx context.Context, buffer []byte, chunk protocol.Digest) ([]byte, error) {
	compressed, err := get(ctx, chunk)
	if err != nil {
		return nil, err
	}
	return expandInto(buffer, chunk, compressed)
}
