package files

import (
	"context"
	"io"
	"sync"
)

// chunker cuts what it reads into chunks, and keeps only their digests.
type chunker struct {
	// buffer begins with the pending bytes, which are in no chunk yet.
	buffer  *[MaxCompressed]byte
	pending int
	chunks  []*Chunk
	// helpers has a place for each goroutine that hashes a chunk while the next is read. Chunkers share it.
	helpers chan struct{}
	hashing sync.WaitGroup
}

func newChunker(helpers chan struct{}) *chunker {
	return &chunker{buffer: buffers.Get().(*[MaxCompressed]byte), helpers: helpers}
}

func (c *chunker) add(ctx context.Context, file io.Reader, size int64) error {
	if size > MaxBytes {
		return ErrTooLarge
	}
	for size > 0 {
		if err := ctx.Err(); err != nil {
			return err
		}
		if c.pending == MaxChunk {
			c.cut(cutPoint(c.buffer[:MaxChunk]))
		}
		more := int(min(size, int64(MaxChunk-c.pending)))
		if _, err := io.ReadFull(file, c.buffer[c.pending:c.pending+more]); err != nil {
			return err
		}
		c.pending += more
		size -= int64(more)
	}
	return nil
}

// cut makes a chunk of the first pending bytes. A helper hashes it, so that one large file uses several cores.
func (c *chunker) cut(length int) {
	chunk := &Chunk{Size: length}
	c.chunks = append(c.chunks, chunk)
	full := c.buffer
	c.buffer = buffers.Get().(*[MaxCompressed]byte)
	c.pending = copy(c.buffer[:], full[length:c.pending])
	c.helpers <- struct{}{}
	c.hashing.Go(func() {
		chunk.Digest = Sum(full[:length])
		buffers.Put(full)
		<-c.helpers
	})
}

// finish returns the chunks, of which the last has whatever is pending.
func (c *chunker) finish() []Chunk {
	if c.pending > 0 {
		c.chunks = append(c.chunks, &Chunk{Digest: Sum(c.buffer[:c.pending]), Size: c.pending})
	}
	buffers.Put(c.buffer)
	c.hashing.Wait()
	chunks := make([]Chunk, len(c.chunks))
	for i, chunk := range c.chunks {
		chunks[i] = *chunk
	}
	return chunks
}
