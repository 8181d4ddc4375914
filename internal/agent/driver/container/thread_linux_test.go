package container

import (
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/tests/expect"
)

// The kernel sends a process its Pdeathsig when the thread that forked it ends.
func TestThreadThatHasForkedATaskIsNeverEnded(t *testing.T) {
	const tasks = 16
	var parents sync.Map
	var forked, unlocked sync.WaitGroup
	forked.Add(tasks)
	for range tasks {
		unlocked.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			task := exec.Command("sleep", "600")
			task.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
			if err := task.Start(); err != nil {
				t.Error(err)
			} else {
				t.Cleanup(func() {
					_ = task.Process.Kill()
					_ = task.Wait()
				})
			}
			parents.Store(unix.Gettid(), true)
			forked.Done()
			forked.Wait()
		})
	}
	unlocked.Wait()
	for range 2 * tasks {
		expect.NoError(t, onOwnThread(func() error {
			_, isParent := parents.Load(unix.Gettid())
			return expect.That(!isParent, "it runs on a task's parent thread")
		}))
	}
}
