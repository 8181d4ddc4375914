package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

func TestDiskRequest(t *testing.T) {
	t.Parallel()
	pool := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	// This host counts its disk in kilobytes.
	counting := pool.AddAgent("--capacity", "disk=2000000000")
	const write = `write() { head -c $(($1 * 1048576)) /dev/urandom >>"$2"; }; `
	asking := func(disk api.Quantity, task api.Task) api.Task {
		task.Resources = api.Resources{api.CPU: 100, api.Disk: disk}
		return task
	}
	detected := pool.AwaitHost("h1", api.HostUp)
	declared := pool.AwaitHost(counting, api.HostUp)
	if !slices.Contains(detected.Enforces, protocol.EnforcesDisk) || slices.Contains(declared.Enforces, protocol.EnforcesDisk) {
		t.Errorf("the hosts enforce %v and %v", detected.Enforces, declared.Enforces)
	}

	t.Run("is booked", func(t *testing.T) {
		c := pool.For(t)
		c.StartTask(harness.OnHost("h1", asking(detected.Capacity[api.Disk], c.HeldTask("all"))))
		c.Submit(harness.OnHost("h1", asking(1<<20, c.QuickTask("more"))))
		expect.Eventually(t, func() error {
			why := c.Billet("why", "more").Stdout
			return expect.That(strings.Contains(why, "1Mi") && strings.Contains(why, "disk"), "billet why says %q", why)
		})
		c.Finish("all")
		c.CheckRanInOrder("all", "more")
	})

	t.Run("is enforced on what a task writes, and not on its inputs", func(t *testing.T) {
		c := pool.For(t)
		expect.NoError(t, os.Mkdir(c.Path("in"), 0o700))
		c.WriteFile("in/data", strings.Repeat("x", 5<<20))
		run := func(script string) harness.Result {
			return c.Billet("run", "--zone", "h1", "--disk", "2Mi", "--in", c.Path("in")+":.", "--", "sh", "-c", write+script)
		}
		checkWhole(t, run("test -s data && write 1 a && echo fits"), "fits\n")
		got := run(`write 1 a; write 2 "$TMPDIR/b"`)
		if got.Code == 0 || !strings.Contains(got.Stderr, "went over its disk request of 2Mi") {
			t.Errorf("got %+v", got)
		}
		if got := c.Billet("run", "--disk", "20", "--", "true"); got.Code == 0 || !strings.Contains(got.Stderr, "with its unit") {
			t.Errorf("a size without a unit gave %+v", got)
		}
	})

	t.Run("as a count, needs a host that declares one and limits nothing", func(t *testing.T) {
		c := pool.For(t)
		c.Submit(
			asking(100, c.ScriptTask("small", write+"write 3 a")),
			harness.OnHost(counting, asking(2_000_000, c.ScriptTask("large", write+"write 3 a"))),
			harness.OnHost("h1", asking(100, c.QuickTask("stray"))))
		for _, id := range []string{"small", "large"} {
			if status := c.AwaitState(id, api.Succeeded); status.Host != counting {
				t.Errorf("%s ran on %s", id, status.Host)
			}
		}
		if why := c.Billet("why", "stray").Stdout; !strings.Contains(why, "give the disk request a unit") {
			t.Errorf("billet why says %q", why)
		}
		c.Cancel("stray")
		service := c.ScriptedService("counted", 4, 0)
		service.Resources = api.Resources{api.Disk: 100}
		c.Deploy(service)
		for _, r := range c.AwaitSettled("counted") {
			if r.Host != counting {
				t.Errorf("a replica is on %s", r.Host)
			}
		}
	})

	t.Run("of a replica changes while it runs", func(t *testing.T) {
		c := pool.For(t)
		service := api.Service{
			Name: "db", Command: []string{"sh", "-c", write + "write 3 data; exec sleep 600"},
			Resources: api.Resources{api.Disk: 64 << 20}, Barred: map[int][]string{0: {counting}},
		}
		c.Deploy(service)
		c.AwaitSettled("db")
		service.Resources = api.Resources{api.Disk: 2 << 20}
		c.Deploy(service)
		expect.Eventually(t, func() error {
			over := func(e api.Event) bool { return strings.Contains(e.Reason, "went over its disk request of 2Mi") }
			return expect.That(slices.ContainsFunc(c.Events(), over), "the replica has not been stopped")
		})
		c.DeleteService("db")
	})
}
