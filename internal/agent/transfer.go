package agent

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/platform/wakeup"
)

// A transfer's progress is first reported after firstProgress, and then at most every progressEvery.
const (
	firstProgress = time.Second
	progressEvery = 3 * time.Second
)

// transfers runs work on files beside the agent's loop, and hands the results back to it.
// Its methods are for the loop's goroutine, except for post.
type transfers struct {
	ctx        context.Context
	cancel     context.CancelFunc
	goroutines sync.WaitGroup
	// active has the transfers whose results the loop has not taken, by the key of an attempt, a replica or a run.
	active map[string]*transfer
	// wake receives when the loop has something to do.
	wake chan struct{}

	mu     sync.Mutex
	posted []func()
}

// transfer is one piece of such work.
type transfer struct {
	// doing begins the description of its progress.
	doing string
	// work runs beside the loop. The other functions run in it.
	work     func(context.Context, files.Progress) error
	progress func(description string)
	finish   func(error)
	// stop, if set, takes a request to stop what the transfer is for. By default that cancels it.
	stop func()

	cancel      context.CancelFunc
	cancelled   bool
	done, total atomic.Int64
	// describer, while it points to a function, takes the place of doing, done and total.
	describer atomic.Pointer[func() string]
}

func newTransfers() *transfers {
	ctx, cancel := context.WithCancel(context.Background())
	return &transfers{ctx: ctx, cancel: cancel, active: map[string]*transfer{}, wake: make(chan struct{}, 1)}
}

// start begins a transfer, in place of any other that has the key.
func (ts *transfers) start(key string, t *transfer) {
	ts.stop(key)
	ts.active[key] = t
	ctx, cancel := context.WithCancel(ts.ctx)
	t.cancel = cancel
	ts.goroutines.Go(func() {
		for pause := firstProgress; wakeup.Sleep(ctx, pause); pause = progressEvery {
			ts.post(func() {
				if ts.active[key] == t && !t.cancelled {
					t.progress(t.describe())
				}
			})
		}
	})
	ts.goroutines.Go(func() {
		err := t.work(ctx, func(done, total int64) {
			t.done.Store(done)
			t.total.Store(total)
		})
		cancel()
		ts.post(func() {
			if ts.active[key] == t {
				delete(ts.active, key)
			}
			t.finish(err)
		})
	})
}

// stop reports whether there is a transfer with the key.
func (ts *transfers) stop(key string) bool {
	t := ts.active[key]
	switch {
	case t == nil:
	case t.stop != nil:
		t.stop()
	default:
		t.abort()
	}
	return t != nil
}

// abort cancels the work. finish is still called.
func (t *transfer) abort() {
	t.cancelled = true
	t.cancel()
}

// describeAs is for work that has a description of its own. Nil ends that.
func (t *transfer) describeAs(describer func() string) { t.describer.Store(&describer) }

func (t *transfer) describe() string {
	if describer := t.describer.Load(); describer != nil && *describer != nil {
		return (*describer)()
	}
	total := t.total.Load()
	if total == 0 {
		return t.doing
	}
	return fmt.Sprintf("%s: %s of %s", t.doing, sizeText(t.done.Load()), sizeText(total))
}

func sizeText(bytes int64) string {
	switch {
	case bytes >= 1<<30:
		return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
	case bytes >= 1<<20:
		return fmt.Sprintf("%d MiB", bytes>>20)
	}
	return fmt.Sprintf("%d KiB", (bytes+1<<10-1)>>10)
}

// post has the loop call a function.
func (ts *transfers) post(do func()) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.posted = append(ts.posted, do)
	wakeup.Poke(ts.wake)
}

// collect calls what has been posted.
func (ts *transfers) collect() {
	ts.mu.Lock()
	posted := ts.posted
	ts.posted = nil
	ts.mu.Unlock()
	for _, do := range posted {
		do()
	}
}

// close abandons the transfers, and waits for their goroutines. The next agent takes them up.
func (ts *transfers) close() {
	ts.cancel()
	ts.goroutines.Wait()
}
