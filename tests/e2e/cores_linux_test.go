package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	cpus "github.com/billet-sched/billet/internal/agent/machine/cores"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
	"github.com/billet-sched/billet/tests/need"
	"github.com/billet-sched/billet/tests/registry"
)

// needCores returns this machine's CPUs, and those that the first task with one dedicated core gets.
func needCores(t *testing.T) (all, first cpus.Set) {
	need.Root(t)
	if err := cgroup.Own().CheckCpusets(); err != nil {
		t.Skip(err)
	}
	topology := cpus.Detect(os.DirFS("/"))
	first = topology.Choose(1, topology.All)
	if len(first) == len(topology.All) {
		t.Skip("this machine has one core")
	}
	return topology.All, first
}

func dedicated(task api.Task) api.Task {
	task.DedicatedCores = true
	task.Resources = api.Resources{api.CPU: api.Core}
	return task
}

func withoutCPU(task api.Task) api.Task {
	task.Resources = api.Resources{api.CPU: 0}
	return task
}

// checkCPUs checks which CPUs the processes that left some marks may use.
func checkCPUs(t *testing.T, want cpus.Set, marks ...harness.Mark) {
	t.Helper()
	for _, m := range marks {
		status := harness.ReadFile(t, fmt.Sprintf("/proc/%d/status", m.HostPID()))
		if got := cpus.AllowedIn(status); !slices.Equal(got, want) {
			t.Errorf("%s may use the CPUs [%s], want [%s]", m.Task, got, want)
		}
	}
}

func TestDedicatedCoresAreOffLimitsToOtherWork(t *testing.T) {
	t.Parallel()
	all, own := needCores(t)
	need.Tool(t, "taskset")
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	const widen = "taskset -pc 0-1023 $$; mark start; hold; mark end"
	earlier := c.StartTask(withoutCPU(c.HeldTask("earlier")))
	c.Deploy(c.ScriptedService("db", 1, 0))
	replica := c.AwaitMark("start", "db/0")

	bench := c.StartTask(dedicated(c.ScriptTask("bench", widen)))
	checkCPUs(t, own, bench)
	checkCPUs(t, all.Minus(own), earlier, replica)

	c.Agents["h1"].Kill()
	c.Agents["h1"].Start()
	later := c.StartTask(withoutCPU(c.ScriptTask("later", widen)))
	checkCPUs(t, own, bench)
	checkCPUs(t, all.Minus(own), earlier, replica, later)
	checkWhole(t, c.Billet("exec", "bench", "--", "env", "-i", "nproc"), strconv.Itoa(len(own))+"\n")
	if host := c.AwaitHost("h1", api.HostUp); host.CPUsPerCore != len(own) || host.CPUs < 2*len(own) {
		t.Errorf("the restarted agent offers %d CPUs in cores of %d", host.CPUs, host.CPUsPerCore)
	}

	c.Finish("bench")
	checkCPUs(t, all, earlier, replica, later)
	c.Finish("earlier", "later")
	c.CheckRanOnce("earlier", "bench", "later")
}

func TestDedicatedCoresSetTheThreadCounts(t *testing.T) {
	t.Parallel()
	needCores(t)
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	for flags, want := range map[string]string{
		"--cpu 1":           ",,\n",
		"--dedicated-cores": "1,1,1\n",
		"--dedicated-cores --env MKL_NUM_THREADS=7": "1,7,1\n",
		"--dedicated-cores --env OMP_NUM_THREADS=7": "7,,\n",
	} {
		args := append(strings.Fields(flags), "--", "sh", "-c", "echo $OMP_NUM_THREADS,$MKL_NUM_THREADS,$OPENBLAS_NUM_THREADS")
		checkWhole(t, c.Billet("run", args...), want)
	}
}

