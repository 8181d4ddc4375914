package runner

import "time"

// Processes do heavy work if together they reach one of these rates. A monitor that logs
// a few lines every second stays below them.
const (
	heavyCoreShare       = 0.1
	heavyWritesPerSecond = 16 << 10
	heavyReadsPerSecond  = 1 << 20
)

// transferQueue is how many bytes must wait in a process's connections for it to be in the middle
// of a transfer. A program that limits its rate, as curl can, may sleep long between two reads.
const transferQueue = 1 << 10

// sockets describes one socket, or all of a process's.
type sockets struct {
	listening bool
	// queued is how many bytes have yet to be read or sent.
	queued int64
}

// work is what the kernel shows of one process.
type work struct {
	parent int
	birth  uint64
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
	// servers has the processes that hold a listening socket, and their descendants. companions
	// has those, and the ones that had run beside the main process for a while, with theirs.
	servers, companions map[int]bool
	printed             int64
	// stalled means that their output waits for a follower.
	stalled bool
}

// sampleActivity takes the processes that were born before companionBirth for companions.
func sampleActivity(pids []int, output *outputLog, companionBirth uint64) activity {
	a := activity{at: time.Now(), processes: map[int]work{}, servers: map[int]bool{}, companions: map[int]bool{}}
	printed, stalled := output.progress()
	a.printed, a.stalled = printed.total(), stalled
	held := inspectSockets(pids)
	for _, pid := range pids {
		w := inspectWork(pid)
		w.sockets = held[pid]
		// One with no parent ended while the sample was taken.
		if w.parent != 0 {
			a.processes[pid] = w
		}
	}
	for pid, w := range a.processes {
		if w.sockets.listening {
			a.markTree(pid, a.servers)
		}
		if w.sockets.listening || w.birth < companionBirth {
			a.markTree(pid, a.companions)
		}
	}
	return a
}

// markTree adds a process and its descendants to a set.
func (a activity) markTree(pid int, set map[int]bool) {
	set[pid] = true
	for child, w := range a.processes {
		if w.parent == pid && !set[child] {
			a.markTree(child, set)
		}
	}
}

// restingServersSince reports whether the processes are all servers that have
// written nothing, and done no heavy work, since an earlier sample.
func (a activity) restingServersSince(earlier activity) bool {
	allServers := len(a.servers) > 0 && len(a.servers) == len(a.processes)
	return allServers && !a.stalled && !a.wroteSince(earlier) && !a.heavySince(earlier)
}

// changedSince reports whether a process has started or done anything since an earlier sample.
func (a activity) changedSince(earlier activity, pid int) bool {
	now := a.processes[pid]
	return now != earlier.processes[pid] || now.transferring()
}

// wroteSince reports whether anything has been printed or written since an earlier sample.
func (a activity) wroteSince(earlier activity) bool {
	for pid, now := range a.processes {
		if now.written != earlier.processes[pid].written {
			return true
		}
	}
	return a.printed != earlier.printed
}

// atWorkSince reports whether the processes have done heavy work since an earlier sample,
// or those that are no companions have done anything at all.
func (a activity) atWorkSince(earlier activity) bool {
	if len(a.companions) == 0 {
		return !a.quietSince(earlier)
	}
	for pid := range a.processes {
		if !a.companions[pid] && a.changedSince(earlier, pid) {
			return true
		}
	}
	return a.heavySince(earlier)
}

// quietSince reports whether no process has started or done anything since an earlier sample.
func (a activity) quietSince(earlier activity) bool {
	for pid := range a.processes {
		if a.changedSince(earlier, pid) {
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
