package proc

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// tick is the unit of the times in /proc, since USER_HZ is 100.
const tick = 10 * time.Millisecond

// forkNoExec is PF_FORKNOEXEC in the kernel's include/linux/sched.h.
const forkNoExec = 0x40

// Inspect describes a process, if it exists.
func Inspect(pid int) (Info, bool) {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/stat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return Info{}, false
	}
	defer unix.Close(fd)
	// The fields that ParseStat reads come well within this.
	var stat [1024]byte
	n, err := unix.Read(fd, stat[:])
	if err != nil {
		return Info{}, false
	}
	return ParseStat(pid, stat[:n])
}

// ParseStat reads the contents of a process's stat file.
func ParseStat(pid int, stat []byte) (Info, bool) {
	// These are the numbers of fields in proc_pid_stat(5).
	const (
		state   = 3
		parent  = 4
		group   = 5
		session = 6
		flags   = 9
		cminflt = 11
		utime   = 14
		stime   = 15
		cutime  = 16
		cstime  = 17
		start   = 22
		rss     = 24
	)
	// The name before them may hold spaces and parentheses.
	nameStart := bytes.IndexByte(stat, '(') + 1
	nameEnd := bytes.LastIndexByte(stat, ')')
	fields := strings.Fields(string(stat[nameEnd+1:]))
	if nameEnd < nameStart || len(fields) <= rss-state {
		return Info{}, false
	}
	field := func(number int) int64 {
		n, _ := strconv.ParseInt(fields[number-state], 10, 64)
		return n
	}
	return Info{
		PID:         pid,
		Parent:      int(field(parent)),
		Group:       int(field(group)),
		Session:     int(field(session)),
		Name:        string(stat[nameStart:nameEnd]),
		Birth:       uint64(field(start)),
		Zombie:      fields[0] == "Z",
		Forked:      field(flags)&forkNoExec != 0,
		Runnable:    fields[0] == "R",
		Stopped:     fields[0] == "T",
		InDiskWait:  fields[0] == "D",
		CPU:         time.Duration(field(utime)+field(stime)+field(cutime)+field(cstime)) * tick,
		ChildFaults: field(cminflt),
		Resident:    field(rss) * int64(os.Getpagesize()),
	}, true
}

// All lists the ids of the host's processes.
func All() (pids []int) {
	proc, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer proc.Close()
	names, _ := proc.Readdirnames(0)
	for _, name := range names {
		if name[0] > '9' {
			continue
		}
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Members describes the processes of a process group.
func Members(group int) []Info {
	var found []Info
	for _, pid := range All() {
		if its, err := syscall.Getpgid(pid); err != nil || its != group {
			continue
		}
		if p, ok := Inspect(pid); ok {
			found = append(found, p)
		}
	}
	return found
}

// Environment returns the variables that a process was started with, each ended by a zero byte.
func Environment(pid int) ([]byte, error) { return os.ReadFile(Dir(pid) + "/environ") }
