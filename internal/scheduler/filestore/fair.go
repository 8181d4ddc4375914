package filestore

import (
	"context"
	"sync"
)

// fairQueue lets a number of transfers run at once. Owners with waiting transfers take turns, however many each has.
type fairQueue struct {
	mu   sync.Mutex
	free int
	// waiting has each owner's waiters in order of arrival, and owners has its keys in the order of their turns.
	waiting map[string][]*waiter
	owners  []string
}

type waiter struct {
	ready chan struct{}
	left  bool
}

// enter waits for a turn, and reports false if ctx ended first. Otherwise the caller must call leave.
func (q *fairQueue) enter(ctx context.Context, owner string) bool {
	q.mu.Lock()
	if q.free > 0 {
		q.free--
		q.mu.Unlock()
		return true
	}
	if q.waiting == nil {
		q.waiting = map[string][]*waiter{}
	}
	if len(q.waiting[owner]) == 0 {
		q.owners = append(q.owners, owner)
	}
	w := &waiter{ready: make(chan struct{})}
	q.waiting[owner] = append(q.waiting[owner], w)
	q.mu.Unlock()

	select {
	case <-w.ready:
		return true
	case <-ctx.Done():
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	select {
	case <-w.ready:
		return true
	default:
		w.left = true
		return false
	}
}

// leave passes a turn on.
func (q *fairQueue) leave() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.owners) > 0 {
		owner := q.owners[0]
		q.owners = q.owners[1:]
		w := q.waiting[owner][0]
		q.waiting[owner] = q.waiting[owner][1:]
		if len(q.waiting[owner]) > 0 {
			q.owners = append(q.owners, owner)
		} else {
			delete(q.waiting, owner)
		}
		if !w.left {
			close(w.ready)
			return
		}
	}
	q.free++
}
