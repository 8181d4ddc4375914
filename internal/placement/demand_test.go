package placement

import (
	"testing"

	"github.com/billet-sched/billet/pkg/api"
)

func TestShapesDifferAsDemandsDo(t *testing.T) {
	index, seen := NewIndex(), map[string]int{}
	for i, c := range []struct {
		api.Task
		History
	}{
		{}, {Task: api.Task{Resources: api.Resources{api.CPU: 0}}}, {Task: api.Task{Resources: api.Resources{api.Memory: 1}}},
		{Task: api.Task{Resources: api.Resources{api.GPU: 1}}}, {Task: api.Task{Resources: api.Resources{"seat": 1}}},
		{Task: api.Task{Resources: api.Resources{"seat": 2}}}, {Task: api.Task{Exclusivity: api.Exclusive}}, {Task: api.Task{Zone: "a"}},
		{Task: api.Task{Avoid: &api.Avoid{Hosts: []string{"ab"}}}}, {History: History{Failed: []string{"ab"}}}, {History: History{Failed: []string{"a", "b"}}},
		{Task: api.Task{DedicatedCores: true}}, {Task: api.Task{Planner: api.FirstFit}}, {api.Task{Planner: api.FirstFit}, History{Owner: "ann"}},
	} {
		shape := index.Demand(c.Task, c.History).Shape()
		if other, known := seen[shape]; known {
			t.Errorf("cases %d and %d have one shape", other, i)
		}
		seen[shape] = i
	}
	if i, known := seen[NewIndex().Demand(api.Task{Resources: api.Resources{api.CPU: api.Core, "seat": 0}}, History{}).Shape()]; !known || i != 0 {
		t.Error("spelling out the defaults changes the shape")
	}
}
