package core

import (
	"slices"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

func TestTasksAreFilteredAndPagedInEitherOrder(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.join(oneCore("h"))
	w.submit("ann", api.Task{ID: "first", Command: []string{"work"}})
	w.submit("bob", api.Task{ID: "many", Count: 2, Command: []string{"work"}})
	a, b := api.MemberID("many", 0), api.MemberID("many", 1)
	for _, c := range []struct {
		after  uint64
		filter protocol.TaskFilter
		want   []string
	}{
		{0, protocol.TaskFilter{Newest: true}, []string{b, a, "first"}},
		{3, protocol.TaskFilter{Newest: true}, []string{a, "first"}},
		{1, protocol.TaskFilter{Newest: true}, nil},
		{1, protocol.TaskFilter{Queue: "default"}, []string{a, b}},
		{0, protocol.TaskFilter{Queue: "def"}, nil},
		{0, protocol.TaskFilter{Host: "h"}, []string{"first"}},
		{0, protocol.TaskFilter{Owner: "ann", State: api.Pending}, nil},
		{0, protocol.TaskFilter{Owner: "bob", Array: "many"}, []string{a, b}},
	} {
		var got []string
		for _, status := range w.writer.Tasks(c.after, c.filter) {
			got = append(got, status.ID)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%+v after %d gives %v, want %v", c.filter, c.after, got, c.want)
		}
	}
}

func TestAStatusTellsOfTheLatestRetriedAttempts(t *testing.T) {
	const maxRetried = 20
	w := newWorld(t.Fatalf)
	w.join(oneCore("h"))
	const failures = maxRetried + 2
	w.submit("ann", api.Task{ID: "t", Command: []string{"work"}, Retries: failures})
	for n := 1; n <= failures; n++ {
		w.control(w.reportOf("t", n, protocol.Report{Started: true, Outcome: protocol.Exited, ExitCode: &n}))
		for range 1000 {
			if w.writer.TaskState("t") == api.Pending {
				w.pass(time.Second, false)
			}
		}
	}
	for _, s := range []*State{w.writer, w.follower, w.restored(w.writer)} {
		status, _ := s.Task("t")
		if len(status.Retried) != maxRetried-1 {
			t.Fatalf("attempt %d has %d before it", status.Attempt, len(status.Retried))
		}
		if last := status.Retried[maxRetried-2]; last.Number != failures || *last.ExitCode != failures || last.Host != "h" || last.Started == nil || last.Ended.IsZero() {
			t.Errorf("the last retried attempt is %+v", last)
		}
	}
}
