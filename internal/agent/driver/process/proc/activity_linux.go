package proc

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver/stdio"
)

// Sample returns what it can see, which is nothing for a process that has just ended.
func Sample(pid int) (a Activity) {
	dir := Dir(pid)
	a.Info, _ = Inspect(pid)
	// The kernel changes the size of an idle process too.
	a.Resident = 0
	a.Read, a.Written = Transferred(pid)
	a.Timer = inspectTimer(pid)
	a.Input = pipeAt(dir + "/fd/0")
	a.Output = pipeAt(dir + "/fd/1")
	a.Errors = pipeAt(dir + "/fd/2")
	if a.Input == "" {
		return a
	}
	fd, err := unix.Open(dir+"/fd/0", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return a
	}
	defer unix.Close(fd)
	// TIOCINQ is FIONREAD.
	waiting, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ)
	a.Unread = int(waiting)
	return a
}

// CommandLine returns a process's arguments, and a path to its working directory.
func CommandLine(pid int) (args []string, dir string) {
	line, _ := os.ReadFile(Dir(pid) + "/cmdline")
	return strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00"), Dir(pid) + "/cwd"
}

// pipeAt returns the name of the pipe that a descriptor's link stands for, or "" for anything else.
// The pipe from the task's caller does not count, since to inherit it makes no process a filter.
func pipeAt(link string) string {
	target, _ := os.Readlink(link)
	if !strings.HasPrefix(target, "pipe:") {
		return ""
	}
	if info, err := os.Stat(link); err == nil && info.Mode().Perm() == stdio.PipeMode {
		return ""
	}
	return target
}

// Transferred returns how many bytes a process, and the children that it has waited for, have read and written.
func Transferred(pid int) (read, written int64) {
	counters, _ := os.ReadFile(Dir(pid) + "/io")
	_, _ = fmt.Sscanf(string(counters), "rchar: %d\nwchar: %d", &read, &written)
	return read, written
}

// descriptors returns the links in a process's fd directory, each with its target.
func descriptors(pid int) map[string]string {
	dir := Dir(pid) + "/fd/"
	entries, _ := os.ReadDir(dir)
	links := map[string]string{}
	for _, entry := range entries {
		if target, err := os.Readlink(dir + entry.Name()); err == nil {
			links[dir+entry.Name()] = target
		}
	}
	return links
}

// OpenForWriting returns those of a process's descriptors through which it can write to a path.
func OpenForWriting(pid int) map[string]string {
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

// Appends reports whether a descriptor's link stands for a file that is open for appending. See proc_pid_fdinfo(5).
func Appends(link string) bool {
	info, _ := os.ReadFile(strings.Replace(link, "/fd/", "/fdinfo/", 1))
	var position, flags int64
	_, _ = fmt.Sscanf(string(info), "pos: %d\nflags: %o", &position, &flags)
	return flags&unix.O_APPEND != 0
}

// SocketsOf sums up the TCP and Unix sockets of each process that has any.
func SocketsOf(pids []int) map[int]Sockets {
	found := map[int]Sockets{}
	table := sync.OnceValue(socketTable)
	for _, pid := range pids {
		for _, target := range descriptors(pid) {
			if strings.HasPrefix(target, "socket:") {
				its := found[pid]
				one := table()[target]
				found[pid] = Sockets{Listening: its.Listening || one.Listening, Queued: its.Queued + one.Queued}
			}
		}
	}
	return found
}

// socketTable has the host's sockets, named as a descriptor's link names them. See proc_net(5).
func socketTable() map[string]Sockets {
	const (
		// Columns of the TCP tables, and the state of a listener.
		state        = 3
		queues       = 4
		tcpInode     = 9
		tcpListening = "0A"
		// Columns of the Unix table, and the flags of a listener.
		flags         = 3
		unixInode     = 6
		unixListening = "00010000"
	)
	table := map[string]Sockets{}
	for _, row := range slices.Concat(netRows("tcp", tcpInode), netRows("tcp6", tcpInode)) {
		var unsent, unread int64
		_, _ = fmt.Sscanf(row[queues], "%x:%x", &unsent, &unread)
		table["socket:["+row[tcpInode]+"]"] = Sockets{Listening: row[state] == tcpListening, Queued: unsent + unread}
	}
	for _, row := range netRows("unix", unixInode) {
		table["socket:["+row[unixInode]+"]"] = Sockets{Listening: row[flags] == unixListening}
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
