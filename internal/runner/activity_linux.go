package runner

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

func procDir(pid int) string { return "/proc/" + strconv.Itoa(pid) }

// inspectWork returns what it can see, which is nothing for a process that has just ended.
func inspectWork(pid int) (w work) {
	dir := procDir(pid)

	// These are the numbers of fields in proc_pid_stat(5).
	const first, ppid, cminflt, utime, stime, cutime, cstime, start = 3, 4, 11, 14, 15, 16, 17, 22
	stat, _ := os.ReadFile(dir + "/stat")
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) > start-first {
		field := func(number int) int64 {
			n, _ := strconv.ParseInt(fields[number-first], 10, 64)
			return n
		}
		w.parent, w.birth, w.childFaults = int(field(ppid)), uint64(field(start)), field(cminflt)
		w.cpu = time.Duration(field(utime)+field(stime)+field(cutime)+field(cstime)) * tick
	}

	w.read, w.written = transferred(pid)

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

// transferred returns how many bytes a process, and the children that it has waited for, have read and written.
func transferred(pid int) (read, written int64) {
	counters, _ := os.ReadFile(procDir(pid) + "/io")
	_, _ = fmt.Sscanf(string(counters), "rchar: %d\nwchar: %d", &read, &written)
	return read, written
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

// appends reports whether a descriptor's link stands for a file that is open for appending. See proc_pid_fdinfo(5).
func appends(link string) bool {
	info, _ := os.ReadFile(strings.Replace(link, "/fd/", "/fdinfo/", 1))
	var position, flags int64
	_, _ = fmt.Sscanf(string(info), "pos: %d\nflags: %o", &position, &flags)
	return flags&unix.O_APPEND != 0
}

// inspectSockets sums up the TCP and Unix sockets of each process that has any.
func inspectSockets(pids []int) map[int]sockets {
	found := map[int]sockets{}
	table := sync.OnceValue(socketTable)
	for _, pid := range pids {
		for _, target := range descriptors(pid) {
			if strings.HasPrefix(target, "socket:") {
				its, one := found[pid], table()[target]
				found[pid] = sockets{listening: its.listening || one.listening, queued: its.queued + one.queued}
			}
		}
	}
	return found
}

// socketTable has the host's sockets, named as a descriptor's link names them. See proc_net(5).
func socketTable() map[string]sockets {
	const state, queues, tcpInode, tcpListening = 3, 4, 9, "0A"
	const flags, unixInode, unixListening = 3, 6, "00010000"
	table := map[string]sockets{}
	for _, row := range slices.Concat(netRows("tcp", tcpInode), netRows("tcp6", tcpInode)) {
		var unsent, unread int64
		_, _ = fmt.Sscanf(row[queues], "%x:%x", &unsent, &unread)
		table["socket:["+row[tcpInode]+"]"] = sockets{listening: row[state] == tcpListening, queued: unsent + unread}
	}
	for _, row := range netRows("unix", unixInode) {
		table["socket:["+row[unixInode]+"]"] = sockets{listening: row[flags] == unixListening}
	}
	return table
}

// netRows returns the rows of a table in /proc/net that reach a column.
func netRows(name string, column int) (rows [][]string) {
	text, _ := os.ReadFile("/proc/net/" + name)
	for line := range strings.Lines(string(text)) {
		if row := strings.Fields(line); len(row) > column {
			rows = append(rows, row)
		}
	}
	return rows
}
