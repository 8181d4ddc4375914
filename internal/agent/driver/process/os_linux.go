package process

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// adoptOrphans makes the orphans of tasks the supervisor's children. In a
// container, process 1 may never reap them.
func adoptOrphans() error {
	return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}

// taskAttributes ties a task to the supervisor, which covers one that dies
// before it has recorded the pid. The signal follows the forking thread, and Go
// ends a thread only if a goroutine ends locked to it. None may do so on a thread that has children.
func taskAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
