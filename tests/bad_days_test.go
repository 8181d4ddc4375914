package tests

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

func TestTwentyHostsKeepTheirTasksThroughAnOutage(t *testing.T) {
	t.Parallel()
	const timeout = 4 * time.Second
	c := startCluster(t, setup{hosts: 20, workerFlags: []string{"--host-timeout", timeout.String()}})
	var ids []string
	for host := range c.agents {
		task := c.script("on-"+host, "mark start; exec sleep 600")
		if host == "h1" {
			task = c.held(task.ID)
		}
		task.Retries, ids = 1, append(ids, task.ID)
		c.submit(on(host, task))
	}
	for _, id := range ids {
		c.await(id, api.Running)
	}

	c.server.pause()
	back := time.After(timeout + time.Second)
	c.release("on-h1")
	c.awaitMark("end", "on-h1")
	<-back
	c.server.resume()

	c.await("on-h1", api.Succeeded)
	for host := range c.agents {
		c.submit(on(host, c.quick("after-"+host)))
	}
	for host := range c.agents {
		c.await("after-"+host, api.Succeeded)
		if id := "on-" + host; host != "h1" && (c.status(id).State != api.Running || c.status(id).Attempt != 1 || !c.awaitMark("start", id).alive()) {
			t.Errorf("%s was disturbed: %+v", id, c.status(id))
		}
	}
}

func TestHostsThatVanishTogetherKeepTheirTasks(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{hosts: 4, workerFlags: []string{"--host-timeout", "3s"}})
	gone := []string{"h1", "h2", "h3"}
	for _, host := range gone {
		c.run(on(host, c.held(host)))
	}
	for _, host := range gone {
		c.agents[host].pause()
	}
	for _, host := range gone {
		if status := c.awaitHost(host, api.HostLost); !strings.Contains(status.Reason, "its work is kept") || status.Tasks != 1 {
			t.Errorf("the host's status is %+v", status)
		}
	}
	for _, host := range gone {
		c.agents[host].resume()
	}
	c.finish(gone...)
	c.checkRanOnce(gone...)
}

func TestAFlappingHostGetsNoWorkUntilItIsStable(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{hosts: 1, workerFlags: []string{"--host-timeout", "1s"}})
	for range 5 {
		c.agents["h1"].pause()
		c.awaitHost("h1", api.HostLost)
		c.agents["h1"].resume()
		eventually(t, func() error {
			if out := c.billet("hosts", "-o", "json"); strings.Contains(out.stdout, `"lost"`) {
				return fmt.Errorf("the host is not back: %s", out.stdout)
			}
			return nil
		})
	}
	c.submit(c.quick("waits"))
	if out := c.billet("hosts"); !strings.Contains(out.stdout, "quarantined") || !strings.Contains(out.stdout, "it was lost 4 times") {
		t.Errorf("billet hosts gives %+v", out)
	}
	c.await("waits", api.Succeeded)
	kinds := c.events("waits").ofKind(api.EventHostReleased, api.EventAssigned).kinds()
	if len(kinds) != 2 || kinds[0] != api.EventHostReleased {
		t.Errorf("want the host's release and then the assignment, got %v", kinds)
	}
}

func TestAHostThatFailsEverythingIsSetAsideAndABadCommandSidelinesNone(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{hosts: 4})

	bad := c.script("bad", "exit 1")
	bad.Count = 60
	c.submit(bad)
	c.await("bad", api.Failed)
	if set := c.events("bad.59").ofKind(api.EventHostQuarantined); len(set) > 0 {
		t.Errorf("a bad command has sidelined a host: %+v", set)
	}

	good := c.script("good", `[ "$BILLET_HOST" != h1 ]`)
	good.Count, good.Retries = 200, 1
	c.submit(good)
	c.await("good", api.Succeeded)
	h := c.events("good.199")
	if set := h.ofKind(api.EventHostQuarantined); len(set) == 0 || set[0].Host != "h1" || set[len(set)-1].Host != "h1" {
		t.Errorf("want h1 set aside, got %+v", set)
	}
	// It has four slots, and each may be filled again before its failures are judged.
	if failures := len(h.ofKind(api.EventRetrying)); failures > 4*slotsPerHost {
		t.Errorf("the bad host failed %d tasks", failures)
	}

	c.awaitHost("h1", api.HostQuarantined)
	if out := c.billet("drain", "--undo", "h1"); out.code != 0 {
		t.Errorf("billet drain --undo gives %+v", out)
	}
	if out := c.billet("hosts"); strings.Contains(out.stdout, string(api.HostQuarantined)) {
		t.Errorf("after billet drain --undo, billet hosts gives %+v", out)
	}
}
