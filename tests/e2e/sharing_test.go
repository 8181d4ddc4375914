package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

func TestTwoGangsTakeTurnsThroughATakeover(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Hosts: 4})
	const size = 3
	for _, name := range []string{"first", "second"} {
		gang := c.ScriptTask(name, `mark "$BILLET_INDEX $BILLET_RANK $BILLET_GANG_SIZE $BILLET_GANG_HOSTS"; mark start; hold; mark end`)
		gang.Context = name
		gang.Gang = name
		gang.Count = size
		gang.Resources = api.Resources{api.CPU: harness.CoresPerHost * api.Core}
		// Neither submission waits for a decision, so they are in the inbox together.
		data, err := json.Marshal(api.Document{Tasks: []api.Task{gang}})
		expect.NoError(t, err)
		_, err = c.JS.Publish(c.Context(), pool.Submit(harness.ClientName), data)
		expect.NoError(t, err)
	}
	members := func(gang string) (ids, hosts []string) {
		for rank := range size {
			id := api.MemberID(gang, rank)
			ids = append(ids, id)
			hosts = append(hosts, c.AwaitMark("start", id).Host)
		}
		for rank, id := range ids {
			if want := fmt.Sprintf("%d %[1]d %d %s", rank, size, strings.Join(hosts, ",")); len(c.Marks().Where(want, id)) != 1 {
				t.Errorf("%s was not told the index, rank, size and hosts %q", id, want)
			}
		}
		return ids, hosts
	}
	first, _ := members("first")
	c.Finish(first[0])
	c.Writer().Stop()
	c.Writer()

	// Two hosts are empty now, and the other worker decides.
	if counts := c.Status("second").Counts; counts[api.Pending] != size {
		t.Fatalf("with room for two of its members, the second gang is %v", counts)
	}
	c.Finish(first[1:]...)
	second, hosts := members("second")
	slices.Sort(hosts)
	if len(slices.Compact(hosts)) != size {
		t.Errorf("the second gang shares hosts: %v", hosts)
	}
	c.Finish(second...)
	c.CheckStartedOnce(slices.Concat(first, second)...)
	c.CheckIdle()

	// Both contexts have ended, and the first was placed by a worker that is gone.
	for _, name := range []string{"first", "second"} {
		var views []activity.View
		got := c.Billet("activity", name, "--request", name, "-o", "json")
		if err := json.Unmarshal([]byte(got.Stdout), &views); err != nil || got.Code != 0 {
			t.Fatalf("billet activity %s: %+v", name, got)
		}
		if !slices.ContainsFunc(views, func(v activity.View) bool { return v.Allocations.Count == size }) {
			t.Errorf("no record of %s places the whole gang:\n%s", name, got.Stdout)
		}
	}
}

func TestPreemptedTaskRunsAgainWithoutRetries(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	c.ApplySettings(api.Settings{
		Queues:     []api.Queue{{Name: "lender"}, {Name: "borrower"}},
		Preemption: api.Preemption{Enabled: true, Grace: new(api.Duration(0))},
	})
	victim := c.HeldTask("victim")
	owner := c.QuickTask("owner")
	victim.Queue = "borrower"
	victim.Preemptible = true
	victim.Count = harness.CoresPerHost
	owner.Queue = "lender"
	c.Submit(victim)
	var ids []string
	for i := range harness.CoresPerHost {
		ids = append(ids, c.AwaitMark("start", api.MemberID("victim", i)).Task)
	}
	c.Submit(owner)
	c.AwaitState("owner", api.Succeeded)
	c.Finish(ids...)

	var preempted []string
	h := c.Events(ids...)
	for _, id := range ids {
		if starts := c.Marks().Where("start", id); len(starts) > 1 {
			preempted = append(preempted, id)
			if len(starts) != 2 || starts[1].Attempt != 2 || !slices.Contains(h.OfTask(id).Kinds(), api.EventPreempting) {
				t.Errorf("%s started %d times, with the events %v", id, len(starts), h.OfTask(id).Kinds())
			}
		}
	}
	if len(preempted) != 1 {
		t.Errorf("for one core, the tasks %v ran again", preempted)
	}
	c.CheckIdle()
}

func TestEveryRetryGetsAllTheGPUsAndLeavesNothingCharged(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, AgentFlags: []string{"--capacity", "gpu=4"}})
	task := c.ScriptTask("crashing", "mark start; exit 1")
	task.Resources = api.Resources{api.GPU: 4 * api.Device}
	task.Retries = 50
	task.RetryDelay = new(api.Duration(0))
	c.Submit(task)
	c.AwaitState(task.ID, api.Failed)
	starts := c.Marks().Where("start", task.ID)
	if len(starts) != 1+task.Retries {
		t.Errorf("it ran %d times", len(starts))
	}
	for _, m := range starts {
		if m.GPUs != "0,1,2,3" {
			t.Errorf("attempt %d saw the devices %q", m.Attempt, m.GPUs)
		}
	}
	c.CheckIdle()
}
