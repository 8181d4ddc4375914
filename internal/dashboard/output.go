package dashboard

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

const (
	// maxFollowers bounds the attempts whose output is read at once. A page beyond it says so, and waits.
	maxFollowers = 32
	// followFor is how long output is read after a page last showed it.
	followFor = 3 * tick
	// firstOutputWait is how long a page waits for output, so that it seldom opens without.
	firstOutputWait = 300 * time.Millisecond
	// chunkPause follows each chunkSize of output, all of which passes through the worker.
	chunkPause = 50 * time.Millisecond
	chunkSize  = 256 << 10
	// skipAfter is how much is read before the follower starts over at the end, since it may have fallen behind.
	skipAfter  = 16 << 20
	retryAfter = 5 * time.Second
)

// outputs has one follower for each attempt that is being looked at. The zero value is ready to use.
type outputs struct {
	mu        sync.Mutex
	followers map[string]*follower
	closed    bool
}

type follower struct {
	tail
	idle *time.Timer
	// begun is closed once there is something to show.
	begun chan struct{}
}

// close keeps any more followers from starting.
func (o *outputs) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
}

// output returns the end of what an attempt has printed so far.
func (p *pool) output(t api.TaskStatus, attempt int) printed {
	f, fresh := p.follower(t, attempt)
	if f == nil {
		return printed{Problem: fmt.Sprintf("the dashboard is reading the output of %d other tasks, and will show this one's when a page is closed",
			maxFollowers)}
	}
	if fresh {
		select {
		case <-f.begun:
		case <-time.After(firstOutputWait):
		}
	}
	return f.snapshot()
}

func (p *pool) follower(t api.TaskStatus, attempt int) (f *follower, fresh bool) {
	o := &p.outputs
	o.mu.Lock()
	defer o.mu.Unlock()
	// An id can be used again once its task is forgotten.
	key := fmt.Sprint(t.ID, " ", attempt, " ", t.Submitted.UnixNano())
	f = o.followers[key]
	if f != nil && f.idle.Stop() {
		f.idle.Reset(followFor)
		return f, false
	}
	if o.closed || len(o.followers) >= maxFollowers {
		return nil, false
	}
	ctx, cancel := context.WithCancel(p.ctx)
	f = &follower{begun: make(chan struct{})}
	f.idle = time.AfterFunc(followFor, func() {
		cancel()
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.followers[key] == f {
			delete(o.followers, key)
		}
	})
	if o.followers == nil {
		o.followers = map[string]*follower{}
	}
	o.followers[key] = f
	p.followers.Go(func() { f.run(ctx, p, t, attempt) })
	return f, true
}

// run reads until it has all, and starts over after a failure, since a host may return.
func (f *follower) run(ctx context.Context, p *pool, t api.TaskStatus, attempt int) {
	begin := sync.OnceFunc(func() { close(f.begun) })
	for {
		err := f.copy(ctx, p, t, attempt, begin)
		if errors.Is(err, errSkip) {
			continue
		}
		f.end(err)
		begin()
		if err == nil || !wakeup.Sleep(ctx, retryAfter) {
			return
		}
	}
}

var errSkip = errors.New("skip to the end")

// copy connects as the task's owner, whom a worker always lets read.
func (f *follower) copy(ctx context.Context, p *pool, t api.TaskStatus, attempt int, begin func()) error {
	c, err := p.connect(ctx, t.Owner)
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	restart := sync.OnceFunc(f.reset)
	superseded := false
	running := attempt == t.Attempt && (t.State == api.Assigned || t.State == api.Running)
	read := 0
	shown := sync.OnceFunc(func() { time.AfterFunc(chunkPause, begin) })
	to := func(stream int) io.Writer {
		return writerFunc(func(data []byte) error {
			restart()
			f.write(stream, data)
			if (read+len(data))/chunkSize > read/chunkSize {
				wakeup.Sleep(ctx, chunkPause)
			}
			read += len(data)
			// The page waits a little longer, so that the rest of what has arrived is written too.
			shown()
			if running && read > skipAfter {
				return errSkip
			}
			return nil
		})
	}
	_, err = c.Output(ctx, t.ID, to(stdout), to(stderr), client.OutputOptions{
		Attempt: attempt, Follow: running, Tail: 2 * maxTailBytes,
		OnAttempt: func(next int) {
			superseded = next != attempt
			if superseded {
				cancel()
			}
		},
	})
	if superseded {
		return nil
	}
	if errors.Is(err, client.ErrIncomplete) && !errors.Is(err, client.ErrUnavailable) {
		// Reading again would not bring it back.
		f.write(stderr, fmt.Appendf(nil, "\n[billet: %v]\n", err))
		return nil
	}
	return err
}

type writerFunc func([]byte) error

func (w writerFunc) Write(data []byte) (int, error) {
	return len(data), w(data)
}
