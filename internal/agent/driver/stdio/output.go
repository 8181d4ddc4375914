package stdio

import (
	"context"
	"io"
	"slices"
	"sync"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
)

const (
	// A write waits while the caller has yet to take maxUnsent bytes, or maxPieces changes of stream.
	maxUnsent = 1 << 20
	maxPieces = 1024
	// pieceOverhead is more than a piece encodes to, beside its data.
	pieceOverhead = 32
)

// Output keeps what a command prints in memory, until its caller has it. The zero value is
// ready to use, and it is safe for concurrent use.
type Output struct {
	changed wakeup.Broadcast

	mu     sync.Mutex
	pieces []protocol.OutputPiece
	// The pieces hold the bytes from start to end of both streams together.
	start, end       int64
	ended, discarded bool
}

// Stream returns the writer for stdout or stderr.
func (o *Output) Stream(stderr bool) io.WriteCloser { return stream{o, stderr} }

type stream struct {
	*Output
	stderr bool
}

func (s stream) Close() error { return nil }

func (s stream) Write(data []byte) (int, error) {
	for {
		changed := s.changed.Next()
		if s.add(s.stderr, data) {
			return len(data), nil
		}
		<-changed
	}
}

// add reports false if there is no room.
func (o *Output) add(stderr bool, data []byte) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	last := len(o.pieces) - 1
	switch {
	case o.discarded:
		return true
	case o.end-o.start >= maxUnsent || len(o.pieces) >= maxPieces:
		return false
	case last >= 0 && o.pieces[last].Stderr == stderr:
		o.pieces[last].Data = append(o.pieces[last].Data, data...)
	default:
		o.pieces = append(o.pieces, protocol.OutputPiece{Stderr: stderr, Data: slices.Clone(data)})
	}
	o.end += int64(len(data))
	o.changed.Fire()
	return true
}

// End says that nothing more will be written.
func (o *Output) End() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.ended = true
	o.changed.Fire()
}

// Discard drops all output, now and later.
func (o *Output) Discard() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.discarded = true
	o.pieces = nil
	o.changed.Fire()
}

// Read drops what lies before an offset, and returns as much of the rest as encodes to limit bytes.
// It waits for output or the end until ctx ends. last means that nothing follows the pieces.
func (o *Output) Read(ctx context.Context, offset int64, limit int) (pieces []protocol.OutputPiece, last bool) {
	o.dropBefore(offset)
	for {
		changed := o.changed.Next()
		pieces, last = o.peek(offset, limit)
		if len(pieces) > 0 || last {
			return pieces, last
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, false
		}
	}
}

func (o *Output) dropBefore(offset int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.pieces) > 0 && o.start < offset {
		first := &o.pieces[0]
		n := min(offset-o.start, int64(len(first.Data)))
		first.Data = first.Data[n:]
		o.start += n
		if len(first.Data) == 0 {
			o.pieces = slices.Delete(o.pieces, 0, 1)
		}
	}
	o.changed.Fire()
}

func (o *Output) peek(offset int64, limit int) (pieces []protocol.OutputPiece, last bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.discarded {
		return nil, o.ended
	}
	if offset != o.start {
		// A later request has overtaken this one.
		return nil, false
	}
	for _, piece := range o.pieces {
		limit -= pieceOverhead
		if limit <= 0 {
			break
		}
		piece.Data = piece.Data[:min(limit, len(piece.Data))]
		pieces = append(pieces, piece)
		limit -= len(piece.Data)
		offset += int64(len(piece.Data))
	}
	return pieces, o.ended && offset == o.end
}
