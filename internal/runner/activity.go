package runner

import (
	"maps"
	"time"
)

// Processes do heavy work if together they reach one of these rates. A loop that logs a few
// figures every second stays below them.
const (
	heavyCoreShare       = 0.1
	heavyWritesPerSecond = 8 << 10
	heavyReadsPerSecond  = 32 << 10
)

// transferQueue is how many bytes must wait in a process's connections for it to be in the middle
// of a transfer. A program that limits its rate, as curl can, may sleep long between two reads.
const transferQueue = 16 << 10

// sockets describes one socket, or all of a process's.
type sockets struct {
	listening bool
	// queued is how many bytes have yet to be read or sent.
	queued int64
}

// work is what the kernel shows of one process.
type work struct {
	parent int
	// These four include the children that it has waited for.
	cpu           time.Duration
	read, written int64
	childFaults   int64
	// piped means that its standard input is a pipe, and unread is how many bytes wait there.
	piped   bool
	unread  int
	sockets sockets
}

func (w work) transferring() bool { return w.sockets.queued >= transferQueue }

// activity is a sample of a task's processes.
type activity struct {
	at        time.Time
	processes map[int]work
	// servers has the processes that hold a listening socket, and their descendants.
	servers map[int]bool
	printed int64
	// stalled means that their output waits for a follower.
	stalled bool
}

func sampleActivity(pids []int, output *outputLog) activity {
	printed, stalled := output.progress()
	a := activity{at: time.Now(), processes: map[int]work{}, servers: map[int]bool{}, printed: printed.total(), stalled: stalled}
	held := inspectSockets(pids)
	for _, pid := range pids {
		w := inspectWork(pid)
		w.sockets = held[pid]
		a.processes[pid] = w
	}
	for pid, its := range held {
		if its.listening {
			a.markServer(pid)
		}
	}
	return a
}

func (a activity) markServer(pid int) {
	a.servers[pid] = true
	for child, w := range a.processes {
		if w.parent == pid && !a.servers[child] {
			a.markServer(child)
		}
	}
}

func (a activity) onlyServers() bool {
	for pid, w := range a.processes {
		// One with no parent ended while the sample was taken.
		if !a.servers[pid] && w.parent != 0 {
			return false
		}
	}
	return len(a.servers) > 0
}

// withoutServers also leaves out the output, if a server may have printed it.
func (a activity) withoutServers() activity {
	a.processes = maps.Clone(a.processes)
	for pid := range a.servers {
		delete(a.processes, pid)
		a.printed = 0
	}
	return a
}

// quietSince reports whether no process has started or done anything since an earlier sample.
func (a activity) quietSince(earlier activity) bool {
	for pid, now := range a.processes {
		if before, ok := earlier.processes[pid]; !ok || now != before || now.transferring() {
			return false
		}
	}
	return a.printed == earlier.printed && !a.stalled
}

// heavySince reports whether the processes have done heavy work since an earlier sample, or
// one of them is behind with a transfer, or with input that it is reading.
func (a activity) heavySince(earlier activity) bool {
	var cpu time.Duration
	var written, read int64
	for pid, now := range a.processes {
		before := earlier.processes[pid]
		cpu += now.cpu - before.cpu
		written += now.written - before.written
		// Every program reads files as it loads, so the reads of one that runs others say nothing.
		var itsReads int64
		if now.childFaults == before.childFaults {
			itsReads = max(0, now.read-before.read)
		}
		read += itsReads
		behind := now.unread > 0 && before.unread > 0
		if now.transferring() || behind && (now.unread != before.unread || itsReads > 0) {
			return true
		}
	}
	written = max(written, a.printed-earlier.printed)
	seconds := a.at.Sub(earlier.at).Seconds()
	return cpu.Seconds() >= heavyCoreShare*seconds ||
		float64(written) >= heavyWritesPerSecond*seconds ||
		float64(read) >= heavyReadsPerSecond*seconds
}
