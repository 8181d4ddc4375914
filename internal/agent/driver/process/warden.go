package process

import (
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/reexec"
	"github.com/billet-sched/billet/internal/platform/wakeup"
)

// WardenName is the argv[0] of the process that destroys a supervisor's cgroups,
// and so all its attempts, when the supervisor dies. Without it a leader's children
// would outlive its fencing deadline if the agent died too.
const WardenName = "billet-warden"

// maintainWarden replaces a warden that dies. It pokes tried after each try.
func (c *cgroups) maintainWarden(tried chan<- struct{}) {
	for {
		logFailure(c.startWardenAndWait(tried))
		wakeup.Poke(tried)
		select {
		case <-c.closing:
			return
		case <-time.After(time.Second):
		}
	}
}

func (c *cgroups) startWardenAndWait(tried chan<- struct{}) error {
	binary, err := reexec.Binary()
	if err != nil {
		return err
	}
	// Nothing is written to this pipe. It ends when the supervisor does.
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	defer w.Close()
	pid, exited, err := c.reaper.start(binary, append([]string{WardenName}, c.tree.Dirs()...), &syscall.ProcAttr{
		Files: []uintptr{r.Fd(), uintptr(syscall.Stdout), uintptr(syscall.Stderr)},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	_ = r.Close()
	if err != nil {
		return fmt.Errorf("start the warden: %w", err)
	}
	wakeup.Poke(tried)
	select {
	case status := <-exited:
		_, reason := status.Describe()
		return fmt.Errorf("the warden ended: %s", reason)
	case <-c.closing:
		_ = syscall.Kill(pid, syscall.SIGKILL)
		<-exited
		return nil
	}
}

// RunWarden is the main function of the warden. It destroys the cgroups once its standard input ends.
func RunWarden(dirs []string) error {
	_, _ = io.Copy(io.Discard, os.Stdin)
	return cgroup.Destroy(dirs...)
}
