package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
	"github.com/billet-sched/billet/tests/pids"
)

// startAppender submits a service that adds a word to a file in its directory each time that it
// starts, and expects the file to have the given words then.
func startAppender(c *harness.Cluster, service, owner, word, want string) {
	c.T.Helper()
	document := c.Path(service + ".yaml")
	expect.NoError(c.T, os.WriteFile(document, fmt.Appendf(nil, `services:
  - name: %s
    command: [sh, -c, 'printf %%s $0 >>words; : >started.%s; while [ -e $1 ]; do sleep 1 & wait; done', %s, %q]
    ready: [sh, -c, 'test -e started.%s']
`, service, pids.Self, word, harness.BinDir(), pids.Of("$BILLET_PID")), 0o600))
	billetAs(c, owner, "submit", "--wait", document)
	checkAppended(c, service, want)
}

func checkAppended(c *harness.Cluster, service, want string) {
	c.T.Helper()
	if got := harness.ReadFile(c.T, c.Path("h1/services/"+service+"/0/words")); got != want {
		c.T.Fatalf("the directory of %s has %q, want %q", service, got, want)
	}
}

func billetAs(c *harness.Cluster, owner, subcommand string, args ...string) {
	c.T.Helper()
	if r := c.Billet(subcommand, append([]string{"--client", owner}, args...)...); r.Code != 0 {
		c.T.Fatalf("billet %s gave %+v", subcommand, r)
	}
}

func deleteAs(c *harness.Cluster, owner, service string) {
	c.T.Helper()
	billetAs(c, owner, "delete", service)
	expect.Eventually(c.T, func() error {
		return expect.That(c.Billet("services", service).Code != 0, "%s has not stopped", service)
	})
}

func TestDirectoryOfADeletedServiceGoesOnlyToItsOwner(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	for _, step := range []struct{ owner, word, want string }{
		{"ann", "a", "a"}, {"ann", "b", "ab"}, {"bob", "x", "x"}, {"ann", "c", "abc"}, {"bob", "z", "xz"},
	} {
		startAppender(c, "db", step.owner, step.word, step.want)
		deleteAs(c, step.owner, "db")
	}
}

// startReleasedPair starts one worker and the host h1, both of the last release.
func startReleasedPair(t *testing.T) *harness.Cluster {
	t.Helper()
	harness.BuildReleased(t)
	c := harness.StartServer(t, "", "")
	worker := c.Launch("worker", harness.Released+"scheduler", []string{"--server", c.URL})
	c.Workers = append(c.Workers, worker)
	c.AwaitWorkers()
	agent := c.Launch("h1", harness.Released+"runtime-agent", []string{
		"--server", c.URL, "--id", "h1", "--data-dir", c.Path("h1"), "--memory-threshold", "100",
	})
	c.Agents["h1"] = agent
	c.AwaitHost("h1", api.HostUp)
	return c
}

func TestDirectoriesOfTheReleasedAgent(t *testing.T) {
	t.Parallel()
	c := startReleasedPair(t)
	worker := c.Workers[0]
	agent := c.Agents["h1"]
	startAppender(c, "deleted", "ann", "a", "a")
	deleteAs(c, "ann", "deleted")
	startAppender(c, "early", "ann", "a", "a")
	worker.Upgrade()
	c.Retry(func() error { return c.Client.Ping(c.Context()) })
	startAppender(c, "late", "ann", "a", "a")

	// A drain leaves the directories without replicas while the agent is upgraded.
	expect.NoError(t, c.Client.Drain(c.Context(), "h1", client.DrainOptions{Within: new(time.Duration)}))
	for _, service := range []string{"early", "late"} {
		c.AwaitReplicas(service, "none", func(all harness.Replicas) bool { return len(all) == 0 })
	}
	agent.Upgrade()
	awaitUpgraded(c, "h1")
	expect.NoError(t, c.Client.Undrain(c.Context(), "h1"))
	for _, service := range []string{"early", "late"} {
		c.AwaitSettled(service)
		checkAppended(c, service, "aa")
	}
	startAppender(c, "deleted", "bob", "x", "x")
}

func TestDirectoryOfAReplicaThatRanThroughAnUpgradeIsItsOwners(t *testing.T) {
	t.Parallel()
	c := startReleasedPair(t)
	startAppender(c, "db", "ann", "a", "a")
	c.Workers[0].Upgrade()
	c.Agents["h1"].Upgrade()
	awaitUpgraded(c, "h1")
	c.AwaitSettled("db")
	deleteAs(c, "ann", "db")
	startAppender(c, "db", "bob", "x", "x")
	deleteAs(c, "bob", "db")
	startAppender(c, "db", "ann", "b", "ab")
}

func TestACheckKeepsItsReplicasTMPDIRThroughAnUpgrade(t *testing.T) {
	t.Parallel()
	c := startReleasedPair(t)
	c.Deploy(api.Service{
		Name:    "db",
		Command: []string{"sh", "-c", `echo "$TMPDIR" > "$0"; exec sleep 3600`, c.Path("main")},
		// Only the upgraded agent sets LOGNAME.
		Ready: []string{"sh", "-c", `test -s "$0" && if [ "$LOGNAME" ]; then echo "$TMPDIR" > "$1"; fi`, c.Path("main"), c.Path("check")},
	})
	c.AwaitSettled("db")
	before := harness.ReadFile(t, c.Path("main"))
	c.Workers[0].Upgrade()
	c.Agents["h1"].Upgrade()
	expect.Eventually(t, func() error {
		got, _ := os.ReadFile(c.Path("check"))
		return expect.That(string(got) == before, "the check has the TMPDIR %q, and its replica %q", got, before)
	})
	c.DeleteService("db")
}

func awaitUpgraded(c *harness.Cluster, host string) {
	c.T.Helper()
	expect.Eventually(c.T, func() error {
		return expect.That(strings.Contains(c.Billet("hosts", "-o", "json").Stdout, "directory-owner"), "%s lists no features", host)
	})
}
