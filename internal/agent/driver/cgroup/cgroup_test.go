package cgroup

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/tests/need"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// onKernel runs a test in each version of cgroups that this host has.
func onKernel(t *testing.T, test func(*testing.T, *Tree)) {
	own := Own()
	for name, home := range map[string]Home{"v1": {V1: own.V1}, "v2": {Unified: own.Unified}} {
		t.Run(name, func(t *testing.T) {
			need.Root(t)
			tree, err := home.Open(rand.Text())
			if err != nil {
				t.Skip(err)
			}
			defer func() {
				must(t, tree.Close())
				for _, dir := range tree.Dirs() {
					if _, err := os.Stat(dir); err == nil {
						t.Errorf("%s is left", dir)
					}
				}
			}()
			test(t, tree)
		})
	}
}

func acquire(t *testing.T, tree *Tree, limits Limits) *Group {
	t.Helper()
	g, err := tree.Acquire(limits)
	must(t, err)
	return g
}

// run returns the first line that a script prints, once its shell has exited.
func run(t *testing.T, g *Group, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-c", script)
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, g.Enter(cmd.SysProcAttr, func() { err = cmd.Start() }))
	must(t, err)
	line, _ := bufio.NewReader(out).ReadString('\n')
	_ = cmd.Wait()
	return strings.TrimSpace(line)
}

func TestReleaseKillsDetachedChildrenInNestedGroups(t *testing.T) {
	onKernel(t, func(t *testing.T, tree *Tree) {
		g := acquire(t, tree, Limits{})
		child := run(t, g, "setsid sleep 600 & echo $!")
		nested := filepath.Join(g.Dirs()[0], "nested")
		must(t, os.Mkdir(nested, 0o755))
		must(t, write(nested, "cgroup.procs", child))
		if got := fmt.Sprint(g.Processes()); got != "["+child+"]" {
			t.Errorf("the group holds %s, want %s", got, child)
		}
		must(t, g.Release())
		if line, _ := os.ReadFile("/proc/" + child + "/cmdline"); len(line) > 0 {
			t.Errorf("process %s lives as %q", child, line)
		}
		if next := acquire(t, tree, Limits{}); next == g {
			t.Error("a group that had to be emptied was used again")
		}
	})
}

func TestGroupIsUsedAgainWithItsNewWeight(t *testing.T) {
	onKernel(t, func(t *testing.T, tree *Tree) {
		first := acquire(t, tree, Limits{MilliCPU: 4000})
		run(t, first, "true")
		must(t, first.Release())
		second := acquire(t, tree, Limits{})
		if second != first {
			t.Error("a clean group was not used again")
		}
		dir := second.dirOf(cpu)
		if got := read(dir, "cpu.shares") + read(dir, "cpu.weight"); tree.has(cpu) && got != "1024\n" && got != "100\n" {
			t.Errorf("its weight is %q", got)
		}
		must(t, second.Release())
	})
}

func TestLimitsReachTheKernel(t *testing.T) {
	onKernel(t, func(t *testing.T, tree *Tree) {
		if !tree.has(cpu) || !tree.has(memory) {
			t.Skip("this hierarchy lacks the cpu or memory controller")
		}
		g := acquire(t, tree, Limits{MilliCPU: 250, Memory: 16 << 20})
		dir := g.dirOf(cpu)
		if got := read(dir, "cpu.shares") + read(dir, "cpu.weight"); got != "256\n" && got != "25\n" {
			t.Errorf("its weight is %q", got)
		}
		run(t, g, "true")
		if g.OutOfMemory() {
			t.Error("true ran out of memory")
		}
		run(t, g, "dd if=/dev/zero iflag=fullblock of=/dev/null bs=64M count=1")
		if !g.OutOfMemory() {
			t.Error("64 MiB fitted in 16")
		}
		must(t, g.Release())
	})
}

// fakeV2 is a directory with the files of a v2 group that is not the root.
func fakeV2(t *testing.T, name, procs string) Home {
	dir := filepath.Join(t.TempDir(), name)
	must(t, os.Mkdir(dir, 0o755))
	for file, text := range map[string]string{"cgroup.controllers": "cpuset cpu io memory pids\n", "cgroup.type": "domain\n", "cgroup.procs": procs} {
		must(t, write(dir, file, text))
	}
	return Home{Unified: dir}
}

