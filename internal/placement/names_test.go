package placement

import (
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

func TestOnlyAClearSlipIsANearMiss(t *testing.T) {
	names := []string{"node-07", "rack-a", "eu-west-1a", "h1", "alpha", "v100", "build.example.com", "us-east"}
	for typed, want := range map[string]string{
		"node07": "node-07", "node-7": "node-07", "Node-07": "node-07", "ndoe-07": "node-07", "node-07.example.com": "node-07",
		"H1": "h1", "h01": "h1", "aplha": "alpha", "alph": "alpha", "build": "build.example.com", "eu-wset-1a": "eu-west-1a",
		"node-08": "", "node-70": "", "rack-b": "", "eu-west-1b": "", "h2": "", "a100": "", "us-west": "", "beta": "", "": "",
	} {
		if got := nearMiss(typed, names); got != want {
			t.Errorf("%q is taken for a slip for %q, not %q", typed, got, want)
		}
	}
}

func TestATaskGoesOnlyWhereItsNeedsAreListed(t *testing.T) {
	for _, planner := range api.Planners() {
		hosts := likeHosts(2*narrowLimit, 4*api.Core)
		task, history := api.Task{ID: "t", Context: "c", Planner: planner}, History{Needs: []string{"run-time"}}
		x := indexWith(hosts...)
		d := x.Diagnose(x.Demand(task, history))
		if d.WaitingHelps || d.Reasons[0].Code != activity.MissingFeature || !strings.Contains(d.Summary, "upgrade the agent") {
			t.Errorf("%s: without the feature the diagnosis is %+v", planner, d)
		}
		hosts[40].Features = []string{"other", "run-time"}
		x = indexWith(hosts...)
		if choice, ok := x.Select(x.Demand(task, history)); !ok || choice.Host.ID() != hosts[40].ID {
			t.Errorf("%s chose %+v", planner, choice)
		}
	}
}
