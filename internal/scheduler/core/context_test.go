package core

import (
	"maps"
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
		if status, _ := w.writer.Context("nightly", ""); status.State != want || status.Counts[api.Failed] != failed {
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

func TestEachOwnerInAContextHasAVerdictOfItsOwn(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.fromSnapshots = true
	w.join(hostOf("h", 4))
	run := func(owner, id string, code int) {
		w.submit(owner, api.Task{ID: id, Context: "bench"})
		w.exit(code, id)
	}
	type counts = map[api.TaskState]int
	expect := func(client string, state api.TaskState, want counts) {
		t.Helper()
		for range 2 {
			status, _ := w.writer.Context("bench", client)
			if status.State != state || !maps.Equal(status.Counts, want) || w.writer.ContextOpen("bench", client) == state.Final() {
				t.Fatalf("%s gets %+v, want %s with %v", client, status, state, want)
			}
			w.takeOver()
		}
	}

	// Ann's only task is forgotten before Bob comes.
	keep := w.writer.cfg.KeepTasks
	run("ann", "bad", 1)
	w.writer.cfg.KeepTasks = 0
	w.skip(2 * time.Minute)
	w.writer.cfg.KeepTasks = keep
	if w.writer.TaskState("bad") != "" {
		t.Fatal("the failure is still kept")
	}
	expect("ann", api.Failed, counts{api.Failed: 1})
	run("bob", "good", 0)
	expect("bob", api.Succeeded, counts{api.Succeeded: 1})
	expect("ann", api.Failed, counts{api.Failed: 1})
	expect("reader", api.Failed, counts{api.Failed: 1, api.Succeeded: 1})

	// Cy keeps the context open, which neither holds the others up nor keeps Ann from starting afresh.
	w.submit("cy", api.Task{ID: "never", Context: "bench", Resources: api.Resources{api.CPU: 1000 * api.Core}})
	w.skip(2 * testConfig.KeepFor)
	if w.writer.TaskState("good") != "" {
		t.Fatal("the success is still kept")
	}
	expect("cy", api.Pending, counts{api.Pending: 1})
	expect("bob", api.Succeeded, counts{api.Succeeded: 1})
	expect("ann", api.Failed, counts{api.Failed: 1})
	run("ann", "next-night", 0)
	expect("ann", api.Succeeded, counts{api.Succeeded: 1})
	expect("reader", api.Running, counts{api.Pending: 1, api.Failed: 1, api.Succeeded: 2})
}
