package tests

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// startDiary submits a service that adds a word to a file in its directory each time that it
// starts, and expects the file to have the given words then.
func (c *cluster) startDiary(service, owner, word, want string) {
	c.t.Helper()
	document := c.path(service + ".yaml")
	must(c.t, os.WriteFile(document, fmt.Appendf(nil, `services:
  - name: %s
    command: [sh, -c, 'printf %%s $0 >>diary; : >started.$$; while kill -0 $1; do sleep 1 & wait; done', %s, %q]
    ready: [sh, -c, 'test -e started.$BILLET_PID']
`, service, word, strconv.Itoa(os.Getpid())), 0o600))
	c.billetAs(owner, "submit", "--wait", document)
	c.checkDiary(service, want)
}

func (c *cluster) checkDiary(service, want string) {
	c.t.Helper()
	if got := readFile(c.t, c.path("h1/services/"+service+"/0/diary")); got != want {
		c.t.Fatalf("the directory of %s has %q, want %q", service, got, want)
	}
}

func (c *cluster) billetAs(owner, subcommand string, args ...string) {
	c.t.Helper()
	if r := c.billet(subcommand, append([]string{"--client", owner}, args...)...); r.code != 0 {
		c.t.Fatalf("billet %s gave %+v", subcommand, r)
	}
}

func (c *cluster) deleteAs(owner, service string) {
	c.t.Helper()
	c.billetAs(owner, "delete", service)
	eventually(c.t, func() error { return unless(c.billet("services", service).code != 0, "%s has not stopped", service) })
}

func TestDirectoryOfADeletedServiceGoesOnlyToItsOwner(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1})
	for _, step := range []struct{ owner, word, want string }{
		{"ann", "a", "a"}, {"ann", "b", "ab"}, {"bob", "x", "x"}, {"ann", "c", "abc"}, {"bob", "z", "xz"},
	} {
		c.startDiary("db", step.owner, step.word, step.want)
		c.deleteAs(step.owner, "db")
	}
}

// startReleasedPair starts one worker and the host h1, both of the last release.
func startReleasedPair(t *testing.T) *cluster {
	t.Helper()
	needReleased(t)
	c := startServer(t, "", "")
	worker := c.launch("worker", released+"scheduler", []string{"--server", c.url})
	c.workers = append(c.workers, worker)
	c.awaitWorkers()
	agent := c.launch("h1", released+"runtime-agent", []string{
		"--server", c.url, "--id", "h1", "--data-dir", c.path("h1"), "--memory-threshold", "100",
	})
	c.agents["h1"] = agent
	c.awaitHost("h1", api.HostUp)
	return c
}

func TestDirectoriesOfTheReleasedAgent(t *testing.T) {
	t.Parallel()
	c := startReleasedPair(t)
	worker, agent := c.workers[0], c.agents["h1"]
	c.startDiary("deleted", "ann", "a", "a")
	c.deleteAs("ann", "deleted")
	c.startDiary("early", "ann", "a", "a")
	worker.upgrade()
	c.startDiary("late", "ann", "a", "a")

	// A drain leaves the directories without replicas while the agent is upgraded.
	must(t, c.client.Drain(c.context(), "h1", client.DrainOptions{Within: new(time.Duration)}))
	for _, service := range []string{"early", "late"} {
		c.awaitReplicas(service, "none", func(all replicas) bool { return len(all) == 0 })
	}
	agent.upgrade()
	c.awaitUpgraded("h1")
	must(t, c.client.Undrain(c.context(), "h1"))
	for _, service := range []string{"early", "late"} {
		c.settled(service)
		c.checkDiary(service, "aa")
	}
	c.startDiary("deleted", "bob", "x", "x")
}

func TestDirectoryOfAReplicaThatRanThroughAnUpgradeIsItsOwners(t *testing.T) {
	t.Parallel()
	c := startReleasedPair(t)
	c.startDiary("db", "ann", "a", "a")
	c.workers[0].upgrade()
	c.agents["h1"].upgrade()
	c.awaitUpgraded("h1")
	c.settled("db")
	c.deleteAs("ann", "db")
	c.startDiary("db", "bob", "x", "x")
	c.deleteAs("bob", "db")
	c.startDiary("db", "ann", "b", "ab")
}

func (c *cluster) awaitUpgraded(host string) {
	c.t.Helper()
	eventually(c.t, func() error {
		return unless(strings.Contains(c.billet("hosts", "-o", "json").stdout, "directory-owner"), "%s lists no features", host)
	})
}
