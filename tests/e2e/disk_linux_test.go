package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
	"github.com/billet-sched/billet/tests/need"
	"github.com/billet-sched/billet/tests/registry"
)

// addSmallHost starts a host whose data directory is a tmpfs of 64 MiB and 4,000 inodes.
func addSmallHost(c *harness.Cluster) string {
	c.T.Helper()
	id := fmt.Sprint("h", len(c.Agents)+1)
	expect.NoError(c.T, os.Mkdir(c.Path(id), 0o700))
	if err := syscall.Mount("tmpfs", c.Path(id), "tmpfs", 0, "size=64m,nr_inodes=4000,mode=700"); err != nil {
		need.Lacks(c.T, fmt.Sprintf("root, to mount a small tmpfs (%v)", err))
	}
	c.AddAgent()
	c.T.Cleanup(func() {
		if agent := c.Agents[id]; agent.Running() {
			agent.Kill()
		}
		harness.StopSupervisor(c.T, c.Path(id))
		expect.NoError(c.T, syscall.Unmount(c.Path(id), syscall.MNT_DETACH))
	})
	c.AwaitHost(id, api.HostUp)
	return id
}

// fillDisk takes all of a small host's free blocks and inodes, as another program might.
func fillDisk(c *harness.Cluster, host string) (free func()) {
	c.T.Helper()
	dir := filepath.Join(c.Path(host), "foreign")
	expect.NoError(c.T, os.Mkdir(dir, 0o700))
	err := os.WriteFile(filepath.Join(dir, "blocks"), make([]byte, 64<<20), 0o600)
	if !errors.Is(err, syscall.ENOSPC) {
		c.T.Fatalf("the disk is not full: %v", err)
	}
	for i := 0; os.WriteFile(filepath.Join(dir, strconv.Itoa(i)), nil, 0o600) == nil; {
		i++
	}
	return func() { expect.NoError(c.T, os.RemoveAll(dir)) }
}

// smallPool returns a pool whose only host in service is small.
func smallPool(t *testing.T) (c *harness.Cluster, host string) {
	t.Parallel()
	need.Root(t)
	c = harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	c.Drain("h1")
	return c, addSmallHost(c)
}

func TestTaskThatFillsItsDiskFailsAlone(t *testing.T) {
	c, host := smallPool(t)
	other := addSmallHost(c)
	c.StartTask(harness.OnHost(host, c.HeldTask("first-neighbour")))
	c.StartTask(harness.OnHost(other, c.HeldTask("second-neighbour")))
	for id, test := range map[string]struct{ script, reason string }{
		"gives-up":   {"cat /dev/zero >big", "filled the host's disk"},
		"exits-zero": {"cat /dev/zero >big; true", "filled the host's disk"},
		"holds-on":   {"cat /dev/zero >big; hold", "filled the host's disk"},
		"inodes":     {"seq 5000 | xargs touch 2>/dev/null; hold", "used up the inodes"},
	} {
		task := c.ScriptTask(id, test.script)
		task.Retries = 1
		task.RetryDelay = new(api.Duration)
		c.Submit(task)
		if s := c.AwaitState(id, api.Failed); !strings.Contains(s.Reason, test.reason) {
			t.Errorf("%s failed with the reason %q", id, s.Reason)
		}
	}
	c.Release("first-neighbour", "second-neighbour")
	c.Submit(harness.OnHost(host, c.QuickTask("first-after")), harness.OnHost(other, c.QuickTask("second-after")))
	c.CheckRanOnce("first-neighbour", "second-neighbour", "first-after", "second-after")
}

func TestAgentWorksAndRestartsOnADiskThatAnotherHasFilled(t *testing.T) {
	c, host := smallPool(t)
	c.Submit(c.ScriptTask("earlier", "echo kept"))
	c.AwaitState("earlier", api.Succeeded)
	// Its files are large and new, but not what fills the disk.
	c.StartTask(c.ScriptTask("bystander", "head -c 5000000 /dev/zero >data; mark start; hold; mark end"))
	free := fillDisk(c, host)
	if h := c.AwaitHost(host, api.HostPaused); !strings.Contains(h.Reason, "disk space") {
		t.Errorf("the host's reason is %q", h.Reason)
	}
	c.Submit(c.QuickTask("waiting"))

	c.Agents[host].Kill()
	c.Agents[host].Start()
	c.Finish("bystander")
	// With nothing running, the supervisor has to start again too.
	c.Agents[host].Stop()
	c.Agents[host].Start()
	expect.Eventually(t, func() error {
		return expect.That(len(c.Agents[host].LogLines("joined the pool")) > 0, "the agent has not joined")
	})
	checkWhole(t, c.Billet("logs", "earlier"), "kept\n")
	if s := c.Status("waiting"); s.State != api.Pending {
		t.Errorf("a short host took a task: %+v", s)
	}
	free()
	c.CheckRanOnce("bystander", "waiting")
}

