package cgroup

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/agent/machine/cores"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/need"
)

// twoCores returns a topology in which two of the host's CPUs are a core each.
func twoCores(t *testing.T) (topology *cores.Topology, first, second cores.Set) {
	all := cores.Affinity(os.DirFS("/"))
	if len(all) < 2 {
		need.Lacks(t, "two CPUs")
	}
	return &cores.Topology{All: all[:2], Nodes: [][]cores.Set{{all[:1], all[1:2]}}}, all[:1], all[1:2]
}

// openWithCpusets returns a tree that must leave nothing behind.
func openWithCpusets(t *testing.T, home Home) *Tree {
	need.Root(t)
	if err := home.CheckCpusets(); err != nil {
		t.Skip(err)
	}
	before := cores.Affinity(os.DirFS("/"))
	tree, err := home.Open(rand.Text())
	must(t, err)
	t.Cleanup(func() {
		must(t, tree.Close())
		if left := slices.DeleteFunc(tree.Dirs(), missing); len(left) > 0 {
			t.Errorf("%q are left", left)
		}
		wantCPUs(t, strconv.Itoa(os.Getpid()), before)
	})
	return tree
}

func hasCPUs(pid string, want cores.Set) error {
	got := cores.AllowedIn(read("/proc/"+pid, "status"))
	return expect.That(slices.Equal(got, want), "process %s may use the CPUs [%s], want [%s]", pid, got, want)
}

func wantCPUs(t *testing.T, pid string, want cores.Set) {
	t.Helper()
	must(t, hasCPUs(pid, want))
}

// greedy starts a process that asks for every CPU.
func greedy(t *testing.T, g *Group) (pid string) {
	need.Tool(t, "taskset")
	return run(t, g, "sleep 600 & taskset -pc 0-1023 $! >/dev/null; echo $!")
}

func TestDedicatedCoresAreTakenFromOthersAndGivenBack(t *testing.T) {
	topology, first, second := twoCores(t)
	tree := openWithCpusets(t, Own())
	earlier := acquire(t, tree, Limits{})
	running := greedy(t, earlier)
	idle := acquire(t, tree, Limits{})
	must(t, idle.Release())

	own := acquire(t, tree, Limits{MilliCPU: core, Cores: topology})
	wantCPUs(t, greedy(t, own), first)
	wantCPUs(t, running, second)
	reused, made := acquire(t, tree, Limits{}), acquire(t, tree, Limits{})
	wantCPUs(t, greedy(t, reused), second)
	wantCPUs(t, greedy(t, made), second)
	if _, err := tree.Acquire(Limits{MilliCPU: 2 * core, Cores: topology}); !strings.Contains(fmt.Sprint(err), "too few whole cores") {
		t.Errorf("a core was dedicated twice: %v", err)
	}

	must(t, own.Release())
	wantCPUs(t, running, topology.All)
	for _, g := range []*Group{earlier, reused, made} {
		must(t, g.Release())
	}
}

func TestEveryCoreCanBeDedicated(t *testing.T) {
	topology, first, second := twoCores(t)
	tree := openWithCpusets(t, Own())
	whole := acquire(t, tree, Limits{MilliCPU: 2 * core, Cores: topology})
	wantCPUs(t, greedy(t, whole), topology.All)
	must(t, whole.Release())

	a := acquire(t, tree, Limits{MilliCPU: core, Cores: topology})
	b := acquire(t, tree, Limits{MilliCPU: core, Cores: topology})
	wantCPUs(t, greedy(t, a), first)
	wantCPUs(t, greedy(t, b), second)
	must(t, a.Release())
	other := acquire(t, tree, Limits{})
	wantCPUs(t, greedy(t, other), first)
	must(t, other.Release())
	must(t, b.Release())
}

func TestTheCoresOfARetiredSupervisorsAttemptAreLeftToIt(t *testing.T) {
	topology, first, second := twoCores(t)
	all := cores.Affinity(os.DirFS("/"))
	home := Own()
	retired, tree := openWithCpusets(t, home), openWithCpusets(t, home)
	old := acquire(t, retired, Limits{MilliCPU: core, Cores: topology})
	running := greedy(t, old)
	// A new supervisor starts outside the retired one's cpuset.
	vacate(retired.cpusets.own.dir)

	follow := tree.ShareCoresWith(old.Dirs()[0])
	go follow(t.Context().Done())
	other := acquire(t, tree, Limits{})
	shared := greedy(t, other)
	wantCPUs(t, shared, all.Minus(first))
	own := acquire(t, tree, Limits{MilliCPU: core, Cores: topology})
	wantCPUs(t, greedy(t, own), second)
	wantCPUs(t, running, first)

	must(t, own.Release())
	must(t, old.Release())
	expect.Eventually(t, func() error { return hasCPUs(shared, topology.All) })
	must(t, other.Release())
	vacate(tree.cpusets.own.dir)
	vacate(retired.cpusets.own.dir)
}

func TestARetiredSupervisorWithoutControllersIsMovedByAffinity(t *testing.T) {
	topology, first, second := twoCores(t)
	sleep := exec.Command("sleep", "600")
	must(t, sleep.Start())
	defer func() {
		must(t, sleep.Process.Kill())
		_ = sleep.Wait()
	}()
	pid := strconv.Itoa(sleep.Process.Pid)
	group := filepath.Join(t.TempDir(), prefix+"retired", "1")
	must(t, os.MkdirAll(group, 0o755))
	must(t, write(group, "cgroup.procs", pid))

	c := cpusets{retired: new(newCpusetTree(true, "", filepath.Dir(group)))}
	for _, step := range []struct {
		shared, want cores.Set
		changed      bool
	}{
		{second, second, true},
		{topology.All, topology.All, true},
		// One that has strayed is brought back, and one that has narrowed its own affinity keeps that.
		{first, first, false},
		{topology.All, first, false},
	} {
		c.shared = step.shared
		must(t, c.confineRetired(step.changed))
		wantCPUs(t, pid, step.want)
	}
}
