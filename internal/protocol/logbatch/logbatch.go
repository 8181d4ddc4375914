// Package logbatch owns the form in which pages of output are sent to a pool and stored there:
// a MessagePack list of protocol.LogPage, compressed with zstd. Stored batches outlast a release.
package logbatch

import (
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
)

const (
	// MaxSize bounds the sum of Size over a batch's pages.
	MaxSize = 448 << 10
	// pageOverhead is more than a page encodes to, beside its texts, data and runs. A run takes up to runSize.
	pageOverhead = 192
	runSize      = 5
)

// The options are valid, so neither constructor fails.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(protocol.MaxControlBytes))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(protocol.MaxControlBytes))
		return d
	})
)

// Size is more than a page adds to a batch, even if it does not compress.
func Size(p protocol.LogPage) int {
	out := p.Output
	return pageOverhead + len(p.Key) + len(p.Task) + len(out.Cut) + len(out.Stdout.Data) + len(out.Stderr.Data) + runSize*len(out.Runs)
}

// Pack returns a batch.
func Pack(pages []protocol.LogPage) []byte { return encoder().EncodeAll(codec.MustMarshal(pages), nil) }

// Unpack returns the pages of a batch, which may come from anyone.
func Unpack(batch []byte) (pages []protocol.LogPage, err error) {
	plain, err := decoder().DecodeAll(batch, nil)
	if err == nil {
		err = codec.Unmarshal(plain, &pages)
	}
	if err != nil {
		return nil, fmt.Errorf("read a batch of output: %w", err)
	}
	return pages, nil
}
