package runner

import (
	"os/exec"
	"testing"
	"time"
)

func TestSilentLeftoversCutOffAtWorkFailTheTask(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(brief("reading", "seq 1000 | while read n; do sleep 1; done &"))
	f.wantEnd("reading", Exited, exitUnsound, "still at work")
}

func TestComputingCountsAsWork(t *testing.T) {
	spin := exec.Command("sh", "-c", "while :; do :; done")
	must(t, spin.Start())
	defer func() {
		_ = spin.Process.Kill()
		_ = spin.Wait()
	}()
	meter := workMeter{window: 50 * time.Millisecond}
	eventually(t, "it is seen at work", func() bool { return meter.busy([]int{spin.Process.Pid}, Offsets{}) })
}

func TestFilterFinishesOnceAnIdleLeftoverLetsGoOfItsInput(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(brief("a", "{ seq 3; sleep 600 & } | sort -r > result &"))
	f.wantEnd("a", Exited, 0, "idle processes")
	f.wantFile("a", "result", "3\n2\n1\n")
}
