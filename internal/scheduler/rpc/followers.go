package rpc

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
	// recent has the entries that were used since rotated, and older those of the period before.
	recent, older map[followKey]core.Whereabouts
	rotated       time.Time
}

// followKey is one follower's reading of one attempt.
type followKey struct {
	follower, task string
	attempt        int
}

func (f *followers) remember(key followKey, where core.Whereabouts) {
	if key.follower == "" || len(key.follower) > maxFollowerName {
		return
	}
	if time.Since(f.rotated) > followerMemory || len(f.recent) >= maxFollowers {
		f.older = f.recent
		f.recent = map[followKey]core.Whereabouts{}
		f.rotated = time.Now()
	}
	f.recent[key] = where
}

// recall is for a task that the pool has forgotten, and that has therefore ended.
func (f *followers) recall(key followKey) (core.Whereabouts, bool) {
	where, ok := f.recent[key]
	if !ok {
		where, ok = f.older[key]
	}
	if ok {
		where.Ended = true
		f.remember(key, where)
	}
	return where, ok
}
