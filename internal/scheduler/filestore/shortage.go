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
	// spare is the older half of what that sweep has left spare, and remove is what the next is to remove.
	spare, remove cutoffs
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
		w.short[by] = shortage{since: time.Now(), refused: short.refused}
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

// removeSpare has the next sweep remove an owner's spare objects up to a cutoff.
func (w *sweeps) removeSpare(owner string, cutoff time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.remove[owner] = cutoff
}

// begin returns what a sweep is to do with spare objects.
func (w *sweeps) begin() *spares {
	w.mu.Lock()
	defer w.mu.Unlock()
	remove := w.remove
	w.remove = cutoffs{}
	return &spares{remove: remove, kept: map[string][]time.Time{}}
}

// end notes that a sweep has ended.
func (w *sweeps) end(began time.Time, spare cutoffs) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.spare = spare
	w.began = began
	w.finished = time.Now()
	maps.DeleteFunc(w.short, func(_ sender, short shortage) bool { return began.Sub(short.since) > sweepInterval })
	w.ended.Fire()
}

// doneFor reports whether a sender has just had its sweep, and if so what that has left spare.
func (w *sweeps) doneFor(by sender) (done bool, spare cutoffs) {
	w.mu.Lock()
	defer w.mu.Unlock()
	short, ok := w.short[by]
	if !ok || !w.began.After(short.since) || time.Since(w.finished) >= recentSweep {
		return false, nil
	}
	return true, w.spare
}

// noteCommit gives a sender's next upload a sweep of its own, since a task may have ended by then.
func (w *sweeps) noteCommit(by sender) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.short[by].refused {
		delete(w.short, by)
	}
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
