package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/machine"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/fakegpu"
	"github.com/billet-sched/billet/tests/harness"
	"github.com/billet-sched/billet/tests/need"
	"github.com/billet-sched/billet/tests/registry"
)

func needLimits(t *testing.T) {
	need.Root(t)
	if _, err := cgroup.Own().Prepare(); err != nil {
		t.Skip(err)
	}
}

// wantLimits checks which of the limits that cgroups enforce a host lists.
func wantLimits(c *harness.Cluster, host string, want ...string) {
	c.T.Helper()
	got := slices.DeleteFunc(c.AwaitHost(host, api.HostUp).Enforces, func(name string) bool {
		return !slices.Contains([]string{"cpu", "memory", "processes", "gpus"}, name)
	})
	if !slices.Equal(got, want) {
		c.T.Errorf("%s enforces %q, want %q", host, got, want)
	}
}

func TestTaskThatFailsAtItsLimitOnProcessesIsToldSo(t *testing.T) {
	t.Parallel()
	needLimits(t)
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, AgentFlags: []string{"--max-processes", "32"}})
	wantLimits(c, "h1", "cpu", "memory", "processes")
	wantLimits(c, c.AddAgent("--no-cgroups", "--max-processes", "0"))

	// The inner shell gives up at the first fork that fails, and takes its children with it.
	const forker = `sh -c 'trap "kill \$children" EXIT; while :; do sleep 600 & children="$children $!"; done'`
	c.Submit(harness.OnHost("h1", c.ScriptTask("recovers", forker+"; exit 0")))
	if reason := c.AwaitState("recovers", api.Succeeded).Reason; strings.Contains(reason, "limit") {
		t.Errorf("a task that succeeded has the reason %q", reason)
	}
	c.Submit(harness.OnHost("h1", c.ScriptTask("fails", forker+"; exit 3")))
	if reason := c.AwaitState("fails", api.Failed).Reason; !strings.Contains(reason, "it reached its limit of 32 processes and threads") {
		t.Errorf("the reason is %q", reason)
	}
	c.Submit(harness.OnHost("h1", c.ScriptTask("next", "exit 3")))
	if reason := c.AwaitState("next", api.Failed).Reason; strings.Contains(reason, "limit") {
		t.Errorf("the next task has the reason %q", reason)
	}
}

// addGPUHost starts an agent that sees the cards of package fakegpu, and returns that package's probe.
func addGPUHost(t *testing.T, c *harness.Cluster, id string, flags ...string) (probe string) {
	if err := cgroup.Own().TryHiding([]machine.Device{{Major: 195}}); err != nil {
		t.Skip(err)
	}
	dir := c.Path(id + "-driver")
	probe = fakegpu.Make(t, dir)
	if _, err := os.Open(filepath.Join(dir, "GPU-a")); os.IsPermission(err) {
		t.Skip(err)
	}
	const launcher = fakegpu.Mount + ` && PATH="$0/bin:$PATH" exec runtime-agent "$@"`
	c.Agents[id] = c.Launch(id, need.Tool(t, "unshare"), append([]string{
		"--mount", "sh", "-c", launcher, dir,
		"--server", c.URL, "--id", id, "--zone", id, "--data-dir", c.Path(id), "--capacity", "cpu=4", "--memory-threshold", "100",
		"--cdi-dir", filepath.Join(dir, "cdi"),
	}, flags...))
	c.AwaitHost(id, api.HostUp)
	return probe
}

func TestWorkOpensOnlyItsOwnGPUs(t *testing.T) {
	t.Parallel()
	needLimits(t)
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	probe := addGPUHost(t, c, "gpu")
	wantLimits(c, "gpu", "cpu", "memory", "processes", "gpus")
	want := func(name, text string, args ...string) {
		t.Helper()
		if got := c.Billet(args[0], append(args[1:], "--", "sh", "-c", probe)...); got.Stdout != text+"\n" {
			t.Errorf("%s: %+v, want %q", name, got, text)
		}
	}
	want("no GPU", "told  for , opens zero", "run", "--zone", "gpu")
	want("both", "told 0,1 for GPU-a,GPU-b, opens GPU-a GPU-b zero", "run", "--gpu", "2")

	first := c.HeldTask("first")
	first.Resources = api.Resources{api.GPU: api.Device}
	c.StartTask(first)
	want("exec", "told 0 for GPU-a, opens GPU-a zero", "exec", "first")
	want("the second", "told 0 for GPU-b, opens GPU-b zero", "run", "--gpu", "0.5", "--require", "gpu_memory_gib=15")

	// A replica and its check have the same card.
	asExpected := `[ "$(` + probe + `)" = "told 0 for GPU-b, opens GPU-b zero" ]`
	c.Deploy(api.Service{
		Name:       "serve",
		Partitions: 1,
		Replicas:   1,
		Resources:  api.Resources{api.GPU: api.Device},
		Command:    []string{"sh", "-c", asExpected + " && touch passed && exec sleep 600"},
		Ready:      []string{"sh", "-c", asExpected + " && [ -e passed ]"},
	})
	c.AwaitSettled("serve")
	c.Finish("first")
}

func TestAgentWarnsOfGPUsThatItsTasksCannotOpen(t *testing.T) {
	t.Parallel()
	needLimits(t)
	if _, err := os.Stat("/dev/nvidiactl"); err == nil {
		t.Skip("this host has a real driver")
	}
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	// Every t.TempDir of a test has the same parent.
	expect.NoError(t, os.Chmod(filepath.Dir(t.TempDir()), 0o711))
	addGPUHost(t, c, "gpu", "--task-user", "nobody")
	if log := c.Agents["gpu"].Log(); !strings.Contains(log, "nobody cannot open /dev/nvidiactl") {
		t.Errorf("the agent's log is:\n%s", log)
	}
}

func TestContainerGetsItsOwnGPUWhateverTheSpecCallsIt(t *testing.T) {
	t.Parallel()
	needLimits(t)
	need.Tool(t, "runc")
	image := registry.Start(t).Push("busybox:1", registry.Image{Layers: []registry.Layer{registry.Busybox(t)}})
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	addGPUHost(t, c, "gpu")
	first := c.HeldTask("first")
	first.Resources = api.Resources{api.GPU: api.Device}
	c.StartTask(first)
	got := c.Billet("run", "--gpu", "1", "--image", image.Name, "--", "sh", "-c", fakegpu.InContainer)
	if got.Stdout != fakegpu.SecondInContainer+"\n" {
		t.Errorf("it ended as %+v", got)
	}
	c.Finish("first")
}
