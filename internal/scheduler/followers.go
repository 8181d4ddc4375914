package scheduler

import (
	"time"

	"github.com/billet-sched/billet/internal/scheduler/core"
)

const (
	// followerMemory is the least time for which a silent follower is remembered, unless there are more than maxFollowers.
	followerMemory = time.Minute
	maxFollowers   = 16384
	// maxFollowerName is more than a client's random name has.
	maxFollowerName = 64
)

// followers remembers where the output is that followers read, so that one that lags can finish
// after the pool has forgotten its task. It belongs to the loop, and its zero value is ready to use.
type followers struct {
	// recent has those heard from since turned, and older those from the period before.
	recent, older map[followed]core.Whereabouts
	turned        time.Time
}

type followed struct {
	follower, task string
	attempt        int
}

func (f *followers) remember(q *query, where core.Whereabouts) {
	if q.Reader.Follower == "" || len(q.Reader.Follower) > maxFollowerName {
		return
	}
	if time.Since(f.turned) > followerMemory || len(f.recent) >= maxFollowers {
		f.recent, f.older, f.turned = map[followed]core.Whereabouts{}, f.recent, time.Now()
	}
	f.recent[followed{q.Reader.Follower, q.Task, q.Attempt}] = where
}

// recall is for a task that has been forgotten, and so has ended.
func (f *followers) recall(q *query) (core.Whereabouts, bool) {
	key := followed{q.Reader.Follower, q.Task, q.Attempt}
	where, ok := f.recent[key]
	if !ok {
		where, ok = f.older[key]
	}
	if ok {
		where.Ended = true
		f.remember(q, where)
	}
	return where, ok
}
