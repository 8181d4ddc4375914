package oom

import (
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
)

// processHandle is a pidfd, unless it is zero. From Linux 6.15 on, it keeps
// the exit status of a process that another has waited for.
type processHandle struct {
	fd   int
	open bool
}

func openHandle(pid int) processHandle {
	fd, err := unix.PidfdOpen(pid, 0)
	return processHandle{fd: fd, open: err == nil}
}

func (h processHandle) close() {
	if h.open {
		_ = unix.Close(h.fd)
	}
}

func endStateOf(pid int, h processHandle) endState {
	// SIGKILL stays pending while a process frees its memory, and until it has been waited for.
	status, _ := os.ReadFile(proc.Dir(pid) + "/status")
	_, rest, exists := strings.Cut(string(status), "\nShdPnd:\t")
	digits, _, _ := strings.Cut(rest, "\n")
	if pending, _ := strconv.ParseUint(digits, 16, 64); pending&(1<<(syscall.SIGKILL-1)) != 0 {
		return killed
	}
	info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
	known := h.open && unix.IoctlPidfdInfo(h.fd, &info) == nil && info.Mask&unix.PIDFD_INFO_EXIT != 0
	switch {
	case known && syscall.WaitStatus(info.Exit_code).Signal() == syscall.SIGKILL:
		return killed
	case known, exists:
		return notKilled
	}
	return vanished
}
