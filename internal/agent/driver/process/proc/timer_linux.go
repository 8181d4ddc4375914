package proc

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// inspectTimer looks at the system calls that a process's threads are blocked in. See proc_pid_syscall(5).
func inspectTimer(pid int) Timer {
	dir := Dir(pid)
	// This needs fewer rights than the system call does.
	if where, _ := os.ReadFile(dir + "/wchan"); strings.Contains(string(where), "nanosleep") {
		return Sleeping
	}
	found := NoTimer
	threads, _ := os.ReadDir(dir + "/task")
	for _, thread := range threads {
		call, _ := os.ReadFile(dir + "/task/" + thread.Name() + "/syscall")
		its := timerOfCall(string(call))
		if thread.Name() != strconv.Itoa(pid) {
			its = min(its, TimedWait)
		}
		found = max(found, its)
	}
	return found
}

// timerOfCall takes a system call's number and arguments, as the kernel prints them.
func timerOfCall(call string) Timer {
	var number int
	var args [5]uint64
	if _, err := fmt.Sscan(call, &number, &args[0], &args[1], &args[2], &args[3], &args[4]); err != nil {
		return NoTimer
	}
	// Newer architectures have only the successors of these calls.
	const (
		poll       = 7
		selectCall = 23
		epollWait  = 232
	)
	amd64 := runtime.GOARCH == "amd64"

	// A time limit is a pointer that may be nil, or milliseconds that may be negative.
	var limited bool
	switch {
	case number == unix.SYS_NANOSLEEP, number == unix.SYS_CLOCK_NANOSLEEP:
		return Sleeping
	case number == unix.SYS_RESTART_SYSCALL:
		// This resumes a sleep or a timed wait that a suspension has interrupted. See restart_syscall(2).
		limited = true
	case number == unix.SYS_PSELECT6, amd64 && number == selectCall:
		limited = args[4] != 0
	case number == unix.SYS_FUTEX, number == unix.SYS_EPOLL_PWAIT2:
		limited = args[3] != 0
	case number == unix.SYS_PPOLL, number == unix.SYS_RT_SIGTIMEDWAIT:
		limited = args[2] != 0
	case number == unix.SYS_EPOLL_PWAIT, amd64 && number == epollWait:
		limited = int32(args[3]) >= 0
	case amd64 && number == poll:
		limited = int32(args[2]) >= 0
	}
	if limited {
		return TimedWait
	}
	return NoTimer
}
