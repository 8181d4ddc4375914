package placement

import (
	"strconv"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
)

// BenchmarkPackCase plans a generated case the size of the published ones.
func BenchmarkPackCase(b *testing.B) {
	w := families[0].generate(1, 1213)
	if len(w.tasks) < 10_800 {
		b.Fatalf("the case has only %d tasks", len(w.tasks))
	}
	var allocated float64
	for b.Loop() {
		_, allocated = w.allocated(api.Pack)
	}
	b.ReportMetric(float64(len(w.tasks)), "tasks")
	b.ReportMetric(allocated, "%allocated")
}

// BenchmarkPackAmongDifferentHosts ends one task and places one on 10,000 hosts that
// least-tasks has half filled from thousands of shapes.
func BenchmarkPackAmongDifferentHosts(b *testing.B) {
	w := family{shapes: 3000, gpus: true, multi: 0.05, plain: 0.2, constrained: 0.1}.generate(1, 10_000)
	x := indexOf(w.hosts...)
	running := make([]Choice, len(w.tasks)*2/5)
	for i := range running {
		running[i], _ = offerTo(x, w.tasks[i], api.LeastTasks)
	}
	x.Select(x.Demand(api.Task{Planner: api.Pack}, History{})) // Builds the planner.
	for i := 0; b.Loop(); i++ {
		slot := i % len(running)
		if h := running[slot].Host; h != nil {
			x.Release(h, strconv.Itoa(slot))
		}
		task := w.tasks[(len(running)+i)%len(w.tasks)]
		task.ID = strconv.Itoa(slot)
		running[slot], _ = offerTo(x, task, api.Pack)
	}
}

// BenchmarkObserve is all that pack costs a pool that does not use it, for each task.
func BenchmarkObserve(b *testing.B) {
	x, task := NewIndex(), api.Task{Resources: api.Resources{api.CPU: api.Core, api.Memory: 1 << 30}}
	b.ReportAllocs()
	for b.Loop() {
		x.Observe(&task)
	}
}
