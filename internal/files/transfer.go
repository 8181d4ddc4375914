package files

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/protocol"
)

const (
	// window is the most chunks that a transfer has in flight.
	window = 12
	// A transfer has more in flight after a reply that takes less than quickReply, and fewer after one that takes twice that.
	quickReply = 500 * time.Millisecond
)

// pacer keeps few chunks in flight on a slow link, where a full window would make every request time out.
type pacer struct {
	mutex           sync.Mutex
	changed         sync.Cond
	inFlight, limit int
}

func newPacer() *pacer {
	p := &pacer{limit: 1}
	p.changed.L = &p.mutex
	return p
}

// do makes a request once there is room for it. The requests that it waits for end with their context.
func (p *pacer) do(request func()) {
	p.mutex.Lock()
	for p.inFlight >= p.limit {
		p.changed.Wait()
	}
	p.inFlight++
	p.mutex.Unlock()

	began := time.Now()
	request()
	took := time.Since(began)

	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.inFlight--
	if took < quickReply {
		p.limit = min(p.limit+1, window)
	} else if took > 2*quickReply {
		p.limit = max(p.limit/2, 1)
	}
	p.changed.Broadcast()
}

// paced returns a getter that keeps to a pacer of its own.
func (get Getter) paced() Getter {
	pace := newPacer()
	return func(ctx context.Context, chunk protocol.Digest) (compressed []byte, err error) {
		pace.do(func() { compressed, err = get(ctx, chunk) })
		return compressed, err
	}
}

// Progress is told how many bytes of a transfer are done, counted before compression. Calls never overlap.
type Progress func(done, total int64)

// meter adds up what several goroutines have done.
type meter struct {
	mutex       sync.Mutex
	done, total int64
	report      Progress
}

func (m *meter) add(bytes int) {
	if m.report == nil {
		return
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.done += int64(bytes)
	m.report(m.done, m.total)
}

// inParallel calls do for each number below n, on at most limit goroutines. It stops at the first error.
func inParallel(ctx context.Context, limit, n int, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range min(limit, n) {
		group.Go(func() error {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				if err := ctx.Err(); err != nil {
					return err
				}
				if err := do(ctx, i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
