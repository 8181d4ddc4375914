package tests

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

func cores(n api.Quantity, task api.Task) api.Task {
	task.Resources = api.Resources{api.CPU: n * api.Core}
	return task
}

func (c *cluster) applySettings(text string) {
	c.t.Helper()
	must(c.t, os.WriteFile(c.path("settings.yaml"), []byte(text), 0o600))
	if r := c.billet("settings", "apply", c.path("settings.yaml")); r.code != 0 || r.stderr != "" {
		c.t.Fatalf("billet settings apply: %+v", r)
	}
}

func TestSettingsChangeALivePoolOfTwoPods(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1, agentFlags: []string{"--zone", "eu", "--pod", "north"}})
	c.awaitHost(c.addAgent("--pod", "south"), api.HostUp)
	c.applySettings("{planner: first-fit, topology: {thresholds: {cpu: 0.5}}}")
	if a, b := c.run(cores(2, c.held("a"))), c.run(cores(2, c.held("b"))); a.host != "h1" || b.host != "h2" {
		t.Fatalf("the first two tasks ran on %s and %s", a.host, b.host)
	}

	c.submit(c.held("third"))
	why, err := c.client.Why(c.context(), "third")
	must(t, err)
	over := slices.DeleteFunc(slices.Clone(why.Excluded), func(e activity.Exclusion) bool { return e.Code != activity.OverThreshold })
	if why.State != api.Pending || len(over) != 2 {
		t.Fatalf("both pods are at their threshold, and why says %+v", why)
	}
	c.applySettings("{planner: first-fit, topology: {thresholds: {cpu: 0.5}}, groups: [{pod: south, thresholds: {cpu: 0.75}}]}")
	if host := c.awaitMark("start", "third").host; host != "h2" {
		t.Errorf("the threshold was raised for h2's pod, and the task ran on %s", host)
	}

	// The agent repeats the capacity check, and must not decline more than its four cores.
	c.submit(cores(6, c.held("wide")))
	c.applySettings("{planner: first-fit, groups: [{pod: north, overcommit: {cpu: 2}, thresholds: {cpu: 1}}]}")
	if host := c.awaitMark("start", "wide").host; host != "h1" {
		t.Errorf("h1's pod is overcommitted, and the task ran on %s", host)
	}
	c.release("a", "b", "third", "wide")
	c.checkRanOnce("a", "b", "third", "wide")
}

func TestATaskCannotSetItsOwner(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1})
	c.applySettings("{administrators: [" + clientName + "], groups: [{zone: h1, disabled: true}]}")
	for _, task := range []string{`{"id": "claimed", "command": ["true"], "owner": "` + clientName + `"}`, `{"id": "plain", "command": ["true"]}`} {
		_, err := c.nc.Request("billet.default.submit.ann", []byte(`{"tasks": [`+task+`]}`), patience)
		must(t, err)
	}
	c.submit(c.quick("admins"))
	c.checkRanOnce("admins")

	if plain := c.status("plain"); plain.Owner != "ann" || plain.State != api.Pending {
		t.Errorf("ann's task belongs to %s and is %s", plain.Owner, plain.State)
	}
	h := c.events("admins")
	refusal := func(e api.Event) bool {
		return e.Kind == api.EventRejected && strings.Contains(e.Reason, `unknown field "owner"`)
	}
	if !slices.ContainsFunc(h, refusal) || len(h.of("claimed")) > 0 {
		t.Errorf("the task that named an owner was not refused: %+v", h)
	}
}
