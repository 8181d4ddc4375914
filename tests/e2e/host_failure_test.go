package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

func TestTwentyHostsKeepTheirTasksThroughAnOutage(t *testing.T) {
	t.Parallel()
	const timeout = 4 * time.Second
	c := harness.Start(t, harness.Config{Hosts: 20, WorkerFlags: []string{"--host-timeout", timeout.String()}})
	var ids []string
	for host := range c.Agents {
		task := c.ScriptTask("on-"+host, "mark start; exec sleep 600")
		if host == "h1" {
			task = c.HeldTask(task.ID)
		}
		task.Retries = 1
		ids = append(ids, task.ID)
		c.Submit(harness.OnHost(host, task))
	}
	for _, id := range ids {
		c.AwaitState(id, api.Running)
	}

	// The outage is the input here: it has to last longer than the host timeout.
	c.Server.Pause()
	outageOver := time.After(timeout + time.Second)
	c.Release("on-h1")
	c.AwaitMark("end", "on-h1")
	<-outageOver
	c.Server.Resume()

	c.AwaitState("on-h1", api.Succeeded)
	for host := range c.Agents {
		c.Submit(harness.OnHost(host, c.QuickTask("after-"+host)))
	}
	for host := range c.Agents {
		c.AwaitState("after-"+host, api.Succeeded)
		if host == "h1" {
			continue
		}
		status := c.Status("on-" + host)
		if status.State != api.Running || status.Attempt != 1 || !c.AwaitMark("start", status.ID).Alive() {
			t.Errorf("%s was disturbed: %+v", status.ID, status)
		}
	}
}

func TestHostsThatVanishTogetherKeepTheirTasks(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Hosts: 4, WorkerFlags: []string{"--host-timeout", "3s"}})
	gone := []string{"h1", "h2", "h3"}
	for _, host := range gone {
		c.StartTask(harness.OnHost(host, c.HeldTask(host)))
	}
	for _, host := range gone {
		c.Agents[host].Pause()
	}
	for _, host := range gone {
		if status := c.AwaitHost(host, api.HostLost); !strings.Contains(status.Reason, "its work is kept") || status.Tasks != 1 {
			t.Errorf("the host's status is %+v", status)
		}
	}
	for _, host := range gone {
		c.Agents[host].Resume()
	}
	c.Finish(gone...)
	c.CheckRanOnce(gone...)
}

func TestAFlappingHostGetsNoWorkUntilItIsStable(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Hosts: 1, WorkerFlags: []string{"--host-timeout", "1s"}})
	for range 5 {
		c.Agents["h1"].Pause()
		c.AwaitHost("h1", api.HostLost)
		c.Agents["h1"].Resume()
		expect.Eventually(t, func() error {
			if out := c.Billet("hosts", "-o", "json"); out.Code != 0 || strings.Contains(out.Stdout, `"lost"`) {
				return fmt.Errorf("the host is not back: %s", out.Stdout)
			}
			return nil
		})
	}
	c.Submit(c.QuickTask("waits"))
	out := c.Billet("hosts")
	if !strings.Contains(out.Stdout, "quarantined") || !strings.Contains(out.Stdout, "it was lost 4 times") {
		t.Errorf("billet hosts gives %+v", out)
	}
	c.AwaitState("waits", api.Succeeded)
	kinds := c.Events("waits").OfKind(api.EventHostReleased, api.EventAssigned).Kinds()
	if len(kinds) != 2 || kinds[0] != api.EventHostReleased {
		t.Errorf("want the host's release and then the assignment, got %v", kinds)
	}
}

func TestAHostThatFailsEverythingIsSetAsideAndABadCommandSidelinesNone(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Hosts: 4})

	bad := c.ScriptTask("bad", "exit 1")
	bad.Count = 60
	c.Submit(bad)
	c.AwaitState("bad", api.Failed)
	if set := c.Events("bad.59").OfKind(api.EventHostQuarantined); len(set) > 0 {
		t.Errorf("a bad command has sidelined a host: %+v", set)
	}

	good := c.ScriptTask("good", `[ "$BILLET_HOST" != h1 ]`)
	good.Count = 200
	good.Retries = 1
	c.Submit(good)
	c.AwaitState("good", api.Succeeded)
	h := c.Events("good.199")
	if set := h.OfKind(api.EventHostQuarantined); len(set) == 0 || set[0].Host != "h1" || set[len(set)-1].Host != "h1" {
		t.Errorf("want h1 set aside, got %+v", set)
	}
	// It has four slots, and each may be filled again before its failures are judged.
	if failures := len(h.OfKind(api.EventRetrying)); failures > 4*harness.CoresPerHost {
		t.Errorf("the bad host failed %d tasks", failures)
	}

	c.AwaitHost("h1", api.HostQuarantined)
	if out := c.Billet("drain", "--undo", "h1"); out.Code != 0 {
		t.Errorf("billet drain --undo gives %+v", out)
	}
	if out := c.Billet("hosts"); out.Code != 0 || strings.Contains(out.Stdout, string(api.HostQuarantined)) {
		t.Errorf("after billet drain --undo, billet hosts gives %+v", out)
	}
}
