package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/harness"
)

func withExclusivity(kind api.Exclusivity, context string, task api.Task) api.Task {
	task.Exclusivity = kind
	task.Context = context
	return task
}

func TestExclusivityTable(t *testing.T) {
	t.Parallel()
	const (
		admitted  activity.Code = ""
		notEmpty                = activity.NotEmpty
		byContext               = activity.HeldByContext
		byTask                  = activity.HeldByTask
	)
	kinds := [3]api.Exclusivity{api.Shared, api.ContextExclusive, api.Exclusive}
	// The arriving task's context is "ours". A row says whether it is admitted as each of the kinds.
	rows := []struct {
		host     string
		occupant api.Exclusivity
		context  string
		want     [3]activity.Code
	}{
		{"empty", "", "", [3]activity.Code{admitted, admitted, admitted}},
		{"open with our task", api.Shared, "ours", [3]activity.Code{admitted, notEmpty, notEmpty}},
		{"open with their task", api.Shared, "theirs", [3]activity.Code{admitted, notEmpty, notEmpty}},
		{"held by our context", api.ContextExclusive, "ours", [3]activity.Code{admitted, admitted, notEmpty}},
		{"held by their context", api.ContextExclusive, "theirs", [3]activity.Code{byContext, byContext, byContext}},
		{"held by our task", api.Exclusive, "ours", [3]activity.Code{byTask, byTask, byTask}},
		{"held by their task", api.Exclusive, "theirs", [3]activity.Code{byTask, byTask, byTask}},
	}
	c := harness.Start(t, harness.Config{})
	for i, row := range rows {
		for j, kind := range kinds {
			passed := t.Run(row.host+"/"+string(kind), func(t *testing.T) {
				c := c.For(t)
				host := fmt.Sprintf("h%d", j+1)
				occupant := harness.OnHost(host, withExclusivity(row.occupant, row.context, c.HeldTask(fmt.Sprintf("occupant-%d-%d", i, j))))
				arrival := harness.OnHost(host, withExclusivity(kind, "ours", c.HeldTask(fmt.Sprintf("arrival-%d-%d", i, j))))
				switch {
				case row.occupant == "":
					checkTakesHost(c, arrival)
				case row.want[j] == admitted:
					checkRunsBeside(c, occupant, arrival)
				default:
					checkWaitsFor(c, occupant, arrival, row.want[j])
				}
			})
			if !passed {
				return // What it left on the host would fail the rows below.
			}
		}
	}
}

func checkTakesHost(c *harness.Cluster, task api.Task) {
	host := c.AwaitHost(c.StartTask(task).Host, api.HostUp)
	var wantTask, wantContext string
	if task.Exclusivity == api.Exclusive {
		wantTask = task.ID
	}
	if task.Exclusivity == api.ContextExclusive {
		wantContext = task.Context
	}
	if host.HeldByTask != wantTask || host.HeldByContext != wantContext {
		c.T.Errorf("the host is held by task %q and context %q, want %q and %q", host.HeldByTask, host.HeldByContext, wantTask, wantContext)
	}
	c.Finish(task.ID)
}

func checkRunsBeside(c *harness.Cluster, occupant, arrival api.Task) {
	first := c.StartTask(occupant)
	second := c.StartTask(arrival)
	if first.Host != second.Host || !first.Alive() || !second.Alive() {
		c.T.Errorf("the two do not run side by side: %+v and %+v", first, second)
	}
	c.Finish(occupant.ID, arrival.ID)
}

func checkWaitsFor(c *harness.Cluster, occupant, arrival api.Task, code activity.Code) {
	c.StartTask(occupant)
	c.Submit(arrival)
	checkBlocked(c, arrival, code, occupant.ID)
	c.Finish(occupant.ID, arrival.ID)
	c.CheckRanInOrder(occupant.ID, arrival.ID)
}

// checkBlocked checks what `billet why` says of a task that is pinned to a host.
func checkBlocked(c *harness.Cluster, task api.Task, code activity.Code, blocker string) {
	c.T.Helper()
	out := c.Billet("why", "-o", "json", task.ID)
	var why activity.Explanation
	if err := json.Unmarshal([]byte(out.Stdout), &why); err != nil {
		c.T.Fatalf("billet why: %v: %+v", err, out)
	}
	if why.State != api.Pending || why.WaitingHelps == nil || !*why.WaitingHelps {
		c.T.Fatalf("%s should be pending, and waiting should help: %s", task.ID, out.Stdout)
	}
	if !slices.ContainsFunc(why.Reasons, func(r activity.Reason) bool {
		return r.Code == code && slices.Contains(r.Hosts, task.Zone)
	}) {
		c.T.Errorf("no reason is %s on %s: %s", code, task.Zone, out.Stdout)
	}
	if len(why.Nearest) == 0 || why.Nearest[0].Host != task.Zone ||
		!slices.ContainsFunc(why.Nearest[0].Holders, func(h activity.Holder) bool { return h.Task == blocker }) {
		c.T.Errorf("the nearest host is not %s, held up by %s: %s", task.Zone, blocker, out.Stdout)
	}
}

func TestSharedTaskProlongsItsContextsHold(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{})
	c.StartTask(harness.OnHost("h1", withExclusivity(api.ContextExclusive, "ours", c.HeldTask("founder"))))
	c.StartTask(harness.OnHost("h1", withExclusivity(api.Shared, "ours", c.HeldTask("joiner"))))
	stranger := harness.OnHost("h1", withExclusivity(api.Shared, "theirs", c.QuickTask("stranger")))
	c.Submit(stranger)

	c.Finish("founder")
	checkBlocked(c, stranger, activity.HeldByContext, "joiner")
	if out := c.Billet("why", "stranger"); !strings.Contains(out.Stdout, "joiner") || !strings.Contains(out.Stdout, "ours") {
		t.Errorf("in words, why does not name the context and its task: %+v", out)
	}

	c.Finish("joiner", "stranger")
	c.CheckRanInOrder("joiner", "stranger")
}