func wantFiles(t *testing.T, dir string, want map[string]string) {
	t.Helper()
	for name, text := range want {
		if got := read(dir, name); got != text {
			t.Errorf("%s holds %q, want %q", name, got, text)
		}
	}
}

func TestV2MovesOnlyAnAgentThatIsAlone(t *testing.T) {
	self := strconv.Itoa(os.Getpid())
	for _, c := range []struct{ name, procs, moved, enabled, failure string }{
		{"alone.scope", self + "\n", self, "+cpu +memory +pids", ""},
		{"delegated.service", "", "", "+cpu +memory +pids", ""},
		{"session.scope", "1\n" + self + "\n", "", "", "with other processes"},
		{"plain.service", self + "\n", "", "", "Delegate=yes"},
	} {
		home := fakeV2(t, c.name, c.procs)
		if err := home.delegate(nil); (err == nil) != (c.failure == "") || !strings.Contains(fmt.Sprint(err), c.failure) {
			t.Errorf("%s: %v", c.name, err)
		}
		wantFiles(t, home.Unified, map[string]string{leaf + "/cgroup.procs": c.moved, "cgroup.subtree_control": c.enabled})
	}
}

func TestV2Files(t *testing.T) {
	home := fakeV2(t, "unit", "")
	must(t, write(home.Unified, "cgroup.subtree_control", "cpu memory pids\n"))
	tree := newTree()
	must(t, tree.addV2(home.Unified, "tree"))
	must(t, write(tree.dirs[0], "cgroup.procs", ""))
	must(t, tree.configure())
	g := acquire(t, tree, Limits{MilliCPU: 2500, Memory: 1 << 30})
	defer g.closeEntryFiles()
	defer acquire(t, tree, Limits{MilliCPU: 1, Memory: 1}).closeEntryFiles()
	defer acquire(t, tree, Limits{MilliCPU: 1 << 62}).closeEntryFiles()
	wantFiles(t, tree.dirs[0], map[string]string{
		"cgroup.subtree_control": "+cpu +memory +pids",
		"1/cpu.weight":           "250", "1/memory.max": "1073741824", "1/memory.swap.max": "0", "1/cpu.max": "",
		"2/cpu.weight": "1", "2/memory.max": strconv.Itoa(MinMemory),
		"3/cpu.weight": "10000", "3/memory.max": "",
	})
	for events, want := range map[string]bool{"max 9\noom 1\noom_kill 0\noom_group_kill 1\n": false, "max 9\noom 1\noom_kill 2\n": true} {
		must(t, write(g.dirs[0], "memory.events", events))
		if g.OutOfMemory() != want {
			t.Errorf("%q counts as %t", events, !want)
		}
	}
}

func TestPrepareSaysWhatItCannotEnforce(t *testing.T) {
	absent := filepath.Join(t.TempDir(), "absent")
	homes := map[string]Home{
		"process group: this system has no cgroups": {},
		"process group: open " + absent:             {V1: map[string]string{cpu: absent, memory: absent}},
	}
	own := Own().V1
	if all, _ := (Home{V1: own}).Prepare(); len(all) == 3 && own[cpu] != own[memory] {
		partial := Home{V1: map[string]string{cpu: own[cpu], memory: absent, pids: own[pids]}}
		homes["cannot enforce memory requests: open "+absent] = partial
		if got, _ := partial.Prepare(); !slices.Equal(got, []string{cpu, pids}) {
			t.Errorf("without memory, it has the controllers %q", got)
		}
	}
	for want, home := range homes {
		if _, err := home.Prepare(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%+v: %v, want %q", home, err, want)
		}
	}
}

func TestDestroyIgnoresWhatIsNotBillets(t *testing.T) {
	dir := t.TempDir()
	must(t, Destroy(dir))
	if _, err := os.Stat(dir); err != nil {
		t.Error(err)
	}
}

func FuzzKernelFiles(f *testing.F) {
	f.Add("12\n0\n-1\n4294967295\n")
	f.Add("oom_kill_disable 0\nunder_oom 0\noom_kill 1\n")
	f.Fuzz(func(t *testing.T, text string) {
		if pids := parsePIDs(text); slices.ContainsFunc(pids, func(pid int) bool { return int32(pid) <= 0 }) {
			t.Errorf("%v would signal a whole group", pids)
		}
		if count(text, "oom_kill") > 0 && !strings.Contains(text, "oom_kill ") {
			t.Error("a kill was counted from nothing")
		}
	})
}