func TestManyTasksWithDedicatedCoresTakeTurns(t *testing.T) {
	t.Parallel()
	needCores(t)
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	// A task fails if another has claimed its CPUs.
	const claim = `cpus=$(grep Cpus_allowed_list /proc/self/status | cut -f2); mkdir "$0$cpus" && mark start && rmdir "$0$cpus" && mark end`
	var ids []string
	var tasks []api.Task
	for i := range 40 {
		ids = append(ids, fmt.Sprint("t", i))
		task := dedicated(c.ScriptTask(ids[i], strings.ReplaceAll(claim, "$0", c.Path("cpus-"))))
		if i%4 == 3 {
			task = withoutCPU(c.QuickTask(ids[i]))
		}
		tasks = append(tasks, task)
	}
	c.Submit(tasks...)
	for _, id := range ids {
		c.AwaitState(id, api.Succeeded)
	}
	if retried := c.Events(ids...).OfKind(api.EventRetrying); len(retried) > 0 {
		t.Errorf("the host did not take all that it was ordered to: %+v", retried)
	}
}

func TestDedicatedCoresHoldForContainersAndSandboxes(t *testing.T) {
	t.Parallel()
	all, own := needCores(t)
	need.Tool(t, "taskset")
	c, _ := containerPool(t)
	image := registry.Start(t).Push("plain:1", registry.Image{Layers: []registry.Layer{registry.Busybox(t)}}).Name
	const widen = "taskset -pc 0-1023 $$ >/dev/null; grep Cpus_allowed_list /proc/self/status"
	check := func(want cpus.Set, got harness.Result) {
		t.Helper()
		if !slices.Equal(cpus.AllowedIn(got.Stdout), want) {
			t.Errorf("got %+v, want the CPUs [%s]", got, want)
		}
	}
	for i, image := range []string{"", image} {
		id := fmt.Sprint("bench", i)
		c.Submit(dedicated(api.Task{ID: id, Image: image, Command: []string{"sleep", "600"}}))
		c.AwaitState(id, api.Running)
		check(own, c.Billet("exec", id, "--", "sh", "-c", widen))
		check(all.Minus(own), c.Billet("run", "--cpu", "0", "--image", image, "--", "sh", "-c", widen))
		c.Cancel(id)
		c.AwaitState(id, api.Cancelled)
		check(own, c.Billet("run", "--dedicated-cores", "--image", image, "--", "sh", "-c", widen))
	}
}

func TestADeadSupervisorLeavesNoDedicatedCores(t *testing.T) {
	t.Parallel()
	all, own := needCores(t)
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	doomed := dedicated(c.HeldTask("doomed"))
	supervisor, err := c.StartTask(doomed).Parent()
	expect.NoError(t, err)
	expect.NoError(t, syscall.Kill(supervisor, syscall.SIGKILL))
	c.AwaitState("doomed", api.Lost)
	expect.Eventually(t, func() error {
		left, _ := filepath.Glob(fmt.Sprintf("%s/billet.*.%d", cgroup.Own().V1["cpuset"], supervisor))
		return expect.That(len(left) == 0, "%q are left", left)
	})
	checkCPUs(t, all, c.StartTask(withoutCPU(c.HeldTask("shared"))))
	checkCPUs(t, own, c.StartTask(dedicated(c.HeldTask("next"))))
	c.Finish("shared", "next")
}

func TestTheReleasedSupervisorsWorkIsMovedOffDedicatedCores(t *testing.T) {
	t.Parallel()
	all, own := needCores(t)
	c, agent := startWithReleasedAgent(t)
	old := c.StartTask(withoutCPU(c.HeldTask("old")))
	agent.Upgrade()

	checkCPUs(t, own, c.StartTask(dedicated(c.HeldTask("bench"))))
	checkCPUs(t, all.Minus(own), old)
	c.Finish("bench")
	checkCPUs(t, all, old)
	c.Finish("old")
}

func TestAHostWithoutCgroupsTakesNoTaskWithDedicatedCores(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, AgentFlags: []string{"--no-cgroups"}})
	c.Submit(dedicated(c.QuickTask("bench")))
	expect.Eventually(t, func() error {
		why := c.Billet("why", "bench").Stdout
		return expect.That(strings.Contains(why, "lacks feature dedicated-cores"), "billet why says %q", why)
	})
}
