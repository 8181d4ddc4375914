package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

func TestTasksOutlastAGapInTheirAgentsHeartbeats(t *testing.T) {
	t.Parallel()
	for name, outage := range map[string]struct{ begin, end func(*harness.Process) }{
		"agent frozen":  {(*harness.Process).Pause, (*harness.Process).Resume},
		"agent stopped": {(*harness.Process).Stop, (*harness.Process).Start},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, WorkerFlags: []string{"--host-timeout", "3s"}})
			// The pool gives this one up at once, but has no other host for its retry.
			retried := c.HeldTask("retried")
			retried.Retries = 1
			retried.LostAfter = new(api.Duration(0))
			dependent := c.QuickTask("dependent")
			dependent.After = []string{"ends-meanwhile"}
			long := c.StartTask(c.HeldTask("long"))
			c.StartTask(c.HeldTask("ends-meanwhile"))
			c.StartTask(retried)
			c.Submit(dependent)

			outage.begin(c.Agents["h1"])
			c.AwaitHost("h1", api.HostLost)
			c.AwaitState("retried", api.Pending)
			if status := c.Status("long"); status.State != api.Running || !status.Unreachable {
				t.Errorf("during the gap, the status is %+v", status)
			}
			if out := c.Billet("why", "long"); !strings.Contains(out.Stdout, "unreachable") {
				t.Errorf("billet why gives %+v", out)
			}
			c.Release("ends-meanwhile", "retried")
			c.AwaitMark("end", "ends-meanwhile")
			c.AwaitMark("end", "retried")
			outage.end(c.Agents["h1"])

			c.AwaitState("dependent", api.Succeeded)
			c.AwaitState("retried", api.Succeeded)
			if status := c.Status("long"); status.Unreachable || !long.Alive() {
				t.Errorf("after the gap, the status is %+v, and the process alive: %t", status, long.Alive())
			}
			c.Finish("long")
			if starts := slices.DeleteFunc(c.Marks(), func(m harness.Mark) bool { return m.Word != "start" }); len(starts) != 4 {
				t.Errorf("four tasks made these starts: %+v", starts)
			}
		})
	}
}

func TestDrainingALostHostEndsTheWait(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, WorkerFlags: []string{"--host-timeout", "3s"}})
	c.StartTask(c.HeldTask("long"))
	c.Agents["h1"].Kill()
	c.AwaitHost("h1", api.HostLost)
	if out := c.Billet("drain", "h1"); out.Code != 0 || c.Status("long").State != api.Lost {
		t.Errorf("billet drain gives %+v, and the task is %+v", out, c.Status("long"))
	}
	c.Release("long")
}

func TestADrainingHostsTasksOutlastAGapAndATakeover(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, WorkerFlags: []string{"--host-timeout", "3s"}})
	c.StartTask(c.HeldTask("long"))
	c.Agents["h1"].Pause()
	// A drain that came after the host was lost would end the task, so this starts no program.
	c.Drain("h1")
	expect.Eventually(t, func() error { return expect.That(c.Status("long").Unreachable, "the task is %+v", c.Status("long")) })
	c.Server.Stop()
	c.Server.Start()
	expect.Eventually(t, func() error {
		out := c.Billet("drain", "--detach", "--deadline", "2h", "h1")
		return expect.That(strings.Contains(out.Stdout, "is unreachable"), "billet drain gives %+v", out)
	})
	c.Agents["h1"].Resume()
	c.Finish("long")
}

func TestWhyShowsThePauseBeforeARetry(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	c.Billet("run", "--detach", "--id", "flaky", "--retries", "1", "--retry-delay", "1m", "--", "false")
	expect.Eventually(t, func() error {
		out := c.Billet("why", "-o", "json", "flaky")
		return expect.That(strings.Contains(out.Stdout, "retry-delay"), "billet why gives %+v", out)
	})
}

func TestAnAgentReportsItsKillGrace(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, AgentFlags: []string{"--kill-grace", "45s"}})
	if out := c.Billet("hosts", "-o", "json"); !regexp.MustCompile(`"kill_grace": ?"45s"`).MatchString(out.Stdout) {
		t.Errorf("billet hosts gives %+v", out)
	}
}

func TestRetriesPauseForLongerEachTime(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	if out := c.Billet("run", "--id", "flaky", "--retries", "10", "--", "sh", "-c", `[ "$BILLET_ATTEMPT" = 3 ]`); out.Code != 0 {
		t.Fatalf("%+v", out)
	}
	var failed time.Time
	pause := time.Second
	for _, e := range c.Events("flaky").OfTask("flaky") {
		switch {
		case e.Kind == api.EventRetrying:
			failed = e.Time
		case e.Kind == api.EventAssigned && e.Attempt > 1:
			if got := e.Time.Sub(failed); got < pause {
				t.Errorf("attempt %d came after %s, want at least %s", e.Attempt, got, pause)
			}
			pause *= 2
		}
	}
	if pause != 4*time.Second {
		t.Errorf("the task was not retried twice")
	}
}
