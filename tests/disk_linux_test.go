package tests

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
	"github.com/billet-sched/billet/tests/need"
)

// addSmallHost starts a host whose data directory is a tmpfs of 64 MiB and 4,000 inodes.
func (c *cluster) addSmallHost() string {
	c.t.Helper()
	id := fmt.Sprint("h", len(c.agents)+1)
	must(c.t, os.Mkdir(c.path(id), 0o700))
	if err := syscall.Mount("tmpfs", c.path(id), "tmpfs", 0, "size=64m,nr_inodes=4000,mode=700"); err != nil {
		need.Lacks(c.t, fmt.Sprintf("root, to mount a small tmpfs (%v)", err))
	}
	c.addAgent()
	c.t.Cleanup(func() {
		if agent := c.agents[id]; agent.running() {
			agent.kill()
		}
		endSupervisor(c.t, c.path(id))
		must(c.t, syscall.Unmount(c.path(id), syscall.MNT_DETACH))
	})
	c.awaitHost(id, api.HostUp)
	return id
}

// fillDisk takes all of a small host's free blocks and inodes, as another program might.
func (c *cluster) fillDisk(host string) (free func()) {
	c.t.Helper()
	dir := filepath.Join(c.path(host), "foreign")
	must(c.t, os.Mkdir(dir, 0o700))
	err := os.WriteFile(filepath.Join(dir, "blocks"), make([]byte, 64<<20), 0o600)
	if !errors.Is(err, syscall.ENOSPC) {
		c.t.Fatalf("the disk is not full: %v", err)
	}
	for i := 0; os.WriteFile(filepath.Join(dir, strconv.Itoa(i)), nil, 0o600) == nil; {
		i++
	}
	return func() { must(c.t, os.RemoveAll(dir)) }
}

// smallPool returns a pool whose only host in service is small.
func smallPool(t *testing.T) (c *cluster, host string) {
	t.Parallel()
	need.Root(t)
	c = startCluster(t, setup{embedded: true, hosts: 1})
	c.drain("h1")
	return c, c.addSmallHost()
}

func TestTaskThatFillsItsDiskFailsAlone(t *testing.T) {
	c, host := smallPool(t)
	other := c.addSmallHost()
	c.run(on(host, c.held("first-neighbour")))
	c.run(on(other, c.held("second-neighbour")))
	for id, test := range map[string]struct{ script, reason string }{
		"gives-up":   {"cat /dev/zero >big", "filled the host's disk"},
		"exits-zero": {"cat /dev/zero >big; true", "filled the host's disk"},
		"holds-on":   {"cat /dev/zero >big; hold", "filled the host's disk"},
		"inodes":     {"seq 5000 | xargs touch 2>/dev/null; hold", "used up the inodes"},
	} {
		task := c.script(id, test.script)
		task.Retries, task.RetryDelay = 1, new(api.Duration)
		c.submit(task)
		if s := c.await(id, api.Failed); !strings.Contains(s.Reason, test.reason) {
			t.Errorf("%s failed with the reason %q", id, s.Reason)
		}
	}
	c.release("first-neighbour", "second-neighbour")
	c.submit(on(host, c.quick("first-after")), on(other, c.quick("second-after")))
	c.checkRanOnce("first-neighbour", "second-neighbour", "first-after", "second-after")
}

func TestAgentWorksAndRestartsOnADiskThatAnotherHasFilled(t *testing.T) {
	c, host := smallPool(t)
	c.submit(c.script("earlier", "echo kept"))
	c.await("earlier", api.Succeeded)
	// Its files are large and new, but not what fills the disk.
	c.run(c.script("bystander", "head -c 5000000 /dev/zero >data; mark start; hold; mark end"))
	free := c.fillDisk(host)
	if h := c.awaitHost(host, api.HostPaused); !strings.Contains(h.Reason, "disk space") {
		t.Errorf("the host's reason is %q", h.Reason)
	}
	c.submit(c.quick("waiting"))

	c.agents[host].kill()
	c.agents[host].start()
	c.finish("bystander")
	// With nothing running, the supervisor has to start again too.
	c.agents[host].stop()
	c.agents[host].start()
	eventually(t, func() error {
		return unless(len(c.agents[host].logged("joined the pool")) > 0, "the agent has not joined")
	})
	checkWhole(t, c.billet("logs", "earlier"), "kept\n")
	if s := c.status("waiting"); s.State != api.Pending {
		t.Errorf("a short host took a task: %+v", s)
	}
	free()
	c.checkRanOnce("bystander", "waiting")
}

