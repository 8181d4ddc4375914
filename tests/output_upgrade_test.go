package tests

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	ps "github.com/shirou/gopsutil/v4/process"

	"github.com/billet-sched/billet/pkg/api"
)

func TestNewWorkGoesToANewSupervisorBesideTheReleasedOne(t *testing.T) {
	t.Parallel()
	needReleased(t)
	c := startCluster(t, setup{embedded: true, hosts: 1})
	c.drain("h1")
	c.addAgent()
	agent := c.agents["h2"]
	c.awaitHost("h2", api.HostUp)
	agent.stop()
	agent.program = released + agent.program
	agent.start()

	supervisorOf := func(m mark) int32 {
		parent, err := (&ps.Process{Pid: int32(m.pid)}).Ppid()
		must(t, err)
		return parent
	}
	old := supervisorOf(c.run(c.script("old", "mark start; echo before; hold; echo after; mark end")))
	c.run(c.held("cancelled"))
	service := c.scripted("db", 1, 0)
	service.OnRoleChange = []string{"echo", "hook"}
	service.Command[2] = "echo replica; " + service.Command[2]
	c.deploy(service)
	replica := c.settled("db")[0]

	agent.upgrade()
	if current := supervisorOf(c.run(c.held("new"))); current == old {
		t.Error("the released supervisor was given new work")
	}
	agent.kill()
	agent.start()
	c.cancel("cancelled")
	c.await("cancelled", api.Cancelled)
	c.finish("old")
	checkWhole(t, c.billet("logs", "old"), "before\nafter\n")

	// The replica's log goes on under the new supervisor once its process has restarted.
	first := c.awaitMark("start", "db/0")
	if supervisorOf(first) != old {
		t.Fatal("the replica did not stay under the released supervisor")
	}
	must(t, syscall.Kill(first.pid, syscall.SIGKILL))
	eventually(t, func() error {
		var log strings.Builder
		err := c.client.ReplicaOutput(c.context(), replica.ID, &log, io.Discard, false)
		return unless(strings.Count(log.String(), "replica\n") == 2 && strings.Contains(log.String(), "hook\n"), "the replica's log is %q: %v", &log, err)
	})
	eventually(t, func() error {
		_, err := os.Stat(c.path("h2/supervisor/retired"))
		return unless(errors.Is(err, fs.ErrNotExist), "the released supervisor has not gone: %v", err)
	})
	c.release("new")
	c.checkRanOnce("old", "new")
}
