package sandbox

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const (
	// tendEvery is how often sandboxes are swept, and protected against changes on the host.
	tendEvery = 2 * time.Second
	// sweepBatch is how many ended attempts have their sandbox swept sooner.
	sweepBatch = 32
	// A sandbox with no processes is closed after idleTime, or once maxIdle others have been used since.
	idleTime = 5 * time.Minute
	maxIdle  = 16
)

// tend does the work that no launch waits for, until the pool closes.
func (p *Pool) tend() {
	ticker := time.NewTicker(tendEvery)
	defer ticker.Stop()
	for {
		select {
		case <-p.closing:
			return
		case <-p.wake:
			logFailure(p.sweepAll(sweepBatch))
		case <-ticker.C:
			if p.count() > 0 {
				logFailure(cmp.Or(p.sweepAll(1), p.followAll()))
			}
		}
		p.closeIdle(time.Now())
	}
}

func (p *Pool) count() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.all)
}

func (p *Pool) sweepAll(atLeast int32) error {
	return p.eachOpen(func(s *sandbox) error {
		if s.ended.Load() < atLeast {
			return nil
		}
		return p.sweep(s)
	})
}

// sweep is for a caller that holds the sandbox's changing.
func (p *Pool) sweep(s *sandbox) error {
	s.ended.Store(0)
	return p.threads.run(s.ns, s.homes.sweep)
}

// closeIdle spares a sandbox in which an attempt without a cgroup has left a daemon.
func (p *Pool) closeIdle(now time.Time) {
	p.mu.Lock()
	idle := slices.DeleteFunc(slices.Collect(maps.Keys(p.all)), func(s *sandbox) bool { return s.users > 0 })
	slices.SortFunc(idle, func(a, b *sandbox) int { return b.lastUsed.Compare(a.lastUsed) })
	var closing []*sandbox
	for newer, s := range idle {
		current := p.current[s.owner] == s
		wanted := current && newer < maxIdle && now.Sub(s.lastUsed) < idleTime && s.init.alive()
		if wanted || s.init != nil && s.init.alive() && !s.init.alone(s.root) {
			continue
		}
		if current {
			delete(p.current, s.owner)
		}
		delete(p.all, s)
		closing = append(closing, s)
	}
	p.mu.Unlock()
	for _, s := range closing {
		if s.ns != nil {
			p.threads.leave(s.ns)
		}
		s.close()
	}
}
