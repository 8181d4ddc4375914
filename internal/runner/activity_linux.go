package runner

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

func procDir(pid int) string { return "/proc/" + strconv.Itoa(pid) }

// inspectWork returns what it can see, which is nothing for a process that has just ended.
func inspectWork(pid int) (w work) {
	dir := procDir(pid)

	// These are the numbers of fields in proc_pid_stat(5). USER_HZ is 100.
	const first, ppid, cminflt, utime, stime, cutime, cstime = 3, 4, 11, 14, 15, 16, 17
	const tick = 10 * time.Millisecond
	stat, _ := os.ReadFile(dir + "/stat")
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) > cstime-first {
		field := func(number int) int64 {
			n, _ := strconv.ParseInt(fields[number-first], 10, 64)
			return n
		}
		w.parent, w.childFaults = int(field(ppid)), field(cminflt)
		w.cpu = time.Duration(field(utime)+field(stime)+field(cutime)+field(cstime)) * tick
	}

	counters, _ := os.ReadFile(dir + "/io")
	_, _ = fmt.Sscanf(string(counters), "rchar: %d\nwchar: %d", &w.read, &w.written)

	input, _ := os.Readlink(dir + "/fd/0")
	w.piped = strings.HasPrefix(input, "pipe:")
	if !w.piped {
		return w
	}
	fd, err := unix.Open(dir+"/fd/0", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return w
	}
	defer unix.Close(fd)
	// TIOCINQ is FIONREAD.
	waiting, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ)
	w.unread = int(waiting)
	return w
}

// descriptors returns the links in a process's fd directory, each with its target.
func descriptors(pid int) map[string]string {
	dir := procDir(pid) + "/fd/"
	entries, _ := os.ReadDir(dir)
	links := map[string]string{}
	for _, entry := range entries {
		if target, err := os.Readlink(dir + entry.Name()); err == nil {
			links[dir+entry.Name()] = target
		}
	}
	return links
}

// openForWriting returns those of a process's descriptors through which it can write to a path.
func openForWriting(pid int) map[string]string {
	links := descriptors(pid)
	for link, target := range links {
		// The link's own mode says how the file was opened.
		info, err := os.Lstat(link)
		if err != nil || info.Mode()&0o200 == 0 || !strings.HasPrefix(target, "/") {
			delete(links, link)
		}
	}
	return links
}

// listeners returns those of the processes that hold a listening TCP or Unix socket.
func listeners(pids []int) (found []int) {
	var listening map[string]bool
	for _, pid := range pids {
		for _, target := range descriptors(pid) {
			if listening == nil && strings.HasPrefix(target, "socket:") {
				listening = listeningSockets(pid)
			}
			if listening[target] {
				found = append(found, pid)
				break
			}
		}
	}
	return found
}

// listeningSockets names those of a process's network namespace, as a descriptor's link does.
func listeningSockets(pid int) map[string]bool {
	// The fourth column is the state of a TCP socket, and the flags of a Unix socket.
	const stateColumn = 3
	sockets := map[string]bool{}
	for _, table := range []struct {
		name, listening string
		inodeColumn     int
	}{{"tcp", "0A", 9}, {"tcp6", "0A", 9}, {"unix", "00010000", 6}} {
		text, _ := os.ReadFile(procDir(pid) + "/net/" + table.name)
		for line := range strings.Lines(string(text)) {
			columns := strings.Fields(line)
			if len(columns) > table.inodeColumn && columns[stateColumn] == table.listening {
				sockets["socket:["+columns[table.inodeColumn]+"]"] = true
			}
		}
	}
	return sockets
}
