package api

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

func TestTopologySettingsSurviveEveryEncoding(t *testing.T) {
	const text = `
planner: User-Dispersing
administrators: [root, john.doe@corp]
overcommit: {cpu: 2}
topology:
  order_by: memory
  pods_first: true
  host_order: most-free
  thresholds: {cpu: 1, memory: 0.29}
  retries_skip_thresholds: true
  dispersion: 0
  scarce_tags: []
groups:
  - {zone: eu, pod: p1, cluster: c1, disabled: true, thresholds: {memory: 0.5}, overcommit: {cpu: 0.5}}
`
	want := Settings{
		Planner: UserDispersing, Administrators: []string{"root", "john.doe@corp"}, Overcommit: Ratios{CPU: 2},
		Topology: Topology{
			OrderBy: Memory, PodsFirst: true, HostOrder: MostFree, Thresholds: Ratios{1, 0.29},
			RetriesSkipThresholds: true, Dispersion: new(0.0), ScarceTags: &[]string{},
		},
		Groups: []Group{{Zone: "eu", Pod: "p1", Cluster: "c1", Disabled: true, Thresholds: &Ratios{Memory: 0.5}, Overcommit: &Ratios{CPU: 0.5}}},
	}
	for _, data := range [][]byte{[]byte(text), mustJSON(t, want)} {
		if got, err := ReadSettings("", data); err != nil || !cmp.Equal(want, got) {
			t.Errorf("%v\n%s", err, cmp.Diff(want, got))
		}
	}
	var stored Settings
	if err := codec.Unmarshal(codec.MustMarshal(want), &stored); err != nil || !cmp.Equal(want, stored) {
		t.Errorf("%v\n%s", err, cmp.Diff(want, stored))
	}
}

func TestTopologyBoundsHoldForBuiltValues(t *testing.T) {
	many := func(n int, name string) []string { return slices.Repeat([]string{name}, n) }
	task := func(t Task) error { return Document{Tasks: []Task{t}}.Validate(ForPlan) }
	long := strings.Repeat("x", maxNameBytes)
	for want, err := range map[string]error{
		"topology.thresholds.cpu: NaN is out of range": Settings{Topology: Topology{Thresholds: Ratios{CPU: math.NaN()}}}.Validate(),
		"topology.dispersion: NaN is out of range":     Settings{Topology: Topology{Dispersion: new(math.NaN())}}.Validate(),
		"overcommit.memory: +Inf is out of range":      Settings{Overcommit: Ratios{Memory: math.Inf(1)}}.Validate(),
		"administrators: 257 items are too many":       Settings{Administrators: many(257, "a")}.Validate(),
		"groups: 1001 items are too many":              Settings{Groups: make([]Group, 1001)}.Validate(),
		"tasks[0].avoid: 257 items are too many":       task(Task{Avoid: &Avoid{Pods: many(200, "p"), Hosts: many(57, "h")}}),
		"tasks[0]: the fields besides command and env": task(Task{Avoid: &Avoid{Hosts: many(256, long)}, After: many(256, long)}),
	} {
		if err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
