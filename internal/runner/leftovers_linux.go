package runner

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// inspectWork returns what it can see, which is nothing for a process that has just ended.
func inspectWork(pid int) (w work) {
	dir := "/proc/" + strconv.Itoa(pid)

	// Fields 14 to 17 of proc_pid_stat(5) are utime, stime, cutime and cstime. USER_HZ is 100.
	const first, utime, cstime, tick = 3, 14, 17, 10 * time.Millisecond
	stat, _ := os.ReadFile(dir + "/stat")
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) > cstime-first {
		for _, field := range fields[utime-first : cstime-first+1] {
			ticks, _ := strconv.Atoi(field)
			w.cpu += time.Duration(ticks) * tick
		}
	}

	input, _ := os.Readlink(dir + "/fd/0")
	if w.piped = strings.HasPrefix(input, "pipe:"); !w.piped {
		return w
	}
	fd, err := unix.Open(dir+"/fd/0", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return w
	}
	defer unix.Close(fd)
	// TIOCINQ is FIONREAD.
	waiting, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ)
	w.unread = waiting > 0
	return w
}
