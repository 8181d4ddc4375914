package image

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/billet-sched/billet/internal/agent/cache"
	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/image/remote"
	"github.com/billet-sched/billet/internal/platform/wakeup"
)

// The pause after a registry was away doubles from firstPause to longestPause. The registry can ask for up to longestAsked.
const (
	firstPause   = 500 * time.Millisecond
	longestPause = 30 * time.Second
	longestAsked = 5 * time.Minute
)

// job is one resolution or pull, which all equal requests share. It is cancelled when none waits for it.
type job struct {
	name   string
	cancel context.CancelFunc
	// hold keeps what it has pulled, until each request has taken a hold of its own.
	hold *cache.Hold
	// waiting counts the requests, and over means that the work has returned. The Store's mu guards both.
	waiting int
	over    bool

	done, total atomic.Int64
	unpacking   atomic.Int32
	away        atomic.Pointer[remote.Away]

	// The results are set once ended closes: asked and digest by a resolution, image and items by a pull.
	ended  chan struct{}
	err    error
	asked  time.Time
	digest string
	image  *driver.Image
	items  []string
}

// Progress is the state of a request that has not returned.
type Progress struct {
	// Done and Total count the bytes of the layers that were not cached.
	Done, Total int64
	Unpacking   bool
	// Away, if set, is why the registry is being waited for.
	Away string
}

func (j *job) progress() Progress {
	p := Progress{Done: j.done.Load(), Total: j.total.Load(), Unpacking: j.unpacking.Load() > 0}
	if away := j.away.Load(); away != nil {
		p.Away = away.Reason
	}
	return p
}

// await returns a job once it has ended, and starts it unless it is in progress. The caller must then leave it.
func (s *Store) await(ctx context.Context, r Request, name string, work func(context.Context, *job) error) (*job, error) {
	if err := s.recall(r, name); err != nil {
		return nil, err
	}
	s.mu.Lock()
	j := s.jobs[name]
	if j == nil {
		j = s.start(name, work)
	}
	j.waiting++
	s.mu.Unlock()
	if r.Watch != nil {
		r.Watch(j.progress)
	}
	select {
	case <-j.ended:
		return j, nil
	case <-ctx.Done():
		s.leave(j)
		return nil, ctx.Err()
	}
}

// start is called with mu held.
func (s *Store) start(name string, work func(context.Context, *job) error) *job {
	ctx, cancel := context.WithCancel(context.Background())
	j := &job{name: name, cancel: cancel, hold: s.cache.Hold(), ended: make(chan struct{})}
	s.jobs[name] = j
	s.running.Go(func() {
		j.err = work(ctx, j)
		s.mu.Lock()
		defer s.mu.Unlock()
		j.over = true
		s.settle(j)
		close(j.ended)
	})
	return j
}

func (s *Store) leave(j *job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	j.waiting--
	s.settle(j)
}

// settle is called with mu held, when a job has ended or a request has left it.
func (s *Store) settle(j *job) {
	if j.over || j.waiting == 0 {
		j.cancel()
		if s.jobs[j.name] == j {
			delete(s.jobs, j.name)
		}
	}
	if j.over && j.waiting == 0 {
		j.hold.Release()
	}
}

// persist calls try until the registry is not away.
func (j *job) persist(ctx context.Context, repository *remote.Repository, try func() error) error {
	pause := firstPause
	for {
		before := j.done.Load()
		err := try()
		away, ok := errors.AsType[*remote.Away](err)
		if !ok {
			return err
		}
		j.away.Store(away)
		if j.done.Load() > before {
			pause = firstPause
		}
		// The random part keeps a pool's hosts from returning together.
		if !wakeup.Sleep(ctx, max(pause/2+rand.N(pause/2), min(away.RetryAfter, longestAsked))) {
			return ctx.Err()
		}
		pause = min(2*pause, longestPause)
		repository.Reset()
	}
}
