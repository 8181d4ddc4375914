package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// rollback takes a pool back to a copy. keep makes the copy, and revert puts it in place.
func rollback(c *harness.Cluster, keep, revert func()) {
	alone := func(task api.Task) api.Task { return withExclusivity(api.Exclusive, "", task) }
	// In the copy, two tasks wait behind the first.
	c.StartTask(harness.OnHost("h1", alone(c.HeldTask("first"))))
	c.Submit(harness.OnHost("h1", alone(c.QuickTask("ran-since"))), harness.OnHost("h1", alone(c.HeldTask("runs-since"))))
	keep()

	c.Finish("first")
	c.AwaitState("ran-since", api.Succeeded)
	c.AwaitState("runs-since", api.Running)
	c.StartTask(harness.OnHost("h2", alone(c.HeldTask("unheard-of"))))
	revert()

	c.Submit(
		harness.OnHost("h1", c.QuickTask("after-h1")),
		harness.OnHost("h2", c.QuickTask("after-h2")),
		harness.OnHost("h3", c.QuickTask("elsewhere")))
	c.AwaitState("elsewhere", api.Succeeded)
	c.AwaitState("first", api.Succeeded)
	c.AwaitState("ran-since", api.Succeeded)
	c.AwaitState("runs-since", api.Running)
	c.AwaitState("unheard-of", api.Running)
	for _, id := range []string{"after-h1", "after-h2"} {
		if state := c.Status(id).State; state != api.Pending {
			c.T.Errorf("%s is %s on a host that is held", id, state)
		}
	}
	c.Finish("runs-since", "unheard-of")
	c.AwaitState("after-h1", api.Succeeded)
	c.AwaitState("after-h2", api.Succeeded)
	c.CheckStartedOnce("first", "ran-since", "runs-since", "unheard-of", "after-h1", "after-h2", "elsewhere")
	c.CheckRanInOrder("runs-since", "after-h1")
	c.CheckRanInOrder("unheard-of", "after-h2")
	if !slices.Contains(c.Events("after-h1", "after-h2").Kinds(), api.EventPoolRewound) {
		c.T.Error("no event says that the store went back")
	}
}

func TestAnOlderCopyOfTheStoreStartsNothingTwice(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{WorkerFlags: []string{"--snapshot-after", "1Ki"}})
	rollback(c, func() {
		c.Server.Kill()
		expect.NoError(t, os.CopyFS(c.Path("copy"), os.DirFS(c.Path("store"))))
		c.Server.Start()
	}, func() {
		c.Server.Kill()
		expect.NoError(t, os.RemoveAll(c.Path("store")))
		expect.NoError(t, os.Rename(c.Path("copy"), c.Path("store")))
		c.Server.Start()
		c.Reconnect()
	})
}

func TestARestoredBackupStartsNothingTwice(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{WorkerFlags: []string{"--snapshot-after", "1Ki"}})
	checkBillet := func(code int, words, command string) {
		t.Helper()
		if r := c.Billet(command, c.Path("backup")); r.Code != code || !strings.Contains(r.Stdout+r.Stderr, words) {
			t.Fatalf("billet %s: %+v", command, r)
		}
	}
	rollback(c, func() {
		checkBillet(0, "backed up pool default", "backup")
		checkBillet(1, "already has this pool", "restore")
	}, func() {
		for _, w := range c.Workers {
			w.Kill()
		}
		c.Server.Kill()
		expect.NoError(t, os.RemoveAll(c.Path("store")))
		c.Server.Start()
		c.Reconnect()
		checkBillet(0, "restored pool default", "restore")
		for _, w := range c.Workers {
			w.Start()
		}
	})
}
