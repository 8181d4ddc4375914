package supervisor

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
)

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

// monitorPrograms only report on the host, so stopping them loses none of a task's work, whatever they cost to run.
var monitorPrograms = []string{
	"atop", "dstat", "free", "iostat", "iotop", "mpstat", "nvidia-smi", "pidstat", "sadc", "sar", "top", "vmstat",
}

// timer says whether a process will go on by itself once some time has passed.
type timer int

const (
	noTimer timer = iota
	// timedWait is a wait for something else that has a time limit, as in an event loop.
	timedWait
	// sleeping is a wait of the main thread for the time alone.
	sleeping
)

// work is what the kernel shows of one process.
type work struct {
	processInfo
	// read and written include the children that it has waited for.
	read, written int64
	// input and output name the pipes that are its standard input and output, if any.
	input, output string
	// unread is how many bytes wait in input.
	unread  int
	sockets sockets
	timer   timer
}

func (w work) transferring() bool { return w.sockets.queued >= transferQueue }

// activity is a sample of a task's processes.
type activity struct {
	at        time.Time
	processes map[int]work
	// servers has the processes that hold a listening socket, and their descendants.
	servers map[int]bool
	// monitors has the monitorPrograms, and the filters that they print to.
	monitors map[int]bool
	// companions has both kinds, watchdogs, and the processes that had run beside the main one
	// for a while, all with their descendants.
	companions map[int]bool
	printed    int64
	// stalled means that their output waits for a follower.
	stalled bool
}

// sampleActivity takes the processes that were born before companionBirth for companions.
func sampleActivity(pids []int, output *outputLog, companionBirth uint64) activity {
	a := activity{at: time.Now(), processes: map[int]work{}, servers: map[int]bool{}, monitors: map[int]bool{}, companions: map[int]bool{}}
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
		if slices.Contains(monitorPrograms, w.name) {
			a.markPipeline(pid, a.monitors)
		}
		w.timer = a.timerOf(w)
		if w.timer == sleeping && w.name == "sleep" && inWatchdog(w.processInfo) {
			a.markTree(w.parent, a.companions)
			w.timer = noTimer
		}
		a.processes[pid] = w
	}
	for pid := range a.monitors {
		a.markTree(pid, a.companions)
	}
	return a
}

// timerOf leaves out the timers that no work follows.
func (a activity) timerOf(w work) timer {
	_, awaited := a.processes[w.parent]
	switch {
	case w.name == "sleep" && awaited:
		return sleeping
	case w.name == "sleep", w.name == "tail":
		// The one only exits, and the other only looks at its file again.
		return noTimer
	case w.timer == timedWait && w.input != "" && w.unread == 0:
		// A filter waits for input. The timer is its language's runtime's.
		return noTimer
	}
	return w.timer
}

// markPipeline adds a process to a set, with those that follow it in a pipeline.
func (a activity) markPipeline(pid int, set map[int]bool) {
	set[pid] = true
	for reader, w := range a.processes {
		if w.input != "" && w.input == a.processes[pid].output && !set[reader] {
			a.markPipeline(reader, set)
		}
	}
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

// asleep reports whether any of the processes is sleeping.
func (a activity) asleep() bool {
	for _, w := range a.processes {
		if w.timer == sleeping {
			return true
		}
	}
	return false
}

// programs names the processes for a task's reason, with the companions last.
// It leaves out their arguments, which may hold secrets.
func (a activity) programs() string {
	const most = 8
	var others, companions []string
	for _, pid := range slices.Sorted(maps.Keys(a.processes)) {
		if name := strings.Map(printable, a.processes[pid].name); a.companions[pid] {
			companions = append(companions, name)
		} else {
			others = append(others, name)
		}
	}
	var names []string
	for _, name := range slices.Concat(others, companions) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(names) > most {
		names = append(names[:most], "and more")
	}
	return cmp.Or(strings.Join(names, ", "), "unknown")
}

func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return '?'
}

// restingServersSince reports whether the processes are all servers that have
// written nothing, and done no heavy work, since an earlier sample.
func (a activity) restingServersSince(earlier activity) bool {
	allServers := len(a.servers) > 0 && len(a.servers) == len(a.processes)
	return allServers && !a.stalled && !a.wroteSince(earlier) && !a.heavySince(earlier)
}

// changedSince reports whether a process has started or done anything since an earlier sample,
// or has more to do: it is in a transfer, or waits on a timer.
func (a activity) changedSince(earlier activity, pid int) bool {
	now := a.processes[pid]
	return now != earlier.processes[pid] || now.transferring() || now.timer != noTimer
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
// one of them is behind with a transfer, or with input that it is reading. Monitors do not count.
func (a activity) heavySince(earlier activity) bool {
	var cpu time.Duration
	var written, read int64
	for pid, now := range a.processes {
		if a.monitors[pid] {
			continue
		}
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
	if len(a.monitors) == 0 {
		written = max(written, a.printed-earlier.printed)
	}
	seconds := a.at.Sub(earlier.at).Seconds()
	return cpu.Seconds() >= heavyCoreShare*seconds ||
		float64(written) >= heavyWritesPerSecond*seconds ||
		float64(read) >= heavyReadsPerSecond*seconds
}
