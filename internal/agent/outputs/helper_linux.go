package outputs

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/files"
)

// helperAttributes gives the helper a process group of its own, so that an interrupt from the agent's
// terminal does not reach it. What it mounts must be its own too, and go when it does.
func helperAttributes(mounts bool) *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{Setpgid: true}
	if mounts {
		attributes.Unshareflags = syscall.CLONE_NEWNS
	}
	return attributes
}

// widenPipe lets a pipe hold a whole chunk, if the user's limits allow, so that its two ends do not take turns.
func widenPipe(pipe *os.File) {
	_, _ = unix.FcntlInt(pipe.Fd(), unix.F_SETPIPE_SZ, files.MaxCompressed)
}
