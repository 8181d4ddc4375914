package process

import (
	"math"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/internal/agent/output"
	"github.com/billet-sched/billet/tests/expect"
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
	// The earlier sample is always a second old, however long the process has had to wait for a core.
	heavy := func() bool {
		now := sampleActivity(pids, out, new(instance).classify, activity{})
		before := map[int]proc.Activity{spin.Process.Pid: {Read: math.MaxInt64}}
		return now.heavySince(activity{at: now.at.Add(-time.Second), processes: before})
	}
	for deadline := time.Now().Add(time.Minute); !heavy(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it was never seen at work")
		}
	}
}

func TestProcessThatIsKeptWaitingIsNotIdle(t *testing.T) {
	for _, info := range []proc.Info{{}, {Runnable: true}, {InDiskWait: true}} {
		a := activity{processes: map[int]proc.Activity{7: {Info: info}}}
		if a.quietSince(a) != (info == proc.Info{}) || a.starvedSince(a) != info.Runnable {
			t.Errorf("%+v: quiet is %t, and starved %t", info, a.quietSince(a), a.starvedSince(a))
		}
	}
}

func TestWaitingForInputIsNoWorkAndWritingIs(t *testing.T) {
	cat := exec.Command("cat")
	cat.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdin, err := cat.StdinPipe()
	expect.NoError(t, err)
	expect.NoError(t, cat.Start())
	defer func() {
		_ = stdin.Close()
		_ = cat.Wait()
	}()
	p := &instance{pid: cat.Process.Pid}
	p.Output = output.NewLog(t.TempDir(), 0, nil)
	worked := p.Observe()
	expect.Eventually(t, func() error { return expect.That(!worked(), "it works with no input") })
	_, err = stdin.Write([]byte("x"))
	expect.NoError(t, err)
	expect.Eventually(t, func() error { return expect.That(worked(), "its write is not seen") })
}
