package tests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/pkg/api"
)

func TestLostHost(t *testing.T) {
	t.Parallel()
	// Either way the agent falls silent while its tasks run on.
	for name, outage := range map[string]struct{ begin, end func(*process) }{
		"agent frozen": {(*process).pause, (*process).resume},
		"agent killed": {(*process).kill, (*process).start},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, setup{hosts: 1, workerFlags: []string{"--host-timeout", "3s"}, agentFlags: []string{"--kill-grace", "1s"}})
			// These two are slow to stop, so a host that took work too early would show it.
			once, twice := c.stubborn("once"), c.stubborn("twice")
			twice.Retries = 1
			once.LostAfter, twice.LostAfter = new(api.Duration(0)), new(api.Duration(0))
			stale := []mark{c.run(once), c.run(twice)}

			outage.begin(c.agents["h1"])
			c.awaitHost("h1", api.HostLost)
			if status := c.await("once", api.Lost); !strings.Contains(status.Reason, "h1") || status.ExitCode != nil {
				t.Errorf("the lost task's status is %+v", status)
			}
			spare := c.addAgent()
			if status := c.await("twice", api.Running); status.Host != spare || status.Attempt != 2 {
				t.Errorf("the retried task's status is %+v", status)
			}
			if !stale[0].alive() || !stale[1].alive() {
				t.Fatal("the first attempts have ended without their agent")
			}

			c.submit(on("h1", c.script("newcomer", fmt.Sprintf("! kill -0 %d && ! kill -0 %d", stale[0].pid, stale[1].pid))))
			outage.end(c.agents["h1"])
			c.await("newcomer", api.Succeeded)
			c.finish("twice")

			h := c.events("once", "twice")
			for id, want := range map[string][]api.EventKind{
				"once":  {api.EventAssigned, api.EventStarted, api.EventLost},
				"twice": {api.EventAssigned, api.EventStarted, api.EventRetrying, api.EventAssigned, api.EventStarted, api.EventSucceeded},
			} {
				if diff := cmp.Diff(want, h.of(id).kinds()); diff != "" {
					t.Errorf("the events of %q (-want +got):\n%s", id, diff)
				}
			}
			marks := c.marks()
			if ends := marks.where("end", "twice"); len(marks.where("start", "once")) != 1 || len(ends) != 1 || ends[0].attempt != 2 {
				t.Errorf("want one start of one task, and an end of only the other's second attempt: %+v", marks)
			}
		})
	}
}

func TestAgentRestartedUnderRunningTasks(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*process){"stopped": (*process).stop, "killed": (*process).kill} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, setup{})
			survivor := c.run(on("h1", c.script("outlives", "echo before; mark start; hold; echo after; mark end")))
			c.run(on("h1", c.script("ends-meanwhile", "mark start; hold; mark end; exit 7")))

			end(c.agents["h1"])
			c.release("ends-meanwhile")
			c.awaitMark("end", "ends-meanwhile")
			c.submit(on("h1", as(api.Exclusive, "", c.quick("next"))))
			c.agents["h1"].start()

			checkExitCode(t, c.await("ends-meanwhile", api.Failed), 7)
			if state := c.status("outlives").State; state != api.Running || !survivor.alive() {
				t.Errorf("the task is %s, and its process alive: %t", state, survivor.alive())
			}
			c.finish("outlives")
			c.checkRanOnce("outlives", "next")
			c.checkSuccession("outlives", "next")
			if out := c.billet("logs", "outlives"); out.stdout != "before\nafter\n" {
				t.Errorf("billet logs gives %+v", out)
			}
		})
	}
}

func TestGPUsAreNotHandedOutTwiceAcrossWorkerRestarts(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{})
	c.addAgent("--capacity", "gpu=8")
	asking := func(devices api.Quantity, task api.Task) api.Task {
		task.Resources = api.Resources{api.GPU: devices * api.Device}
		return task
	}

	var taken []string
	for i, devices := range []api.Quantity{2, 2, 4} {
		if i > 0 {
			// With no worker left standing, the next writer has only the ledger to go by.
			for _, w := range c.workers {
				w.stop()
			}
			for _, w := range c.workers {
				w.start()
			}
			c.awaitWorkers()
		}
		visible := strings.Split(c.run(asking(devices, c.held(fmt.Sprint("train-", i)))).gpus, ",")
		if len(visible) != int(devices) {
			t.Errorf("a task that asked for %d devices sees %v", devices, visible)
		}
		taken = append(taken, visible...)
	}
	if slices.Sort(taken); strings.Join(taken, "") != "01234567" {
		t.Errorf("the three tasks see the devices %v, want each of the eight once", taken)
	}

	c.submit(asking(2, c.quick("ninth")))
	if state := c.status("ninth").State; state != api.Pending {
		t.Errorf("with every device taken, a further task is %s", state)
	}
	c.finish("train-1", "ninth")
	c.checkSuccession("train-1", "ninth")
	if got, freed := c.awaitMark("start", "ninth").gpus, c.awaitMark("start", "train-1").gpus; got != freed {
		t.Errorf("the waiting task got the devices %s, but %s were freed", got, freed)
	}
}
