package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/crossing"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
	"github.com/billet-sched/billet/tests/need"
)

func TestOwnersCannotCrossUnderARootAgent(t *testing.T) {
	t.Parallel()
	need.Root(t)
	checkCrossing(t, rootUser, "--task-user", "nobody")
}

func TestOwnersCannotCrossUnderAnOrdinaryUsersAgent(t *testing.T) {
	t.Parallel()
	if os.Geteuid() == 0 {
		checkCrossing(t, poolUser)
	} else {
		checkCrossing(t, localUser(os.Geteuid()))
	}
}

// checkCrossing starts an agent as a user, which is the test's own unless that is root.
func checkCrossing(t *testing.T, user localUser, flags ...string) {
	need.Sandboxes(t)
	storage := newStorage(t)
	cgroups := delegateCgroups(t, user)
	c := harness.StartSecured(t, false)
	c.Agents["h1"].Stop()

	expect.NoError(t, errors.Join(os.Chmod(filepath.Dir(c.Dir), 0o755), os.Mkdir(c.Path("h2"), 0o700)))
	credentials := c.WriteFile("h2.creds", harness.ReadFile(t, c.Creds("hosts/h2")))
	command := []string{"runtime-agent", "--creds", credentials, "--data-dir", c.Path("h2"), "--memory-threshold", "100"}
	if int(user) != os.Geteuid() {
		expect.NoError(t, errors.Join(os.Chown(credentials, int(user), int(user)), os.Chown(c.Path("h2"), int(user), int(user))))
		id := fmt.Sprint(user)
		command = append([]string{need.Tool(t, "setpriv"), "--reuid", id, "--regid", id, "--clear-groups", "--pdeathsig", "keep"}, command...)
	}
	const enter = `for group in $0; do echo $$ >$group/cgroup.procs; done; exec "$@"`
	agent := c.Launch("h2", "/bin/sh", slices.Concat([]string{"-ec", enter, strings.Join(cgroups, " ")}, command, flags))
	c.Agents["h2"] = agent
	if status := c.AwaitHost("h2", api.HostUp); !slices.Contains(status.Enforces, "separation") {
		t.Errorf("the host enforces only %q", status.Enforces)
	}

	crossing.Check(t, crossing.Host{
		Ann: c.Client, Bob: c.ClientOf("bob"),
		DataDir: c.Path("h2"), Credentials: credentials, Storage: storage, Limits: len(cgroups) > 0,
		AgentPID: func() int { return agent.Cmd.Process.Pid },
		Restart: func() {
			agent.Kill()
			agent.Start()
			expect.Eventually(t, func() error {
				return expect.That(len(agent.LogLines("agent started")) > 0, "the agent has not started")
			})
		},
	})
}

func TestAHostWithNoMeansOfSeparationNeedsTrustedUsers(t *testing.T) {
	t.Parallel()
	// A process whose user has no id in its user namespace can make no namespaces, as in a confined container.
	need.Sandboxes(t)
	unshare := need.Tool(t, "unshare")
	c := harness.StartSecured(t, false)
	args := []string{"--user", "runtime-agent", "--creds", c.Creds("hosts/h2"), "--data-dir", c.Path("h2"), "--zone", "h2", "--memory-threshold", "100"}
	if r := c.Run(unshare, args...); r.Code != 78 || !strings.Contains(r.Stderr, "--trusted-users") {
		t.Fatalf("without the flag, the agent gave %+v", r)
	}

	c.Agents["h2"] = c.Launch("h2", unshare, append(args, "--trusted-users"))
	if status := c.AwaitHost("h2", api.HostUp); slices.Contains(status.Enforces, "separation") {
		t.Errorf("the host claims to enforce %q", status.Enforces)
	}
	anns := c.StartTask(harness.OnHost("h2", c.HeldTask("anns")))
	got := c.Run("billet", "run", "--creds", c.Creds("clients/bob"), "--zone", "h2", "--", "cat", fmt.Sprintf("/proc/%d/environ", anns.HostPID()))
	if !strings.Contains(got.Stdout, "BILLET_TASK=anns") {
		t.Errorf("a trusted user's task did not see another's: %+v", got)
	}
	c.Finish("anns")
}

// newStorage returns a directory that every user can reach. For root it is a shared mount.
func newStorage(t *testing.T) string {
	dir, err := os.MkdirTemp("", "billet-storage")
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, os.Remove(dir)) })
	if os.Geteuid() == 0 {
		expect.NoError(t, unix.Mount("none", dir, "tmpfs", 0, "mode=755"))
		t.Cleanup(func() { expect.NoError(t, unix.Unmount(dir, unix.MNT_DETACH)) })
		expect.NoError(t, unix.Mount("", dir, "", unix.MS_SHARED, ""))
	}
	return dir
}

// delegateCgroups gives a user new cgroups of version 1 beneath the test's, if the test can.
// The virtual machine has version 2.
func delegateCgroups(t *testing.T, user localUser) (dirs []string) {
	if os.Geteuid() != 0 {
		return nil
	}
	for line := range strings.Lines(harness.ReadFile(t, "/proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if !slices.Contains([]string{"cpu", "cpu,cpuacct", "memory", "pids"}, fields[1]) {
			continue
		}
		dir, err := os.MkdirTemp(filepath.Join("/sys/fs/cgroup", fields[1], fields[2]), "crossing")
		expect.NoError(t, err)
		t.Cleanup(func() { expect.Eventually(t, func() error { return removeCgroup(dir) }) })
		expect.NoError(t, os.Chmod(dir, 0o755))
		expect.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			return errors.Join(err, os.Chown(path, int(user), int(user)))
		}))
		dirs = append(dirs, dir)
	}
	return dirs
}

func removeCgroup(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeCgroup(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(err, os.Remove(dir))
}
