package supervisor

import (
	"io"
	"slices"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol/codec"
)

// mailbox is a queue whose senders never wait, so that neither end of the
// socket can stall the other. It holds a few items for each live attempt.
type mailbox[T any] struct {
	ready chan struct{}
	mu    sync.Mutex
	items []T
	// hold, unless nil, will announce items that were put quietly.
	hold *time.Timer
}

func newMailbox[T any]() *mailbox[T] { return &mailbox[T]{ready: make(chan struct{}, 1)} }

func (m *mailbox[T]) put(item T) {
	m.mu.Lock()
	m.items = append(m.items, item)
	m.mu.Unlock()
	wakeup.Poke(m.ready)
}

// putLater adds an item that goes with the next one put, or alone within wait.
func (m *mailbox[T]) putLater(item T, wait time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.items = append(m.items, item); m.hold == nil {
		m.hold = time.AfterFunc(wait, func() { wakeup.Poke(m.ready) })
	}
}

func (m *mailbox[T]) take() []T {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.hold != nil {
		m.hold.Stop()
		m.hold = nil
	}
	items := m.items
	m.items = nil
	return items
}

func (m *mailbox[T]) has(match func(T) bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc(m.items, match)
}

// forward writes the mailbox's items to w until a write fails or stop closes.
// What was put before stop closed is still written.
func (m *mailbox[T]) forward(w io.Writer, stop <-chan struct{}) {
	for stopped := false; !stopped; {
		select {
		case <-m.ready:
		case <-stop:
			stopped = true
		}
		if items := m.take(); len(items) > 0 && codec.WriteFrame(w, items) != nil {
			return
		}
	}
}
