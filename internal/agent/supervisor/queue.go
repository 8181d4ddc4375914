package supervisor

import (
	"io"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol/codec"
)

// queue is unbounded, so that neither end of the socket can stall the other.
// It holds a few items for each live attempt.
type queue[T any] struct {
	ready chan struct{}
	mu    sync.Mutex
	items []T
	// flush, unless nil, will signal ready for the items from putLater.
	flush *time.Timer
}

func newQueue[T any]() *queue[T] { return &queue[T]{ready: make(chan struct{}, 1)} }

func (q *queue[T]) put(item T) {
	q.mu.Lock()
	q.items = append(q.items, item)
	q.mu.Unlock()
	wakeup.Poke(q.ready)
}

// putLater adds an item that goes with the next one put, or alone within wait.
func (q *queue[T]) putLater(item T, wait time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.items = append(q.items, item)
	if q.flush == nil {
		q.flush = time.AfterFunc(wait, func() { wakeup.Poke(q.ready) })
	}
}

func (q *queue[T]) take() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.flush != nil {
		q.flush.Stop()
		q.flush = nil
	}
	items := q.items
	q.items = nil
	return items
}

// forward writes the queue's items to w until a write fails or stop closes.
// What was put before stop closed is still written.
func (q *queue[T]) forward(w io.Writer, stop <-chan struct{}) {
	for stopped := false; !stopped; {
		select {
		case <-q.ready:
		case <-stop:
			stopped = true
		}
		if items := q.take(); len(items) > 0 && codec.WriteFrame(w, items) != nil {
			return
		}
	}
}
