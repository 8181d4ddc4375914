package process

import (
	"fmt"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/tests/need"
)

// Each timeout command moves to a process group of its own.
func TestDescendantsInOtherProcessGroupsAreRanked(t *testing.T) {
	timeout := need.Tool(t, "timeout") + " 60 "
	start := func() (main, descendant int) {
		cmd := exec.Command("sh", "-c", timeout+timeout+"sh -c 'echo $$; exec cat'; true")
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		stdin, err := cmd.StdinPipe()
		if err != nil {
			t.Fatal(err)
		}
		stdout, err := cmd.StdoutPipe()
		if err != nil {
			t.Fatal(err)
		}
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			_ = stdin.Close()
			_ = cmd.Wait()
		})
		if _, err := fmt.Fscan(stdout, &descendant); err != nil {
			t.Fatal(err)
		}
		return cmd.Process.Pid, descendant
	}
	main, own := start()
	_, others := start()
	if info, _ := proc.Inspect(own); info.Group == main {
		t.Fatal("the descendant has stayed in the main process's group")
	}
	p := &instance{pid: main, driver: &Driver{reaper: &reaper{}}}
	if pids := p.processesToRank(); !slices.Contains(pids, own) || slices.Contains(pids, others) {
		t.Errorf("it ranks %v, which should have %d and not %d", pids, own, others)
	}
}
