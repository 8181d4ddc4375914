package supervisor

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// birthUnit is the unit of a process's birth.
const birthUnit = time.Nanosecond

// badProgramErrors are this system's own errors for a malformed program.
var badProgramErrors = []syscall.Errno{syscall.EBADARCH, syscall.EBADEXEC, syscall.EBADMACHO, syscall.ESHLIBVERS}

// BootID returns a text that changes when the machine restarts, or "" if the
// kernel does not tell.
func BootID() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid")
	return id
}

func ownBinary() (string, error) { return os.Executable() }

func setProcessName(string) {}

// prepareSupervisor has nothing to do, since launchd reaps every orphan.
func prepareSupervisor() error { return nil }

func taskAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func scatter(string) {}

func inspect(pid int) (processInfo, bool) {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return processInfo{}, false
	}
	return describe(info), true
}

func allProcesses() (pids []int) {
	infos, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for i := range infos {
		pids = append(pids, int(infos[i].Proc.P_pid))
	}
	return pids
}

// environment returns the arguments and variables that a process was started with, each ended by a zero byte.
func environment(pid int) ([]byte, error) { return unix.SysctlRaw("kern.procargs2", pid) }

func members(group int) []processInfo {
	infos, _ := unix.SysctlKinfoProcSlice("kern.proc.pgrp", group)
	found := make([]processInfo, len(infos))
	for i := range infos {
		found[i] = describe(&infos[i])
	}
	return found
}

func describe(info *unix.KinfoProc) processInfo {
	const zombie = 5 // SZOMB in sys/proc.h
	pid := int(info.Proc.P_pid)
	session, _ := unix.Getsid(pid)
	return processInfo{
		pid:     pid,
		parent:  int(info.Eproc.Ppid),
		name:    unix.ByteSliceToString(info.Proc.P_comm[:]),
		group:   int(info.Eproc.Pgid),
		session: session,
		birth:   uint64(info.Proc.P_starttime.Nano()),
		zombie:  info.Proc.P_stat == zombie,
	}
}
