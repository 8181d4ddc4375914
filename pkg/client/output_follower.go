package client

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// renewEvery is how often a follower that lags shows the host that it lives. It is well
// within the time for which a new attempt waits for its follower.
const renewEvery = time.Second

// follower is a reader for which the host holds the output that it has not read, and slows the task
// if need be. Each read renews that hold. While a write blocks, a goroutine renews it instead.
type follower struct {
	name string
	// agentWasThere means that the task had not ended, or only just, when the copy of this attempt began.
	agentWasThere bool
	// attempt is the one being copied.
	attempt atomic.Int64
	// writing is set during a write, and wrote from then until the next renewal.
	writing, wrote atomic.Bool
	// final is the task's last status, which the pool may forget before the follower has caught up.
	final atomic.Pointer[api.TaskStatus]
}

func (r *outputReader) startFollower(ctx context.Context) (stop func()) {
	r.follower.name = rand.Text()
	ctx, cancel := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for wakeup.Sleep(ctx, renewEvery) {
			if r.follower.wrote.Swap(false) || r.follower.writing.Load() {
				r.renew(ctx)
			}
		}
	})
	return func() {
		cancel()
		renewing.Wait()
	}
}

// renew holds the attempt that is being copied, and any retries that have begun meanwhile.
func (r *outputReader) renew(ctx context.Context) {
	status, err := r.taskStatus(ctx)
	if err != nil {
		return
	}
	for attempt := int(r.follower.attempt.Load()); attempt <= status.Attempt; attempt++ {
		// If this fails and the hold lapses, the copy finds out.
		r.tellHost(ctx, attempt, protocol.OutputReader{Follower: r.follower.name, Renew: true})
	}
}

func (r *outputReader) taskStatus(ctx context.Context) (api.TaskStatus, error) {
	if final := r.follower.final.Load(); final != nil {
		return *final, nil
	}
	status, err := r.status(ctx, &protocol.StatusRequest{Task: r.id}, untilCancelled)
	if err == nil && status.State.Final() {
		r.follower.final.Store(&status)
	}
	return status, err
}

// releaseHold lets a task go on at once when its follower gives up. Otherwise the hold would lapse by itself.
func (r *outputReader) releaseHold(ctx context.Context, attempt int) {
	if r.follower.name == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), longestPause)
	defer cancel()
	r.tellHost(ctx, attempt, protocol.OutputReader{Follower: r.follower.name, Leave: true})
}

// tellHost sends an attempt's host a request that reads nothing, and ignores the result.
func (r *outputReader) tellHost(ctx context.Context, attempt int, reader protocol.OutputReader) {
	request := &protocol.ReadOutputRequest{Task: r.id, Attempt: attempt, Reader: reader}
	_, _ = call(ctx, r.Client, protocol.OpOutput, request, untilTimeout)
}
