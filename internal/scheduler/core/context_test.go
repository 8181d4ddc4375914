package core

import (
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// skip lets time go by without the steps in between.
func (w *world) skip(d time.Duration) {
	w.now = w.now.Add(d)
	w.pass(time.Second, false)
}

func TestAContextsVerdictOutlastsItsTasks(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.fromSnapshots = true
	w.join(hostOf("h", 4))
	run := func(id string, code int) {
		w.submit("ann", api.Task{ID: id, Context: "nightly"})
		w.exit(code, id)
	}
	expect := func(want api.TaskState, failed int) {
		t.Helper()
		w.takeOver()
		if status, _ := w.writer.Context("nightly"); status.State != want || status.Counts[api.Failed] != failed {
			t.Fatalf("%+v, want %s with %d failed", status, want, failed)
		}
	}

	w.submit("ann", api.Task{ID: "long", Context: "nightly"})
	run("bad", 1)
	w.skip(2 * testConfig.KeepFor)
	if w.writer.TaskState("bad") != "" {
		t.Fatal("the failure is still kept")
	}
	w.exit(0, "long")
	expect(api.Failed, 1)
	run("straight-after", 0)
	expect(api.Failed, 1)

	w.skip(testConfig.KeepFor / 2)
	run("between", 0)
	w.skip(testConfig.KeepFor * 3 / 4)
	run("next-night", 0)
	expect(api.Succeeded, 0)

	// In a busy pool, all its tasks can be forgotten within a minute.
	run("worse", 1)
	w.writer.cfg.KeepTasks = 0
	w.skip(2 * time.Minute)
	if w.writer.replicated.Tasks.Len() > 0 {
		t.Fatalf("%d tasks are kept", w.writer.replicated.Tasks.Len())
	}
	expect(api.Failed, 1)
	run("last", 0)
	expect(api.Failed, 1)

	w.skip(2 * testConfig.KeepFor)
	w.skip(0)
	if w.writer.KnowsContext("nightly") {
		t.Fatal("the context is kept for ever")
	}
}
