package filestore

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/platform/wakeup"
)

// recentSweep is how long after a sweep the store refuses a sender for lack of room without another.
const recentSweep = 5 * time.Second

// sweeps lets a sender that lacks room have a sweep before it is refused. Senders that wait together share one.
type sweeps struct {
	wanted chan struct{}
	ended  wakeup.Broadcast

	mu sync.Mutex
	// began and finished are the times of the last sweep that has ended.
	began, finished time.Time
	short           map[sender]shortage
}

// shortage is one sender's lack of room.
type shortage struct {
	// since is when it asked for a sweep.
	since   time.Time
	refused bool
}

// request asks for a sweep.
func (w *sweeps) request() { wakeup.Poke(w.wanted) }

// await asks for a sweep for a sender, and reports whether any has ended before ctx.
func (w *sweeps) await(ctx context.Context, by sender) bool {
	w.mu.Lock()
	if short, ok := w.short[by]; !ok || w.began.After(short.since) {
		w.short[by] = shortage{since: time.Now()}
	}
	ended := w.ended.Next()
	w.mu.Unlock()
	w.request()
	select {
	case <-ended:
		return true
	case <-ctx.Done():
		return false
	}
}

// end notes that a sweep has ended.
func (w *sweeps) end(began time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.began = began
	w.finished = time.Now()
	maps.DeleteFunc(w.short, func(_ sender, short shortage) bool { return began.Sub(short.since) > sweepInterval })
	w.ended.Fire()
}

// doneFor reports whether a sender has just had its sweep.
func (w *sweeps) doneFor(by sender) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	short, ok := w.short[by]
	return ok && w.began.After(short.since) && time.Since(w.finished) < recentSweep
}

func (w *sweeps) noteRefusal(by sender) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.short[by] = shortage{since: w.short[by].since, refused: true}
}

// beginsAgain reports whether a sender's last upload was refused. Its next one then gets a sweep of its own.
func (w *sweeps) beginsAgain(by sender) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	refused := w.short[by].refused
	if refused {
		delete(w.short, by)
	}
	return refused
}
