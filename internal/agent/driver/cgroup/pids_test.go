package cgroup

import (
	"strings"
	"syscall"
	"testing"
)

func TestProcessLimit(t *testing.T) {
	for name, c := range map[string]struct {
		limits      Limits
		slots, want int64
	}{
		"the whole host":       {Limits{MilliCPU: 8000, HostMilliCPU: 8000}, 400_000, 300_000},
		"a quarter of it":      {Limits{MilliCPU: 2000, HostMilliCPU: 8000}, 400_000, 75_000},
		"a small request":      {Limits{MilliCPU: 100, HostMilliCPU: 8000}, 2_000_000, 32_768},
		"no request":           {Limits{HostMilliCPU: 8000}, 29_492, 3686},
		"a host with few":      {Limits{MilliCPU: 100, HostMilliCPU: 8000}, 4424, 1024},
		"a host with very few": {Limits{MilliCPU: 100, HostMilliCPU: 8000}, 100, 75},
		"given":                {Limits{MilliCPU: 8000, HostMilliCPU: 8000, Processes: 64}, 400_000, 64},
		"more than there are":  {Limits{Processes: 1 << 40}, 400_000, 400_000},
	} {
		if got := c.limits.processLimit(c.slots); got != c.want {
			t.Errorf("%s: %d, want %d", name, got, c.want)
		}
	}
}

func TestRefusedForksAreChargedToTheirOwnAttempt(t *testing.T) {
	onKernel(t, func(t *testing.T, tree *Tree) {
		if !tree.has(pids) {
			t.Skip("this hierarchy lacks the pids controller")
		}
		// The shell gives up at the first fork that fails.
		const forker = `while :; do sleep 600 & done`
		g := acquire(t, tree, Limits{Processes: 8})
		run(t, g, "exec >/dev/null; "+forker)
		want := "it reached its limit of 8 processes and threads"
		if read(g.dirOf(pids), "pids.peak") == "" {
			want += ", or the host had no slot left"
		}
		if got := g.RefusedForks(); got != want {
			t.Errorf("the reason is %q", got)
		}
		must(t, g.Release())

		g = acquire(t, tree, Limits{Processes: 100})
		run(t, g, "true | true")
		if got := g.RefusedForks(); got != "" {
			t.Errorf("the next attempt has the reason %q", got)
		}
		must(t, write(tree.dirOf[pids], "pids.max", "24"))
		run(t, g, "exec >/dev/null; "+forker)
		if got := g.RefusedForks(); read(g.dirOf(pids), "pids.peak") != "" && strings.Contains(got, "its limit") {
			t.Errorf("on a full host the reason is %q", got)
		}
		must(t, g.Release())
	})
}

func TestRefusedStartIsNotChargedToTheNextAttempt(t *testing.T) {
	onKernel(t, func(t *testing.T, tree *Tree) {
		if !tree.has(pids) {
			t.Skip("this hierarchy lacks the pids controller")
		}
		g := acquire(t, tree, Limits{})
		must(t, write(g.dirOf(pids), "pids.max", "0"))
		attr := &syscall.ProcAttr{Sys: &syscall.SysProcAttr{}}
		var refusal error
		must(t, g.Enter(attr.Sys, func() { refusal = TryFork(attr) }))
		if !IsShortage(refusal) {
			t.Fatalf("the start gives %v", refusal)
		}
		must(t, g.Release())
		if got := acquire(t, tree, Limits{}).RefusedForks(); got != "" {
			t.Errorf("the next attempt has the reason %q", got)
		}
	})
}

func TestAttemptDoesNotStartWithoutARequiredController(t *testing.T) {
	home := fakeV2(t, "unit", "")
	must(t, write(home.Unified, "cgroup.subtree_control", "cpu pids\n"))
	tree := newTree()
	must(t, tree.addV2(home.Unified, "tree"))
	if _, err := tree.Acquire(Limits{Required: []string{cpu, memory}}); err == nil || !strings.Contains(err.Error(), "memory controller") {
		t.Errorf("it gives %v", err)
	}
}
