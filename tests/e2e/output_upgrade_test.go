package e2e

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// startWithReleasedAgent starts a pool whose only host in service, h2, has an agent of the last release.
func startWithReleasedAgent(t *testing.T) (*harness.Cluster, *harness.Process) {
	t.Helper()
	harness.BuildReleased(t)
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	c.Drain("h1")
	c.AddAgent()
	agent := c.Agents["h2"]
	c.AwaitHost("h2", api.HostUp)
	agent.Stop()
	agent.Program = harness.Released + agent.Program
	agent.Start()
	return c, agent
}

func TestNewWorkGoesToANewSupervisorBesideTheReleasedOne(t *testing.T) {
	t.Parallel()
	c, agent := startWithReleasedAgent(t)

	supervisorOf := func(m harness.Mark) int {
		parent, err := m.Parent()
		expect.NoError(t, err)
		return parent
	}
	old := supervisorOf(c.StartTask(c.ScriptTask("old", "mark start; echo before; hold; echo after; mark end")))
	c.StartTask(c.HeldTask("cancelled"))
	service := c.ScriptedService("db", 1, 0)
	service.OnRoleChange = []string{"echo", "hook"}
	service.Command[2] = "echo replica; " + service.Command[2]
	c.Deploy(service)
	replica := c.AwaitSettled("db")[0]

	agent.Upgrade()
	if current := supervisorOf(c.StartTask(c.HeldTask("new"))); current == old {
		t.Error("the released supervisor was given new work")
	}
	agent.Kill()
	agent.Start()
	c.Cancel("cancelled")
	c.AwaitState("cancelled", api.Cancelled)
	c.Finish("old")
	checkWhole(t, c.Billet("logs", "old"), "before\nafter\n")

	// The replica's log goes on under the new supervisor once its process has restarted.
	first := c.AwaitMark("start", "db/0")
	if supervisorOf(first) != old {
		t.Fatal("the replica did not stay under the released supervisor")
	}
	expect.NoError(t, first.Kill())
	expect.Eventually(t, func() error {
		var log strings.Builder
		err := c.Client.ReplicaOutput(c.Context(), replica.ID, &log, io.Discard, false)
		return expect.That(strings.Count(log.String(), "replica\n") == 2 && strings.Contains(log.String(), "hook\n"),
			"the replica's log is %q: %v", &log, err)
	})
	expect.Eventually(t, func() error {
		_, err := os.Stat(c.Path("h2/supervisor/retired"))
		return expect.That(errors.Is(err, fs.ErrNotExist), "the released supervisor has not gone: %v", err)
	})
	c.Release("new")
	c.CheckRanOnce("old", "new")
}
