package outputs

import "syscall"

// helperAttributes gives the helper a process group of its own, so that an interrupt from the agent's
// terminal does not reach it. What it mounts must be its own too, and go when it does.
func helperAttributes(mounts bool) *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{Setpgid: true}
	if mounts {
		attributes.Unshareflags = syscall.CLONE_NEWNS
	}
	return attributes
}
