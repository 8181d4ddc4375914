package e2e

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

func awaitForgotten(c *harness.Cluster, id string) {
	c.T.Helper()
	expect.Eventually(c.T, func() error {
		_, err := c.Client.Status(c.Context(), id)
		return expect.That(errors.Is(err, client.ErrNotFound), "the pool still has task %s: %v", id, err)
	})
}

func TestAForgottenFailureStillFailsItsContext(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, WorkerFlags: []string{"--keep-for", "3s"}})
	bad := c.ScriptTask("bad", "exit 1")
	last := c.HeldTask("last")
	bad.Context = "study"
	last.Context = "study"
	c.Submit(bad, last)
	awaitForgotten(c, "bad")
	c.Release("last")
	out := c.Billet("wait", "--context", "study")
	if out.Code != 1 || !strings.Contains(out.Stderr, "1 of 2 tasks did not succeed") {
		t.Errorf("billet wait gives %+v", out)
	}
}

func TestRunTimeIsTheHostsOwn(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	submitted := time.Now()
	c.StartTask(c.HeldTask("brief"))
	array := c.HeldTask("array")
	array.Count = 2
	c.Submit(array)
	c.AwaitState("array.0", api.Running)
	c.AwaitState("array.1", api.Running)
	c.Server.Stop()
	for _, id := range []string{"brief", "array.0", "array.1"} {
		c.Release(id)
		process := c.AwaitMark("end", id)
		expect.Eventually(t, func() error { return expect.That(!process.Alive(), "%s still runs", id) })
	}
	atMost := time.Since(submitted)
	// The outage is the input here: it lasts long enough to show in a time that includes it.
	const slack = time.Second
	time.Sleep(2 * slack)
	c.Server.Start()
	for _, id := range []string{"brief", "array"} {
		status := c.AwaitState(id, api.Succeeded)
		if ran := status.Ended.Sub(*status.Started); ran <= 0 || ran > atMost+slack {
			t.Errorf("%s ran for at most %s, and its status says %s", id, atMost, ran)
		}
	}
}

func TestAnUnknownRequestIsRejected(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	c.StartTask(c.HeldTask("spared"))
	requests := []map[string]any{
		{"v": 1, "suspend": []string{"spared"}},
		{"v": 1, "cancel": []string{"spared"}, "only_if_pending": true},
		{"v": 1},
	}
	for _, request := range requests {
		_, err := c.JS.Publish(c.Context(), pool.Control(harness.ClientName), codec.MustMarshal(request))
		expect.NoError(t, err)
	}
	expect.Eventually(t, func() error {
		rejected := 0
		for _, e := range c.Events() {
			if e.Kind == api.EventRejected && e.Request != 0 {
				rejected++
			}
		}
		return expect.That(rejected == len(requests), "%d requests are rejected", rejected)
	})
	c.Finish("spared")
}

func TestWaitingForAContextLeavesOutOtherOwnersTasks(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	wait := func(client string, code int, stdout, stderr string) {
		t.Helper()
		out := c.Billet("wait", "--client", client, "--context", "bench")
		if out.Code != code || !strings.Contains(out.Stdout, stdout) || !strings.Contains(out.Stderr, stderr) {
			t.Errorf("%s is told %+v", client, out)
		}
	}
	c.Billet("run", "--client", "ann", "--context", "bench", "--", "true")
	c.Billet("run", "--client", "bob", "--context", "bench", "--", "false")
	wait("bob", 1, "has ended: 1 failed\n", "billet tasks --context bench --owner bob\n")
	wait("reader", 1, "1 succeeded, 1 failed\n", "billet tasks --context bench\n")
	if out := c.Billet("run", "--client", "bob", "--context", "bench", "--detach", "--", "sleep", "600"); out.Code != 0 {
		t.Fatalf("billet run gives %+v", out)
	}
	wait("ann", 0, "has ended: 1 succeeded\n", "only the tasks of ann are counted")
}

func TestRunRefusesAUserThatWouldBeIgnored(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	out := c.Billet("run", "--user", "nobody", "--", "id")
	if out.Code != 125 || out.Stdout != "" || !strings.Contains(out.Stderr, "--task-user") {
		t.Errorf("billet run --user gives %+v", out)
	}
}
