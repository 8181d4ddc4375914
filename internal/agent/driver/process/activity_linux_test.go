package process

import (
	"math"
	"os/exec"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/internal/agent/output"
)

func TestComputingCountsAsWork(t *testing.T) {
	spin := exec.Command("sh", "-c", "while :; do :; done")
	if err := spin.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() {
		_ = spin.Process.Kill()
		_ = spin.Wait()
	}()
	pids, out := []int{spin.Process.Pid}, output.NewLog(t.TempDir(), 0, nil)
	before := sampleActivity(pids, out, 0)
	before.processes[spin.Process.Pid] = proc.Activity{Read: math.MaxInt64}
	for deadline := time.Now().Add(time.Minute); !sampleActivity(pids, out, 0).heavySince(before); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it was never seen at work")
		}
	}
}
