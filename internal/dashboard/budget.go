package dashboard

import (
	"sync"
	"time"
)

const (
	// pauseFactor keeps a worker answering the dashboard for at most a tenth of the time.
	pauseFactor = 10
	// minPeriod is just under a tick, so that a small pool is queried again at each tick.
	minPeriod = tick * 9 / 10
	// wantedFor is how long a query counts after a page last used it.
	wantedFor = 3 * tick
)

// budget spaces out queries by what they cost together. All have the same period, so
// a costly one cannot starve the rest. The zero value is ready to use.
type budget struct {
	mu    sync.Mutex
	costs map[string]cost
}

type cost struct {
	wanted time.Time
	// The lesser of the last two times counts, so that one stall, even a first, does not slow every page.
	last, before time.Duration
}

// want records that a page uses a query, and returns how old its answer may be.
func (b *budget) want(key string) time.Duration {
	b.update(key, func(*cost) {})
	return b.period()
}

func (b *budget) spent(key string, took time.Duration) {
	b.update(key, func(c *cost) {
		c.before = c.last
		c.last = took
	})
}

func (b *budget) update(key string, change func(*cost)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.costs == nil {
		b.costs = map[string]cost{}
	}
	c := b.costs[key]
	c.wanted = time.Now()
	change(&c)
	b.costs[key] = c
}

func (b *budget) period() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	var sum time.Duration
	for key, c := range b.costs {
		switch idle := time.Since(c.wanted); {
		case idle > forgetAfter:
			delete(b.costs, key)
		case idle <= wantedFor:
			sum += min(c.last, c.before)
		}
	}
	return max(minPeriod, pauseFactor*sum)
}
