// Package proc reads what the kernel shows of processes. A process may end at any
// moment, so functions return what they could see rather than an error.
package proc

import (
	"cmp"
	"fmt"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Info describes one process.
type Info struct {
	PID, Parent, Group, Session int
	// Name is that of its program, cut short.
	Name string
	// Birth is the start time in a unit and from an origin of the kernel's own.
	Birth  uint64
	Zombie bool
	// Forked means that it has loaded no program since its parent made it, as a subshell has not.
	Forked bool
	// Runnable means that it runs or waits for a core, and InDiskWait that it waits
	// where no signal can interrupt it. Both are false on macOS.
	Runnable, InDiskWait bool
	// Stopped means that a signal has stopped it. It is false on macOS.
	Stopped bool
	// CPU includes the children that it has waited for, and ChildFaults counts their page faults.
	// Resident is its size in memory. All three are zero on macOS.
	CPU         time.Duration
	ChildFaults int64
	Resident    int64
}

// Alive reports whether the process has not exited.
func (p Info) Alive() bool { return !p.Zombie }

// Activity is what shows whether a process is doing anything. Two samples of an idle process are equal.
type Activity struct {
	Info
	// Read and Written count bytes, and include the children that it has waited for.
	Read, Written int64
	// Input, Output and Errors name the pipes that are its standard streams, if any.
	Input, Output, Errors string
	// Unread is how many bytes wait in Input.
	Unread  int
	Sockets Sockets
	Timer   Timer
}

// Sockets describes one socket, or all of a process's.
type Sockets struct {
	Listening bool
	// Queued is how many bytes have yet to be read or sent.
	Queued int64
}

// Timer says whether a process will go on by itself once some time has passed.
type Timer int

// The kinds of wait.
const (
	NoTimer Timer = iota
	// TimedWait is a wait for something else that has a time limit, as in an event loop.
	TimedWait
	// Sleeping is a wait of the main thread for the time alone.
	Sleeping
)

// Exit is how a child ended.
type Exit struct {
	syscall.WaitStatus
	// Peak is the greatest size of the child or any descendant that was waited for.
	Peak int64
}

// PeakOf returns the greatest size in a usage report, in bytes on Linux.
func PeakOf(usage *syscall.Rusage) int64 { return int64(usage.Maxrss) << 10 } //nolint:unconvert // Its type varies.

// Describe returns the exit code that a shell would give, and a reason unless that is 0.
func (e Exit) Describe() (code int, reason string) {
	switch {
	case e.Signaled():
		name := cmp.Or(unix.SignalName(e.Signal()), fmt.Sprintf("signal %d", e.Signal()))
		return 128 + int(e.Signal()), "killed by " + name
	case e.ExitStatus() != 0:
		return e.ExitStatus(), fmt.Sprintf("exited with code %d", e.ExitStatus())
	}
	return 0, ""
}

// Dir returns a process's directory in Linux's /proc.
func Dir(pid int) string { return "/proc/" + strconv.Itoa(pid) }
