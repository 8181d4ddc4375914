package core

import (
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/scheduler/core/writer/pass"
	"github.com/billet-sched/billet/pkg/api"
)

func TestALargePassGoesInSlicesAndInOrder(t *testing.T) {
	t.Parallel()
	const count = 20_000
	w := newWorld(t.Fatalf)
	w.join(api.Host{ID: "a", Capacity: cores(1), MaxTasks: count})
	seen := len(w.events)
	w.afterStep = func() {
		if n := len(w.events) - seen; n > 3*pass.MaxChanges {
			t.Fatalf("a step has %d events", n)
		}
		seen = len(w.events)
	}
	w.submit("ann", api.Task{ID: "low", Priority: -1, Resources: cores(0)}, api.Task{ID: "many", Count: count, Resources: cores(0)})
	w.catchUp()
	if status, _ := w.writer.Task("many"); status.Counts[api.Assigned] != count || w.writer.TaskState("low") != api.Pending {
		t.Errorf("the array has %v, and the task behind it is %s", status.Counts, w.writer.TaskState("low"))
	}
}

func TestBackfillAllowsForTheHostsKillGrace(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		grace      *api.Duration
		fits, late time.Duration
	}{
		{nil, 85 * time.Second, 90 * time.Second},
		{new(api.Duration(time.Minute)), 35 * time.Second, 40 * time.Second},
		{new(api.Duration(0)), 95 * time.Second, 100 * time.Second},
	} {
		w := newWorld(t.Fatalf)
		w.join(api.Host{ID: "a", Capacity: cores(4), KillGrace: c.grace})
		w.submit("ann", api.Task{ID: "first", Timeout: api.Duration(161 * time.Second)}, api.Task{ID: "large", Resources: cores(4)})
		w.pass(61*time.Second, false) // The reservation is ready in just under 100 s.
		w.submit("ann", api.Task{ID: "late", Timeout: api.Duration(c.late)}, api.Task{ID: "fits", Timeout: api.Duration(c.fits)})
		if late, fits := w.writer.TaskState("late"), w.writer.TaskState("fits"); late != api.Pending || fits != api.Assigned {
			t.Errorf("with a grace of %v, a task of %s is %s and one of %s is %s", c.grace, c.late, late, c.fits, fits)
		}
	}
}
