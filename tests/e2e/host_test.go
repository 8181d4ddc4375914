package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/harness"
)

func TestLostHost(t *testing.T) {
	t.Parallel()
	// Either way the agent falls silent while its tasks run on.
	for name, outage := range map[string]struct{ begin, end func(*harness.Process) }{
		"agent frozen": {(*harness.Process).Pause, (*harness.Process).Resume},
		"agent killed": {(*harness.Process).Kill, (*harness.Process).Start},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.Start(t, harness.Config{
				Hosts:       1,
				WorkerFlags: []string{"--host-timeout", "3s"},
				AgentFlags:  []string{"--kill-grace", "1s"},
			})
			// These two are slow to stop, so a host that took work too early would show it.
			once := c.StubbornTask("once")
			twice := c.StubbornTask("twice")
			twice.Retries = 1
			once.LostAfter = new(api.Duration(0))
			twice.LostAfter = new(api.Duration(0))
			stale := []harness.Mark{c.StartTask(once), c.StartTask(twice)}

			outage.begin(c.Agents["h1"])
			c.AwaitHost("h1", api.HostLost)
			if status := c.AwaitState("once", api.Lost); !strings.Contains(status.Reason, "h1") || status.ExitCode != nil {
				t.Errorf("the lost task's status is %+v", status)
			}
			spare := c.AddAgent()
			if status := c.AwaitState("twice", api.Running); status.Host != spare || status.Attempt != 2 {
				t.Errorf("the retried task's status is %+v", status)
			}
			if !stale[0].Alive() || !stale[1].Alive() {
				t.Fatal("the first attempts have ended without their agent")
			}

			c.Submit(harness.OnHost("h1", c.ScriptTask("newcomer", harness.HasEnded(stale[0])+" && "+harness.HasEnded(stale[1]))))
			outage.end(c.Agents["h1"])
			c.AwaitState("newcomer", api.Succeeded)
			c.Finish("twice")

			h := c.Events("once", "twice")
			for id, want := range map[string][]api.EventKind{
				"once":  {api.EventAssigned, api.EventStarted, api.EventLost},
				"twice": {api.EventAssigned, api.EventStarted, api.EventRetrying, api.EventAssigned, api.EventStarted, api.EventSucceeded},
			} {
				if diff := cmp.Diff(want, h.OfTask(id).Kinds()); diff != "" {
					t.Errorf("the events of %q (-want +got):\n%s", id, diff)
				}
			}
			marks := c.Marks()
			if ends := marks.Where("end", "twice"); len(marks.Where("start", "once")) != 1 || len(ends) != 1 || ends[0].Attempt != 2 {
				t.Errorf("want one start of one task, and an end of only the other's second attempt: %+v", marks)
			}
		})
	}
}

func TestAgentRestartedUnderRunningTasks(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*harness.Process){"stopped": (*harness.Process).Stop, "killed": (*harness.Process).Kill} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.Start(t, harness.Config{})
			survivor := c.StartTask(harness.OnHost("h1", c.ScriptTask("outlives", "echo before; mark start; hold; echo after; mark end")))
			c.StartTask(harness.OnHost("h1", c.ScriptTask("ends-meanwhile", "mark start; hold; mark end; exit 7")))

			end(c.Agents["h1"])
			c.Release("ends-meanwhile")
			c.AwaitMark("end", "ends-meanwhile")
			c.Submit(harness.OnHost("h1", withExclusivity(api.Exclusive, "", c.QuickTask("next"))))
			c.Agents["h1"].Start()

			checkExitCode(t, c.AwaitState("ends-meanwhile", api.Failed), 7)
			if state := c.Status("outlives").State; state != api.Running || !survivor.Alive() {
				t.Errorf("the task is %s, and its process alive: %t", state, survivor.Alive())
			}
			c.Finish("outlives")
			c.CheckRanOnce("outlives", "next")
			c.CheckRanInOrder("outlives", "next")
			if out := c.Billet("logs", "outlives"); out.Stdout != "before\nafter\n" {
				t.Errorf("billet logs gives %+v", out)
			}
		})
	}
}

func TestGPUsAreNotHandedOutTwiceAcrossWorkerRestarts(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{})
	c.AddAgent("--capacity", "gpu=8")
	asking := func(devices api.Quantity, task api.Task) api.Task {
		task.Resources = api.Resources{api.GPU: devices * api.Device}
		return task
	}

	var taken []string
	for i, devices := range []api.Quantity{2, 2, 4} {
		if i > 0 {
			// With no worker left standing, the next writer has only the ledger to go by.
			for _, w := range c.Workers {
				w.Stop()
			}
			for _, w := range c.Workers {
				w.Start()
			}
			c.AwaitWorkers()
		}
		visible := strings.Split(c.StartTask(asking(devices, c.HeldTask(fmt.Sprint("train-", i)))).GPUs, ",")
		if len(visible) != int(devices) {
			t.Errorf("a task that asked for %d devices sees %v", devices, visible)
		}
		taken = append(taken, visible...)
	}
	slices.Sort(taken)
	if strings.Join(taken, "") != "01234567" {
		t.Errorf("the three tasks see the devices %v, want each of the eight once", taken)
	}

	c.Submit(asking(2, c.QuickTask("ninth")))
	if state := c.Status("ninth").State; state != api.Pending {
		t.Errorf("with every device taken, a further task is %s", state)
	}
	c.Finish("train-1", "ninth")
	c.CheckRanInOrder("train-1", "ninth")
	if got, freed := c.AwaitMark("start", "ninth").GPUs, c.AwaitMark("start", "train-1").GPUs; got != freed {
		t.Errorf("the waiting task got the devices %s, but %s were freed", got, freed)
	}
}
