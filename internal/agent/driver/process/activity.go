package process

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/billet-sched/billet/internal/agent/driver/process/command"
	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/internal/agent/output"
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

func transferring(p proc.Activity) bool { return p.Sockets.Queued >= transferQueue }

// activity is a sample of a task's processes.
type activity struct {
	at        time.Time
	processes map[int]proc.Activity
	children  map[int][]int
	// roles has what each process's own arguments and script say of it.
	roles map[int]command.Role
	// servers has the processes that hold a listening socket, and endless the endless loops
	// and the watchdogs. Both include descendants.
	servers, endless map[int]bool
	// monitors has the processes that only report on the host, and sidecars has those, the servers and
	// the endless ones. Both include descendants, and the filters that they print to.
	monitors, sidecars map[int]bool
	printed            int64
	// stalled means that their output waits for a follower.
	stalled bool
}

// sampleActivity samples some processes of a task. earlier is the sample before, if any.
func sampleActivity(pids []int, log *output.Log, classify classifier, earlier activity) activity {
	a := activity{
		at:        time.Now(),
		processes: map[int]proc.Activity{},
		children:  map[int][]int{},
		roles:     map[int]command.Role{},
		servers:   map[int]bool{},
		endless:   map[int]bool{},
		monitors:  map[int]bool{},
		sidecars:  map[int]bool{},
	}
	printed, stalled := log.Progress()
	a.printed = printed.Total()
	a.stalled = stalled
	sockets := proc.SocketsOf(pids)
	for _, pid := range pids {
		p := proc.Sample(pid)
		p.Sockets = sockets[pid]
		// One with no parent ended while the sample was taken.
		if p.Parent != 0 {
			a.processes[pid] = p
			a.children[p.Parent] = append(a.children[p.Parent], pid)
		}
	}
	a.findSidecars(earlier, classify)
	for pid, p := range a.processes {
		p.Timer = a.timerOf(p)
		a.processes[pid] = p
	}
	return a
}

// timerOf returns a process's timer, unless no work will follow when that fires.
func (a activity) timerOf(p proc.Activity) proc.Timer {
	_, awaited := a.processes[p.Parent]
	switch {
	case a.endless[p.PID]:
		return proc.NoTimer
	case p.Name == "sleep" && awaited:
		return proc.Sleeping
	case p.Name == "sleep", p.Name == "tail":
		// A sleep that nothing waits for only exits, and tail only looks at its file again.
		return proc.NoTimer
	case p.Timer == proc.TimedWait && p.Input != "" && p.Unread == 0:
		// A filter waits for input. The timer is its language's runtime's.
		return proc.NoTimer
	}
	return p.Timer
}

// asleep reports whether any of the processes is sleeping.
func (a activity) asleep() bool {
	for _, p := range a.processes {
		if p.Timer == proc.Sleeping {
			return true
		}
	}
	return false
}

// programs names the processes for a task's reason, with the sidecars last.
// It leaves out their arguments, which may hold secrets.
func (a activity) programs() string {
	const maxNames = 8
	var others, sidecars []string
	for _, pid := range slices.Sorted(maps.Keys(a.processes)) {
		if name := strings.Map(printable, a.processes[pid].Name); a.sidecars[pid] {
			sidecars = append(sidecars, name)
		} else {
			others = append(others, name)
		}
	}
	var names []string
	for _, name := range slices.Concat(others, sidecars) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(names) > maxNames {
		names = append(names[:maxNames], "and more")
	}
	return cmp.Or(strings.Join(names, ", "), "unknown")
}

func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return '?'
}

// idleServersSince reports whether the processes are all servers that have
// written nothing, and done no heavy work, since an earlier sample.
func (a activity) idleServersSince(earlier activity) bool {
	allServers := len(a.servers) > 0 && len(a.servers) == len(a.processes)
	return allServers && !a.stalled && !a.wroteSince(earlier) && !a.heavySince(earlier)
}

// changedSince reports whether a process has started or done anything since an earlier sample,
// or has more to do: it is in a transfer, or waits on a timer, for a core or for a disk.
func (a activity) changedSince(earlier activity, pid int) bool {
	now := a.processes[pid]
	return now != earlier.processes[pid] || transferring(now) || now.Timer != proc.NoTimer || now.Runnable || now.InDiskWait
}

// starvedSince reports whether a process has been ready to run since an earlier sample, and has not been run.
func (a activity) starvedSince(earlier activity) bool {
	for pid, now := range a.processes {
		if now.Runnable && now == earlier.processes[pid] {
			return true
		}
	}
	return false
}

// wroteSince reports whether anything has been printed or written since an earlier sample.
func (a activity) wroteSince(earlier activity) bool {
	for pid, now := range a.processes {
		if now.Written != earlier.processes[pid].Written {
			return true
		}
	}
	return a.printed != earlier.printed
}

// atWorkSince reports whether the processes have done heavy work since an earlier sample,
// or those that are not sidecars have done anything at all.
func (a activity) atWorkSince(earlier activity) bool {
	if len(a.sidecars) == 0 {
		return !a.quietSince(earlier)
	}
	for pid := range a.processes {
		if !a.sidecars[pid] && a.changedSince(earlier, pid) {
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
		cpu += now.CPU - before.CPU
		written += now.Written - before.Written
		// Every program reads files as it loads, so the reads of one that runs others say nothing.
		var itsReads int64
		if now.ChildFaults == before.ChildFaults {
			itsReads = max(0, now.Read-before.Read)
		}
		read += itsReads
		behind := now.Unread > 0 && before.Unread > 0
		if transferring(now) || behind && (now.Unread != before.Unread || itsReads > 0) {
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
