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

func (c *cluster) configure(s api.Settings) {
	c.t.Helper()
	c.persist(func() error { return c.client.ApplySettings(c.context(), s) })
}

// checkIdle checks that no host and no queue is charged with anything.
func (c *cluster) checkIdle() {
	c.t.Helper()
	unused := func(name string, u activity.Usage) {
		for resource, q := range u.Resources {
			if q != 0 {
				c.t.Errorf("%s is still charged with %s %s", name, resource, q.Text(resource))
			}
		}
		if u.Tasks != 0 {
			c.t.Errorf("%s is still charged with %d tasks", name, u.Tasks)
		}
	}
	for h, err := range c.client.Hosts(c.context()) {
		must(c.t, err)
		unused("host "+h.ID, activity.Usage{Tasks: h.Tasks, Resources: h.Used})
	}
	for q, err := range c.client.Queues(c.context()) {
		must(c.t, err)
		for _, u := range []activity.Usage{q.Active, q.Reserved, q.Waiting} {
			unused("queue "+q.Path, u)
		}
		if q.Share != nil && *q.Share != 0 {
			c.t.Errorf("queue %s still has a share of %v", q.Path, *q.Share)
		}
	}
}

func TestTwoGangsTakeTurnsThroughATakeover(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{hosts: 4})
	const size = 3
	for _, name := range []string{"first", "second"} {
		gang := c.script(name, `mark "$BILLET_INDEX $BILLET_RANK $BILLET_GANG_SIZE $BILLET_GANG_HOSTS"; mark start; hold; mark end`)
		gang.Context, gang.Gang, gang.Count, gang.Resources = name, name, size, api.Resources{api.CPU: slotsPerHost * api.Core}
		// Neither submission waits for a decision, so they are in the inbox together.
		data, err := json.Marshal(api.Document{Tasks: []api.Task{gang}})
		must(t, err)
		_, err = c.js.Publish(c.context(), pool.Submit(clientName), data)
		must(t, err)
	}
	members := func(gang string) (ids, hosts []string) {
		for rank := range size {
			id := api.MemberID(gang, rank)
			ids, hosts = append(ids, id), append(hosts, c.awaitMark("start", id).host)
		}
		for rank, id := range ids {
			if want := fmt.Sprintf("%d %[1]d %d %s", rank, size, strings.Join(hosts, ",")); len(c.marks().where(want, id)) != 1 {
				t.Errorf("%s was not told the index, rank, size and hosts %q", id, want)
			}
		}
		return ids, hosts
	}
	first, _ := members("first")
	c.finish(first[0])
	c.writer().stop()
	c.writer()

	// Two hosts are empty now, and the other worker decides.
	if counts := c.status("second").Counts; counts[api.Pending] != size {
		t.Fatalf("with room for two of its members, the second gang is %v", counts)
	}
	c.finish(first[1:]...)
	second, hosts := members("second")
	if slices.Sort(hosts); len(slices.Compact(hosts)) != size {
		t.Errorf("the second gang shares hosts: %v", hosts)
	}
	c.finish(second...)
	for _, id := range slices.Concat(first, second) {
		if starts := c.marks().where("start", id); len(starts) != 1 {
			t.Errorf("%s started %d times", id, len(starts))
		}
	}
	c.checkIdle()

	// Both contexts have ended, and the first was placed by a worker that is gone.
	for _, name := range []string{"first", "second"} {
		var views []activity.View
		got := c.billet("activity", name, "--request", name, "-o", "json")
		if err := json.Unmarshal([]byte(got.stdout), &views); err != nil || got.code != 0 {
			t.Fatalf("billet activity %s: %+v", name, got)
		}
		if !slices.ContainsFunc(views, func(v activity.View) bool { return v.Allocations.Count == size }) {
			t.Errorf("no record of %s places the whole gang:\n%s", name, got.stdout)
		}
	}
}

func TestPreemptedTaskRunsAgainWithoutRetries(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1})
	c.configure(api.Settings{
		Queues:     []api.Queue{{Name: "lender"}, {Name: "borrower"}},
		Preemption: api.Preemption{Enabled: true, Grace: new(api.Duration(0))},
	})
	victim, owner := c.held("victim"), c.quick("owner")
	victim.Queue, victim.Preemptible, victim.Count = "borrower", true, slotsPerHost
	owner.Queue = "lender"
	c.submit(victim)
	var ids []string
	for i := range slotsPerHost {
		ids = append(ids, c.awaitMark("start", api.MemberID("victim", i)).task)
	}
	c.submit(owner)
	c.await("owner", api.Succeeded)
	c.finish(ids...)

	var preempted []string
	h := c.events(ids...)
	for _, id := range ids {
		if starts := c.marks().where("start", id); len(starts) > 1 {
			preempted = append(preempted, id)
			if len(starts) != 2 || starts[1].attempt != 2 || !slices.Contains(h.of(id).kinds(), api.EventPreempting) {
				t.Errorf("%s started %d times, with the events %v", id, len(starts), h.of(id).kinds())
			}
		}
	}
	if len(preempted) != 1 {
		t.Errorf("for one core, the tasks %v ran again", preempted)
	}
	c.checkIdle()
}

func TestEveryRetryGetsAllTheGPUsAndLeavesNothingCharged(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1, agentFlags: []string{"--capacity", "gpu=4"}})
	task := c.script("crashing", "mark start; exit 1")
	task.Resources, task.Retries = api.Resources{api.GPU: 4 * api.Device}, 50
	task.RetryDelay = new(api.Duration(0))
	c.submit(task)
	c.await(task.ID, api.Failed)
	starts := c.marks().where("start", task.ID)
	if len(starts) != 1+task.Retries {
		t.Errorf("it ran %d times", len(starts))
	}
	for _, m := range starts {
		if m.gpus != "0,1,2,3" {
			t.Errorf("attempt %d saw the devices %q", m.attempt, m.gpus)
		}
	}
	c.checkIdle()
}