func TestOutputLostToAFullDiskIsShown(t *testing.T) {
	c, host := smallPool(t)
	const prints = `echo 0; mark start; until [ -e "$dir/full" ]; do sleep 0.02; done; seq 100000; mark printed; `
	c.StartTask(c.ScriptTask("gap", prints+"hold; echo last"))
	attached := attach(c, c.ScriptTask("end", prints))
	free := fillDisk(c, host)
	c.WriteFile("full", "")
	if r := attached.finish(); r.Code != 125 || !strings.Contains(r.Stderr, "bytes are missing") {
		t.Errorf("run gave exit code %d: %s", r.Code, r.Stderr)
	}
	c.AwaitMark("printed", "gap")
	free()
	c.Release("gap")

	for id, printed := range map[string]string{"gap": "0\n" + numbers(100_000) + "last\n", "end": "0\n" + numbers(100_000)} {
		if s := c.AwaitState(id, api.Succeeded); !strings.Contains(s.Reason, "output is not kept: the host's disk was full") {
			t.Errorf("%s has the reason %q", id, s.Reason)
		}
		r := c.Billet("logs", id)
		if r.Code != 1 || !strings.Contains(r.Stderr, fmt.Sprintf(" %d bytes are missing", len(printed)-len(r.Stdout))) {
			t.Errorf("logs %s gave %d of %d bytes, and exit code %d: %s", id, len(r.Stdout), len(printed), r.Code, r.Stderr)
		}
	}
}

func TestOutputLargerThanTheDisk(t *testing.T) {
	c, _ := smallPool(t)
	const size = 80_000_000
	script := fmt.Sprintf("echo first; head -c %d /dev/zero; echo last", size)
	checkWhole(t, c.Billet("run", "--id", "flood", "--", "sh", "-c", script), "first\n"+string(make([]byte, size))+"last\n")
	if s := c.Status("flood"); !strings.Contains(s.Reason, "short of disk space") {
		t.Errorf("the reason is %q", s.Reason)
	}
	r := c.Billet("logs", "flood")
	if r.Code != 1 || !strings.HasPrefix(r.Stdout, "first\n") || !strings.HasSuffix(r.Stdout, "last\n") {
		t.Errorf("logs gave %d bytes and exit code %d: %s", len(r.Stdout), r.Code, r.Stderr)
	}
}

func TestOldFilesMakeRoomForNewWork(t *testing.T) {
	c, _ := smallPool(t)
	c.Submit(c.ScriptTask("large", "echo kept; head -c 40000000 /dev/zero >data"))
	c.AwaitState("large", api.Succeeded)
	c.Submit(c.ScriptTask("medium", "head -c 21000000 /dev/zero >first"))
	c.AwaitState("medium", api.Succeeded)
	expect.Eventually(t, func() error {
		return expect.That(len(workFiles(c, "data")) == 0, "the oldest files are still there")
	})
	c.Submit(c.ScriptTask("next", "head -c 30000000 /dev/zero >second"))
	c.AwaitState("next", api.Succeeded)
	checkWhole(t, c.Billet("logs", "large"), "kept\n")
}

func TestRunawayTaskCostsNoFreshResults(t *testing.T) {
	c, _ := smallPool(t)
	c.Submit(c.ScriptTask("fresh", "echo kept; head -c 30000000 /dev/zero >data"))
	c.AwaitState("fresh", api.Succeeded)
	c.Submit(c.ScriptTask("runaway", "while head -c 1000000 /dev/zero; do sleep 0.1; done >big; hold"))
	if s := c.AwaitState("runaway", api.Failed); !strings.Contains(s.Reason, "filled the host's disk") {
		t.Errorf("the reason is %q", s.Reason)
	}
	checkWhole(t, c.Billet("logs", "fresh"), "kept\n")
	if len(workFiles(c, "data")) != 1 {
		t.Error("the fresh task's file is gone")
	}
}

// workFiles finds the files of a name in the working directories of all hosts.
func workFiles(c *harness.Cluster, name string) []string {
	paths, err := filepath.Glob(c.Path("h*/tasks/*/work/" + name))
	expect.NoError(c.T, err)
	return paths
}

func TestAContainersRootCountsTowardsItsDiskRequest(t *testing.T) {
	t.Parallel()
	c, _ := containerPool(t)
	image := registry.Start(t).Push("app:1", appImage(t)).Name
	run := func(script string) harness.Result {
		return c.Billet("run", "--image", image, "--disk", "2Mi", "--", script)
	}
	const write = "head -c 1500000 /dev/urandom >"
	checkWhole(t, run(write+"own; echo fits"), "fits\n")
	if got := run(write + "own; " + write + "/tmp/more"); got.Code == 0 || !strings.Contains(got.Stderr, "went over its disk request") {
		t.Errorf("got %+v", got)
	}
}
