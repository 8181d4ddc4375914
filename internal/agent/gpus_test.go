package agent_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

func TestRestartAfterACardHasGoneGivesNoTaskTheCardOfAnother(t *testing.T) {
	bin := t.TempDir()
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	// The driver lists what is left, and numbers it afresh.
	listCards := func(lines string) {
		if err := os.WriteFile(filepath.Join(bin, "nvidia-smi"), []byte("#!/bin/sh\nprintf '"+lines+"'\n"), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	onDevice := func(key string, device int, then string) protocol.Attempt {
		attempt := script(key, "echo $CUDA_VISIBLE_DEVICES; "+then)
		attempt.Resources[api.GPU], attempt.GPUs = api.Device, []int{device}
		return attempt
	}
	t.Setenv("CUDA_VISIBLE_DEVICES", "GPU-a,GPU-b,GPU-c")
	listCards(`0, GPU-a, T4\n1, GPU-b, T4\n2, GPU-c, T4\n`)
	r := joined(t, func(c *agent.Config) {
		delete(c.Host.Capacity, api.GPU)
		c.StopTasks = false
	})
	running := onDevice("running", 1, untilReleased)
	r.start(running)
	r.started("running")
	r.stopAgent()

	t.Setenv("CUDA_VISIBLE_DEVICES", "GPU-b,GPU-c")
	listCards(`0, GPU-b, T4\n1, GPU-c, T4\n`)
	r.cfg.StopTasks = true
	r.startAgent()
	r.resync(protocol.Order{Start: []protocol.Attempt{running, onDevice("new", 0, "")}})
	second, _ := r.follow("new")
	r.release("running")
	if first, _ := r.follow("running"); first != "GPU-b\n" || second != "GPU-c\n" {
		t.Errorf("the tasks had the cards %q and %q", first, second)
	}
}
