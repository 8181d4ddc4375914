package placement

import (
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

func codes(h *fleet.Host, t api.Task) (list []activity.Code) {
	for _, b := range Refusals(h, NewDemand(t)) {
		list = append(list, b.Code)
	}
	return list
}

func TestExclusivityTable(t *testing.T) {
	const yes = activity.Code("")
	for name, row := range map[string]struct {
		resident *fleet.Claim
		want     [3]activity.Code // for a shared, a context-exclusive and an exclusive task
	}{
		"open and empty":          {nil, [3]activity.Code{yes, yes, yes}},
		"open with its own tasks": {&fleet.Claim{Context: "ours", Exclusivity: api.Shared}, [3]activity.Code{yes, activity.NotEmpty, activity.NotEmpty}},
		"held by its context":     {&fleet.Claim{Context: "ours", Exclusivity: api.ContextExclusive}, [3]activity.Code{yes, yes, activity.NotEmpty}},
		"held by another context": {&fleet.Claim{Context: "theirs", Exclusivity: api.ContextExclusive}, [3]activity.Code{activity.HeldByContext, activity.HeldByContext, activity.HeldByContext}},
		"held by a task":          {&fleet.Claim{Context: "ours", Exclusivity: api.Exclusive}, [3]activity.Code{activity.HeldByTask, activity.HeldByTask, activity.HeldByTask}},
	} {
		for column, exclusivity := range []api.Exclusivity{api.Shared, api.ContextExclusive, api.Exclusive} {
			h, index := fleet.NewHost(api.Host{ID: "h", Capacity: api.Resources{api.CPU: 4000}}), NewIndex()
			index.Update(h)
			if row.resident != nil {
				row.resident.Task = "resident"
				index.Take(h, *row.resident)
			}
			task := api.Task{ID: "t", Context: "ours", Exclusivity: exclusivity}
			want := slices.DeleteFunc([]activity.Code{row.want[column]}, func(c activity.Code) bool { return c == yes })
			if _, placed := index.Select(NewDemand(task)); !slices.Equal(codes(h, task), want) || placed != (len(want) == 0) {
				t.Errorf("%s, %s task: refusals %v, placed %t; want %v", name, exclusivity, codes(h, task), placed, want)
			}
		}
	}
}

func TestUnknownExclusivityFitsNowhere(t *testing.T) {
	h := fleet.NewHost(api.Host{ID: "h", Capacity: api.Resources{api.CPU: 4000}})
	if Fits(h, NewDemand(api.Task{Exclusivity: "rack-exclusive"})) {
		t.Error("it fits")
	}
}

func TestMemoryOverloadIsAtOrAboveTheThreshold(t *testing.T) {
	for _, c := range []struct {
		use        *fleet.MemoryUse
		overloaded bool
	}{
		{nil, false}, {&fleet.MemoryUse{Used: 5}, false}, {&fleet.MemoryUse{Used: 899, Total: 1000}, false},
		{&fleet.MemoryUse{Used: 900, Total: 1000}, true}, {&fleet.MemoryUse{Used: 1000, Total: 1000}, true},
	} {
		h := fleet.NewHost(api.Host{ID: "h", Capacity: api.Resources{api.CPU: 1000}})
		h.Measured = c.use
		if got := slices.Contains(codes(h, api.Task{}), activity.MemoryOverload); got != c.overloaded {
			t.Errorf("%+v: overloaded is %t", c.use, got)
		}
	}
}

func TestFit(t *testing.T) {
	h := fleet.NewHost(api.Host{
		ID: "h", Zone: "z", Pod: "p", Cluster: "c", Tags: []string{"ssd"}, Labels: map[string]string{"model": "T4", "vram": "16"},
		Capacity: api.Resources{api.CPU: 4000, api.GPU: 2000, "seat": 3},
	})
	h.Take(fleet.Claim{Task: "resident", Need: fleet.AmountsOf(api.Resources{"seat": 2, api.GPU: 300}), GPUs: []int{0}})
	label := func(name string, r api.Requirement) api.Task { return api.Task{Require: api.Selector{name: r}} }
	for name, c := range map[string]struct {
		task api.Task
		want activity.Code
	}{
		"everything":     {api.Task{Zone: "z", Pod: "p", Cluster: "c", Tags: []string{"ssd"}, Resources: api.Resources{api.CPU: 4000, "seat": 1, api.GPU: 1000}}, ""},
		"named, busy":    {api.Task{Resources: api.Resources{"seat": 2}}, activity.Busy},
		"named, small":   {api.Task{Resources: api.Resources{"seat": 4}}, activity.TooSmall},
		"named, absent":  {api.Task{Resources: api.Resources{"fpga": 1}}, activity.TooSmall},
		"shared device":  {api.Task{Resources: api.Resources{api.GPU: 2000}}, activity.Busy},
		"zone":           {api.Task{Zone: "other"}, activity.WrongZone},
		"pod":            {api.Task{Pod: "other"}, activity.WrongPod},
		"cluster":        {api.Task{Cluster: "other"}, activity.WrongCluster},
		"tag":            {api.Task{Tags: []string{"ssd", "fast"}}, activity.MissingTag},
		"listed":         {label("model", api.Requirement{In: []string{"A10", "T4"}}), ""},
		"negated":        {label("model", api.Requirement{Not: []string{"T4"}}), activity.LabelMismatch},
		"negated absent": {label("other", api.Requirement{Not: []string{"T4"}}), ""},
		"exists":         {label("other", api.Requirement{Exists: new(true)}), activity.LabelMismatch},
		"at least":       {label("vram", api.Requirement{GTE: new(16.0)}), ""},
		"above":          {label("vram", api.Requirement{GT: new(16.0)}), activity.LabelMismatch},
	} {
		got := append(codes(h, c.task), "")
		if got[0] != c.want || len(got) > 2 {
			t.Errorf("%s: got %v, want %q", name, got, c.want)
		}
	}
}

func TestATaskGoesOnlyWhereItsNeedsAreListed(t *testing.T) {
	for _, planner := range api.Planners() {
		hosts := likeHosts(2*narrowLimit, 4*api.Core)
		task, history := api.Task{ID: "t", Context: "c", Planner: planner}, History{Needs: []string{"run-time"}}
		x := indexOf(hosts...)
		d := x.Diagnose(x.Demand(task, history))
		if d.WaitingHelps || d.Reasons[0].Code != activity.MissingFeature || !strings.Contains(d.Summary, "upgrade the agent") {
			t.Errorf("%s: without the feature the diagnosis is %+v", planner, d)
		}
		hosts[40].Features = []string{"other", "run-time"}
		x = indexOf(hosts...)
		if choice, ok := x.Select(x.Demand(task, history)); !ok || choice.Host.ID() != hosts[40].ID {
			t.Errorf("%s chose %+v", planner, choice)
		}
	}
}
