package files

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// window is how many chunks a transfer has in flight.
const window = 12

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
