package tests

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

func as(kind api.Exclusivity, context string, task api.Task) api.Task {
	task.Exclusivity, task.Context = kind, context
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
	// The arriving task's context is "ours". A row has its fate as each of the kinds.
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
	c := startCluster(t, setup{})
	for i, row := range rows {
		for j, kind := range kinds {
			passed := t.Run(row.host+"/"+string(kind), func(t *testing.T) {
				c, host := c.in(t), fmt.Sprintf("h%d", j+1)
				occupant := on(host, as(row.occupant, row.context, c.held(fmt.Sprintf("occupant-%d-%d", i, j))))
				arrival := on(host, as(kind, "ours", c.held(fmt.Sprintf("arrival-%d-%d", i, j))))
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

func checkTakesHost(c *cluster, task api.Task) {
	host := c.awaitHost(c.run(task).host, api.HostUp)
	var wantTask, wantContext string
	if task.Exclusivity == api.Exclusive {
		wantTask = task.ID
	}
	if task.Exclusivity == api.ContextExclusive {
		wantContext = task.Context
	}
	if host.HeldByTask != wantTask || host.HeldByContext != wantContext {
		c.t.Errorf("the host is held by task %q and context %q, want %q and %q", host.HeldByTask, host.HeldByContext, wantTask, wantContext)
	}
	c.finish(task.ID)
}

func checkRunsBeside(c *cluster, occupant, arrival api.Task) {
	first, second := c.run(occupant), c.run(arrival)
	if first.host != second.host || !first.alive() || !second.alive() {
		c.t.Errorf("the two do not run side by side: %+v and %+v", first, second)
	}
	c.finish(occupant.ID, arrival.ID)
}

func checkWaitsFor(c *cluster, occupant, arrival api.Task, code activity.Code) {
	c.run(occupant)
	c.submit(arrival)
	checkBlocked(c, arrival, code, occupant.ID)
	c.finish(occupant.ID, arrival.ID)
	c.checkSuccession(occupant.ID, arrival.ID)
}

// checkBlocked checks what `billet why` says of a task that is pinned to a host.
func checkBlocked(c *cluster, task api.Task, code activity.Code, blocker string) {
	c.t.Helper()
	out := c.billet("why", "-o", "json", task.ID)
	var why activity.Explanation
	if err := json.Unmarshal([]byte(out.stdout), &why); err != nil {
		c.t.Fatalf("billet why: %v: %+v", err, out)
	}
	if why.State != api.Pending || why.WaitingHelps == nil || !*why.WaitingHelps {
		c.t.Fatalf("%s should be waiting with hope: %s", task.ID, out.stdout)
	}
	if !slices.ContainsFunc(why.Reasons, func(r activity.Reason) bool { return r.Code == code && slices.Contains(r.Hosts, task.Zone) }) {
		c.t.Errorf("no reason is %s on %s: %s", code, task.Zone, out.stdout)
	}
	if len(why.Nearest) == 0 || why.Nearest[0].Host != task.Zone ||
		!slices.ContainsFunc(why.Nearest[0].Holders, func(h activity.Holder) bool { return h.Task == blocker }) {
		c.t.Errorf("the nearest host is not %s, held up by %s: %s", task.Zone, blocker, out.stdout)
	}
}

func TestSharedTaskProlongsItsContextsHold(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{})
	c.run(on("h1", as(api.ContextExclusive, "ours", c.held("founder"))))
	c.run(on("h1", as(api.Shared, "ours", c.held("joiner"))))
	stranger := on("h1", as(api.Shared, "theirs", c.quick("stranger")))
	c.submit(stranger)

	c.finish("founder")
	checkBlocked(c, stranger, activity.HeldByContext, "joiner")
	if out := c.billet("why", "stranger"); !strings.Contains(out.stdout, "joiner") || !strings.Contains(out.stdout, "ours") {
		t.Errorf("in words, why does not name the context and its task: %+v", out)
	}

	c.finish("joiner", "stranger")
	c.checkSuccession("joiner", "stranger")
}
