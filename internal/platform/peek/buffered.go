package peek

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/platform/wakeup"
)

// readAhead is how far a buffered source reads beyond what has been consumed, give or take one read.
const readAhead = 1 << 20

// buffered is any other reader. Its goroutine ends with the first read that returns after close.
type buffered struct {
	changed wakeup.Broadcast

	mu     sync.Mutex
	data   []byte
	err    error
	closed bool
	// news means that something has been read since the last peek, and clipped that the peek left some out.
	news, clipped bool
}

func newBuffered(r io.Reader) *buffered {
	b := &buffered{}
	go b.fill(r)
	return b
}

func (b *buffered) fill(r io.Reader) {
	buf := make([]byte, 64<<10)
	for b.awaitRoom() {
		n, err := r.Read(buf)
		b.mu.Lock()
		b.data = append(b.data, buf[:n]...)
		b.err = err
		b.news = true
		b.mu.Unlock()
		b.changed.Fire()
	}
}

// awaitRoom reports false if nothing more is to be read.
func (b *buffered) awaitRoom() bool {
	for {
		changed := b.changed.Next()
		b.mu.Lock()
		over, full := b.closed || b.err != nil, len(b.data) >= readAhead
		b.mu.Unlock()
		if over || !full {
			return !over
		}
		<-changed
	}
}

func (b *buffered) peek(buf []byte) (n int, last bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	n = copy(buf, b.data)
	b.news = false
	b.clipped = n < len(b.data) || n == len(buf)
	switch {
	case n < len(b.data):
		return n, false, nil
	case errors.Is(b.err, io.EOF):
		return n, true, nil
	}
	return n, false, b.err
}

func (b *buffered) consume(data []byte) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data = b.data[len(data):]
	b.changed.Fire()
	return nil
}

func (b *buffered) await(ctx context.Context, within time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	for {
		changed := b.changed.Next()
		b.mu.Lock()
		news := b.news
		b.mu.Unlock()
		if news {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

func (b *buffered) stuck(int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.clipped
}

func (b *buffered) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.changed.Fire()
}
