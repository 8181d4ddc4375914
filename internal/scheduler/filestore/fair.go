package filestore

import (
	"context"
	"slices"
	"sync"
)

// maxTransfers is how many requests read or write the stream at once, and maxTransfersByOwner how many of one owner's.
const maxTransfers, maxTransfersByOwner = 16, 12

// fairQueue bounds the transfers that run at once. Owners with waiting transfers take turns, however many each has.
type fairQueue struct {
	mu        sync.Mutex
	running   int
	runningBy map[string]int
	// waiting has each owner's waiters in order of arrival. Closing one's channel admits it.
	waiting map[string][]chan struct{}
	// owners has the keys of waiting, in the order of their turns.
	owners []string
}

func newFairQueue() *fairQueue {
	return &fairQueue{runningBy: map[string]int{}, waiting: map[string][]chan struct{}{}}
}

// enter waits for a turn, and reports false if ctx ended first. Otherwise the caller must call leave.
func (q *fairQueue) enter(ctx context.Context, owner string) bool {
	admitted := make(chan struct{})
	q.mu.Lock()
	if len(q.waiting[owner]) == 0 {
		q.owners = append(q.owners, owner)
	}
	q.waiting[owner] = append(q.waiting[owner], admitted)
	q.admit()
	q.mu.Unlock()

	select {
	case <-admitted:
		return true
	case <-ctx.Done():
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	at := slices.Index(q.waiting[owner], admitted)
	if at >= 0 {
		q.remove(owner, at)
	}
	return at < 0
}

func (q *fairQueue) leave(owner string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.running--
	q.runningBy[owner]--
	if q.runningBy[owner] == 0 {
		delete(q.runningBy, owner)
	}
	q.admit()
}

// admit gives a free turn to the first owner that may have one, and sends that owner to the back.
func (q *fairQueue) admit() {
	next := slices.IndexFunc(q.owners, func(owner string) bool { return q.runningBy[owner] < maxTransfersByOwner })
	if next < 0 || q.running == maxTransfers {
		return
	}
	owner := q.owners[next]
	q.owners = append(slices.Delete(q.owners, next, next+1), owner)
	close(q.waiting[owner][0])
	q.remove(owner, 0)
	q.running++
	q.runningBy[owner]++
}

func (q *fairQueue) remove(owner string, at int) {
	q.waiting[owner] = slices.Delete(q.waiting[owner], at, at+1)
	if len(q.waiting[owner]) == 0 {
		delete(q.waiting, owner)
		q.owners = slices.DeleteFunc(q.owners, func(o string) bool { return o == owner })
	}
}
