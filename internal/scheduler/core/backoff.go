package core

import (
	"cmp"
	"container/heap"
	"fmt"
	"time"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// The pause before a retry doubles from the task's retry_delay up to maxRetryDelay.
const (
	defaultRetryDelay = time.Second
	maxRetryDelay     = time.Minute
)

// retryDelay returns the pause after the attempt that is about to be spent.
func (t *task) retryDelay() time.Duration {
	delay := defaultRetryDelay
	if t.spec.RetryDelay != nil {
		delay = time.Duration(*t.spec.RetryDelay)
	}
	limit := max(delay, maxRetryDelay)
	for n := 0; n < t.spent && 0 < delay && delay < limit; n++ {
		delay *= 2
	}
	return min(delay, limit)
}

// delayed reports whether a pending task is in the pause before a retry. It is in no line meanwhile.
func (t *task) delayed() bool { return !t.retryAt.IsZero() }

func (s *State) delay(t *task, until time.Time) {
	t.own().retryAt = until
	heap.Push(&s.delays, t)
}

func (s *State) undelay(t *task) {
	heap.Remove(&s.delays, int(t.slot))
	t.retryAt = time.Time{}
}

// endDelays lets the tasks whose pauses are over wait for a host.
func (s *State) endDelays() {
	for len(s.delays.taskHeap) > 0 && !s.stepIsFull() {
		t := s.delays.taskHeap[0]
		if s.now.Before(t.retryAt) {
			return
		}
		s.decide(t.change(retryDue))
		s.step.fresh = append(s.step.fresh, t)
	}
}

func (s *State) delayReason(t *task) activity.Reason {
	left := max(time.Second, t.retryAt.Sub(s.now).Round(time.Second))
	detail := fmt.Sprintf("pauses for %s before attempt %d", api.Duration(left), len(t.attempts)+1)
	return activity.Reason{Code: activity.RetryDelay, Hosts: []string{}, Detail: detail}
}

// delayHeap has the delayed tasks, the first to be due on top.
type delayHeap struct{ taskHeap }

func (q delayHeap) Less(i, j int) bool {
	a, b := q.taskHeap[i], q.taskHeap[j]
	return cmp.Or(a.retryAt.Compare(b.retryAt), cmp.Compare(a.serial, b.serial)) < 0
}
