package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

func cores(n api.Quantity, task api.Task) api.Task {
	task.Resources = api.Resources{api.CPU: n * api.Core}
	return task
}

func applySettings(c *harness.Cluster, text string) {
	c.T.Helper()
	c.WriteFile("settings.yaml", text)
	if r := c.Billet("settings", "apply", c.Path("settings.yaml")); r.Code != 0 || r.Stderr != "" {
		c.T.Fatalf("billet settings apply: %+v", r)
	}
}

func TestSettingsChangeALivePoolOfTwoPods(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, AgentFlags: []string{"--zone", "eu", "--pod", "north"}})
	c.AwaitHost(c.AddAgent("--pod", "south"), api.HostUp)
	applySettings(c, "{planner: first-fit, topology: {thresholds: {cpu: 0.5}}}")
	if a, b := c.StartTask(cores(2, c.HeldTask("a"))), c.StartTask(cores(2, c.HeldTask("b"))); a.Host != "h1" || b.Host != "h2" {
		t.Fatalf("the first two tasks ran on %s and %s", a.Host, b.Host)
	}

	c.Submit(c.HeldTask("third"))
	why, err := c.Client.Why(c.Context(), "third")
	expect.NoError(t, err)
	over := slices.DeleteFunc(slices.Clone(why.Excluded), func(e activity.Exclusion) bool {
		return e.Code != activity.OverThreshold
	})
	if why.State != api.Pending || len(over) != 2 {
		t.Fatalf("both pods are at their threshold, and why says %+v", why)
	}
	applySettings(c, "{planner: first-fit, topology: {thresholds: {cpu: 0.5}}, groups: [{pod: south, thresholds: {cpu: 0.75}}]}")
	if host := c.AwaitMark("start", "third").Host; host != "h2" {
		t.Errorf("the threshold was raised for h2's pod, and the task ran on %s", host)
	}

	// The agent repeats the capacity check, and must not decline more than its four cores.
	c.Submit(cores(6, c.HeldTask("wide")))
	applySettings(c, "{planner: first-fit, groups: [{pod: north, overcommit: {cpu: 2}, thresholds: {cpu: 1}}]}")
	if host := c.AwaitMark("start", "wide").Host; host != "h1" {
		t.Errorf("h1's pod is overcommitted, and the task ran on %s", host)
	}
	c.Release("a", "b", "third", "wide")
	c.CheckRanOnce("a", "b", "third", "wide")
}

func TestATaskCannotSetItsOwner(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	applySettings(c, "{administrators: ["+harness.ClientName+"], groups: [{zone: h1, disabled: true}]}")
	for _, task := range []string{
		`{"id": "claimed", "command": ["true"], "owner": "` + harness.ClientName + `"}`,
		`{"id": "plain", "command": ["true"]}`,
	} {
		_, err := c.NC.Request("billet.default.submit.ann", []byte(`{"tasks": [`+task+`]}`), expect.Timeout)
		expect.NoError(t, err)
	}
	c.Submit(c.QuickTask("admins"))
	c.CheckRanOnce("admins")

	if plain := c.Status("plain"); plain.Owner != "ann" || plain.State != api.Pending {
		t.Errorf("ann's task belongs to %s and is %s", plain.Owner, plain.State)
	}
	h := c.Events("admins")
	refusal := func(e api.Event) bool {
		return e.Kind == api.EventRejected && strings.Contains(e.Reason, `unknown field "owner"`)
	}
	if !slices.ContainsFunc(h, refusal) || len(h.OfTask("claimed")) > 0 {
		t.Errorf("the task that named an owner was not refused: %+v", h)
	}
}