func TestOutputLostToAFullDiskIsShown(t *testing.T) {
	c, host := smallPool(t)
	const prints = `echo 0; mark start; until [ -e "$dir/full" ]; do sleep 0.02; done; seq 100000; mark printed; `
	c.run(c.script("gap", prints+"hold; echo last"))
	attached := c.attach(c.script("end", prints))
	free := c.fillDisk(host)
	must(t, os.WriteFile(c.path("full"), nil, 0o600))
	if r := attached.finish(); r.code != 125 || !strings.Contains(r.stderr, "bytes are missing") {
		t.Errorf("run gave exit code %d: %s", r.code, r.stderr)
	}
	c.awaitMark("printed", "gap")
	free()
	c.release("gap")

	for id, printed := range map[string]string{"gap": "0\n" + numbers(100_000) + "last\n", "end": "0\n" + numbers(100_000)} {
		if s := c.await(id, api.Succeeded); !strings.Contains(s.Reason, "output is not kept: the host's disk was full") {
			t.Errorf("%s has the reason %q", id, s.Reason)
		}
		r := c.billet("logs", id)
		if r.code != 1 || !strings.Contains(r.stderr, fmt.Sprintf(" %d bytes are missing", len(printed)-len(r.stdout))) {
			t.Errorf("logs %s gave %d of %d bytes, and exit code %d: %s", id, len(r.stdout), len(printed), r.code, r.stderr)
		}
	}
}

func TestOutputLargerThanTheDisk(t *testing.T) {
	c, _ := smallPool(t)
	const size = 80_000_000
	script := fmt.Sprintf("echo first; head -c %d /dev/zero; echo last", size)
	checkWhole(t, c.billet("run", "--id", "flood", "--", "sh", "-c", script), "first\n"+string(make([]byte, size))+"last\n")
	if s := c.status("flood"); !strings.Contains(s.Reason, "short of disk space") {
		t.Errorf("the reason is %q", s.Reason)
	}
	if r := c.billet("logs", "flood"); r.code != 1 || !strings.HasPrefix(r.stdout, "first\n") || !strings.HasSuffix(r.stdout, "last\n") {
		t.Errorf("logs gave %d bytes and exit code %d: %s", len(r.stdout), r.code, r.stderr)
	}
}

func TestOldFilesMakeRoomForNewWork(t *testing.T) {
	c, _ := smallPool(t)
	c.submit(c.script("large", "echo kept; head -c 40000000 /dev/zero >data"))
	c.await("large", api.Succeeded)
	c.submit(c.script("medium", "head -c 21000000 /dev/zero >first"))
	c.await("medium", api.Succeeded)
	eventually(t, func() error {
		return unless(len(c.workFiles("data")) == 0, "the oldest files are still there")
	})
	c.submit(c.script("next", "head -c 30000000 /dev/zero >second"))
	c.await("next", api.Succeeded)
	checkWhole(t, c.billet("logs", "large"), "kept\n")
}

func TestRunawayTaskCostsNoFreshResults(t *testing.T) {
	c, _ := smallPool(t)
	c.submit(c.script("fresh", "echo kept; head -c 30000000 /dev/zero >data"))
	c.await("fresh", api.Succeeded)
	c.submit(c.script("runaway", "while head -c 1000000 /dev/zero; do sleep 0.1; done >big; hold"))
	if s := c.await("runaway", api.Failed); !strings.Contains(s.Reason, "filled the host's disk") {
		t.Errorf("the reason is %q", s.Reason)
	}
	checkWhole(t, c.billet("logs", "fresh"), "kept\n")
	if len(c.workFiles("data")) != 1 {
		t.Error("the fresh task's file is gone")
	}
}

// workFiles finds the files of a name in the working directories of all hosts.
func (c *cluster) workFiles(name string) []string {
	paths, err := filepath.Glob(c.path("h*/tasks/*/work/" + name))
	must(c.t, err)
	return paths
}
