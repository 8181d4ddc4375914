package bench

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// otherUserInterval is the time between the other user's submissions.
const otherUserInterval = 100 * time.Millisecond

// Delays are the times from a call of Submit to the task's `assigned` event at a JetStream subscriber.
type Delays struct {
	Tasks int     `json:"tasks"`
	P50   float64 `json:"p50_ms"`
	P99   float64 `json:"p99_ms"`
	Max   float64 `json:"max_ms"`
}

// otherUser submits `true` at a steady rate while something else is timed.
type otherUser struct {
	harness *harness

	mu sync.Mutex
	// assigned has a channel for each task that has been submitted, which gets the time of its assignment.
	assigned     map[string]chan time.Time
	milliseconds []float64
}

// newOtherUser takes over the subscriber, for the rest of the run.
func (r *harness) newOtherUser(events *subscriber) *otherUser {
	u := &otherUser{harness: r, assigned: map[string]chan time.Time{}}
	// No events come between the timed parts.
	events.limit = math.MaxInt64
	r.running.Go(func() { r.fail(events.until(u.take)) })
	return u
}

func (u *otherUser) take(e *api.Event) (done bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if assigned := u.assigned[e.Task]; assigned != nil && e.Kind == api.EventAssigned && e.Attempt == 1 {
		assigned <- time.Now()
	}
	return false
}

// begin submits each task on time, whether or not earlier ones have been assigned. stop waits until all have.
func (u *otherUser) begin() (stop func()) {
	ctx, cancel := context.WithCancel(u.harness.ctx)
	var submitting sync.WaitGroup
	submitting.Go(func() {
		for due := time.Tick(otherUserInterval); ; {
			submitting.Go(func() { u.harness.failIf(u.timeOne()) })
			select {
			case <-due:
			case <-ctx.Done():
				return
			}
		}
	})
	return func() {
		cancel()
		submitting.Wait()
	}
}

func (u *otherUser) timeOne() error {
	assigned := make(chan time.Time, 1)
	u.mu.Lock()
	id := fmt.Sprint("other-", len(u.assigned))
	u.assigned[id] = assigned
	u.mu.Unlock()

	began := time.Now()
	if err := u.harness.submitUntilStored(api.Document{Tasks: []api.Task{{ID: id, Command: []string{"true"}}}}); err != nil {
		return err
	}
	select {
	case at := <-assigned:
		u.mu.Lock()
		defer u.mu.Unlock()
		u.milliseconds = append(u.milliseconds, at.Sub(began).Seconds()*1000)
		return nil
	case <-time.After(idleTimeout):
		return fmt.Errorf("another user's task is not assigned after %s", idleTimeout)
	case <-u.harness.ctx.Done():
		return u.harness.ctx.Err()
	}
}

func (u *otherUser) delays() Delays {
	u.mu.Lock()
	defer u.mu.Unlock()
	sorted := slices.Sorted(slices.Values(u.milliseconds))
	if len(sorted) == 0 {
		return Delays{}
	}
	return Delays{len(sorted), nearestRank(sorted, 50), nearestRank(sorted, 99), nearestRank(sorted, 100)}
}
