package supervisor

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// tick is the unit of the times in /proc, since USER_HZ is 100.
const tick = 10 * time.Millisecond

// birthUnit is the unit of a process's birth.
const birthUnit = tick

// badProgramErrors are this system's own errors for a malformed program.
var badProgramErrors = []syscall.Errno{syscall.ELIBBAD}

// BootID returns a text that changes when the machine restarts, or "" if the
// kernel does not tell.
func BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(bytes.TrimSpace(id))
}

// ownBinary still names this program after an upgrade has replaced its file.
func ownBinary() (string, error) { return "/proc/self/exe", nil }

// setProcessName keeps top from showing "exe". The kernel keeps 15 bytes.
func setProcessName(name string) { _ = os.WriteFile("/proc/self/comm", []byte(name), 0) }

// prepareSupervisor makes the orphans of tasks the supervisor's children. In a
// container, process 1 may never reap them.
func prepareSupervisor() error {
	return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}

// taskAttributes ties a task to the supervisor, which covers one that dies
// before it has recorded the pid. The signal follows the forking thread, and Go
// ends a thread only if a goroutine ends locked to it, which none here does.
func taskAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// scatter tells ext4 that the directories to come in dir are unrelated, as chattr +T does,
// so that it spreads them over the disk. Without a journal, it otherwise walks past every
// inode that was lately freed nearby to find each new one, which can cost more than the task.
// With a journal it does not, and the choice of a place for each directory would be wasted.
func scatter(dir string) {
	const topDirectory = 0x20000 // FS_TOPDIR_FL
	if !onExt4WithoutJournal(dir) {
		return
	}
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	if flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS); err == nil && flags&topDirectory == 0 {
		_ = unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags|topDirectory)) // It is only a hint.
	}
}

func onExt4WithoutJournal(path string) bool {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return false
	}
	dev := uint64(stat.Dev) //nolint:unconvert // Its type varies.
	device, _ := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(dev), unix.Minor(dev)))
	task, _ := os.ReadFile(filepath.Join("/sys/fs/ext4", filepath.Base(device), "journal_task"))
	return string(task) == "<none>\n"
}

func inspect(pid int) (processInfo, bool) {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/stat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return processInfo{}, false
	}
	defer unix.Close(fd)
	// The fields that parseStat reads come well within this.
	var stat [1024]byte
	n, err := unix.Read(fd, stat[:])
	if err != nil {
		return processInfo{}, false
	}
	return parseStat(pid, stat[:n])
}

func parseStat(pid int, stat []byte) (processInfo, bool) {
	// These are the numbers of fields in proc_pid_stat(5).
	const state, parent, group, session, cminflt, utime, stime, cutime, cstime, start, rss = 3, 4, 5, 6, 11, 14, 15, 16, 17, 22, 24
	// The name before them may hold spaces and parentheses.
	nameStart, nameEnd := bytes.IndexByte(stat, '(')+1, bytes.LastIndexByte(stat, ')')
	fields := strings.Fields(string(stat[nameEnd+1:]))
	if nameEnd < nameStart || len(fields) <= rss-state {
		return processInfo{}, false
	}
	field := func(number int) int64 {
		n, _ := strconv.ParseInt(fields[number-state], 10, 64)
		return n
	}
	return processInfo{
		pid:         pid,
		parent:      int(field(parent)),
		group:       int(field(group)),
		session:     int(field(session)),
		name:        string(stat[nameStart:nameEnd]),
		birth:       uint64(field(start)),
		zombie:      fields[0] == "Z",
		cpu:         time.Duration(field(utime)+field(stime)+field(cutime)+field(cstime)) * tick,
		childFaults: field(cminflt),
		resident:    field(rss) * int64(os.Getpagesize()),
	}, true
}

func allProcesses() (pids []int) {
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

func members(group int) []processInfo {
	var found []processInfo
	for _, pid := range allProcesses() {
		if its, err := syscall.Getpgid(pid); err != nil || its != group {
			continue
		}
		if p, ok := inspect(pid); ok {
			found = append(found, p)
		}
	}
	return found
}

// environment returns the variables that a process was started with, each ended by a zero byte.
func environment(pid int) ([]byte, error) { return os.ReadFile(procDir(pid) + "/environ") }
