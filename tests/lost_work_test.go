package tests

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

func TestTasksOutlastAGapInTheirAgentsHeartbeats(t *testing.T) {
	t.Parallel()
	for name, outage := range map[string]struct{ begin, end func(*process) }{
		"agent frozen":  {(*process).pause, (*process).resume},
		"agent stopped": {(*process).stop, (*process).start},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, setup{embedded: true, hosts: 1, workerFlags: []string{"--host-timeout", "3s"}})
			// The pool gives this one up at once, but has no other host for its retry.
			retried := c.held("retried")
			retried.Retries, retried.LostAfter = 1, new(api.Duration(0))
			dependent := c.quick("dependent")
			dependent.After = []string{"ends-meanwhile"}
			long := c.run(c.held("long"))
			c.run(c.held("ends-meanwhile"))
			c.run(retried)
			c.submit(dependent)

			outage.begin(c.agents["h1"])
			c.awaitHost("h1", api.HostLost)
			c.await("retried", api.Pending)
			if status := c.status("long"); status.State != api.Running || !status.Unreachable {
				t.Errorf("during the gap, the status is %+v", status)
			}
			if out := c.billet("why", "long"); !strings.Contains(out.stdout, "unreachable") {
				t.Errorf("billet why gives %+v", out)
			}
			c.release("ends-meanwhile", "retried")
			c.awaitMark("end", "ends-meanwhile")
			c.awaitMark("end", "retried")
			outage.end(c.agents["h1"])

			c.await("dependent", api.Succeeded)
			c.await("retried", api.Succeeded)
			if status := c.status("long"); status.Unreachable || !long.alive() {
				t.Errorf("after the gap, the status is %+v, and the process alive: %t", status, long.alive())
			}
			c.finish("long")
			if starts := slices.DeleteFunc(c.marks(), func(m mark) bool { return m.word != "start" }); len(starts) != 4 {
				t.Errorf("four tasks made these starts: %+v", starts)
			}
		})
	}
}

func TestDrainingALostHostEndsTheWait(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1, workerFlags: []string{"--host-timeout", "3s"}})
	c.run(c.held("long"))
	c.agents["h1"].kill()
	c.awaitHost("h1", api.HostLost)
	if out := c.billet("drain", "h1"); out.code != 0 || c.status("long").State != api.Lost {
		t.Errorf("billet drain gives %+v, and the task is %+v", out, c.status("long"))
	}
	c.release("long")
}

func TestADrainingHostsTasksOutlastAGapAndATakeover(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1, workerFlags: []string{"--host-timeout", "3s"}})
	c.run(c.held("long"))
	c.agents["h1"].pause()
	c.billet("drain", "--detach", "h1")
	eventually(t, func() error { return unless(c.status("long").Unreachable, "the task is %+v", c.status("long")) })
	c.server.stop()
	c.server.start()
	eventually(t, func() error {
		out := c.billet("drain", "--detach", "--deadline", "2h", "h1")
		return unless(strings.Contains(out.stdout, "is unreachable"), "billet drain gives %+v", out)
	})
	c.agents["h1"].resume()
	c.finish("long")
}

func TestWhyShowsThePauseBeforeARetry(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1})
	c.billet("run", "--detach", "--id", "flaky", "--retries", "1", "--retry-delay", "1m", "--", "false")
	eventually(t, func() error {
		out := c.billet("why", "-o", "json", "flaky")
		return unless(strings.Contains(out.stdout, "retry-delay"), "billet why gives %+v", out)
	})
}

func TestAnAgentReportsItsKillGrace(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1, agentFlags: []string{"--kill-grace", "45s"}})
	if out := c.billet("hosts", "-o", "json"); !regexp.MustCompile(`"kill_grace": ?"45s"`).MatchString(out.stdout) {
		t.Errorf("billet hosts gives %+v", out)
	}
}

func TestRetriesPauseForLongerEachTime(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1})
	if out := c.billet("run", "--id", "flaky", "--retries", "10", "--", "sh", "-c", `[ "$BILLET_ATTEMPT" = 3 ]`); out.code != 0 {
		t.Fatalf("%+v", out)
	}
	var failed time.Time
	pause := time.Second
	for _, e := range c.events("flaky").of("flaky") {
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
