package bench

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/agent/outputs"
	"github.com/billet-sched/billet/internal/platform/wakeup"
)

// memoryInterval is the time between looks at the processes. The kernel tells a peak only while the process lives.
const memoryInterval = 200 * time.Millisecond

// MemoryGrowth is how far a program's resident memory rose, in bytes.
type MemoryGrowth struct {
	Program string `json:"program"`
	// Before is zero for a program that started later.
	Before int64 `json:"before"`
	Peak   int64 `json:"peak"`
	Growth int64 `json:"growth"`
}

// agentProgram is this process, which also makes the load.
const agentProgram = "agent"

// childPrograms are this process's children, by a part of their arguments.
var childPrograms = []struct{ name, arguments string }{
	{"billet run", "\x00run\x00--server\x00"},
	{"scheduler", childName + "\x00"},
	{"supervisor", "billet-supervisor\x00"},
	{"reader of outputs", outputs.HelperName + "\x00"},
}

// watchMemory follows the programs of a harness with a real agent, until the function that it returns is called.
func (r *harness) watchMemory() func() []MemoryGrowth {
	before := map[string]int64{}
	peaks := map[string]int64{}
	raiseSizes(before, "VmRSS:")
	ctx, cancel := context.WithCancel(r.ctx)
	stopped := make(chan struct{})
	r.running.Go(func() {
		defer close(stopped)
		for wakeup.Sleep(ctx, memoryInterval) {
			raiseSizes(peaks, "VmHWM:")
		}
	})
	return func() (all []MemoryGrowth) {
		cancel()
		<-stopped
		raiseSizes(peaks, "VmHWM:")
		add := func(name string) {
			if peaks[name] > 0 {
				all = append(all, MemoryGrowth{name, before[name], peaks[name], peaks[name] - before[name]})
			}
		}
		for _, program := range childPrograms {
			add(program.name)
		}
		add(agentProgram)
		return all
	}
}

// raiseSizes raises each program's entry to the largest size of that name among its processes.
func raiseSizes(sizes map[string]int64, size string) {
	sizes[agentProgram] = max(sizes[agentProgram], statusSize("self", size))
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			arguments, _ := os.ReadFile("/proc/" + child + "/cmdline")
			for _, program := range childPrograms {
				if strings.Contains(string(arguments), program.arguments) {
					sizes[program.name] = max(sizes[program.name], statusSize(child, size))
				}
			}
		}
	}
}
