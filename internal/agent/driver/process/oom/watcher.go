package oom

import (
	"maps"
	"sync"
	"syscall"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
)

// Where attempts have no memory cgroup of their own, as in a container, the kernel counts its kills
// for the supervisor's cgroup, and does not say whom it killed. So the supervisor follows the processes
// of that cgroup, other programs' too. When the count rises, the victim is the one that got SIGKILL.

const (
	// The pause between two polls is pollPauseFactor times as long as a poll takes, within these bounds.
	minPollPause    = 25 * time.Millisecond
	maxPollPause    = 200 * time.Millisecond
	pollPauseFactor = 100
	// signalDelay covers the moment between the kernel's count of a kill and its signal.
	signalDelay = 5 * time.Millisecond
	// minVictimSize keeps a small process that merely ended from being taken for the victim.
	minVictimSize = 8 << 20
	// maxHandles bounds the descriptors that are held on processes.
	maxHandles = 512
)

const noteHostOOM = "the kernel killed a process for memory while it ran, and did not say whose"

// endState is what is known of a process's end.
type endState int

const (
	// notKilled means that it lives, or has ended by anything but SIGKILL.
	notKilled endState = iota
	killed
	// vanished means that it has ended, and the kernel does not say how.
	vanished
)

// Watcher attributes out-of-memory kills to attempts. It is safe for concurrent use.
type Watcher struct {
	mu sync.Mutex
	// home is the supervisor's cgroup, and kills its count at the last poll.
	home  *cgroup.Home
	kills uint64
	// Attempts are known by the ids of their main processes.
	attempts  map[int]*watchedAttempt
	processes map[int]*watchedProcess
	polling   bool
}

type watchedAttempt struct {
	// largest is the greatest size at which any of its processes has been seen.
	largest int64
	// victim means that it has lost a process, and suspect that it may have.
	victim, suspect bool
	// missedKill means that a kill during its life hit no process that had been seen.
	// alone means that no other attempt ran then.
	missedKill, alone bool
}

type watchedProcess struct {
	// owner is nil for another program's process.
	owner  *watchedAttempt
	size   int64
	handle processHandle
	// blamed means that it has accounted for a kill.
	blamed bool
}

// Watch begins to watch an attempt, unless its cgroup, which may be nil, counts kills itself.
func (w *Watcher) Watch(pid int, group *cgroup.Group) {
	if group != nil && group.CountsKills() {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.home == nil {
		w.home = new(cgroup.Own())
		w.attempts = map[int]*watchedAttempt{}
		w.processes = map[int]*watchedProcess{}
	}
	if len(w.attempts) == 0 {
		kills, ok := w.home.Kills()
		if !ok {
			return
		}
		w.kills = kills
	}
	w.attempts[pid] = &watchedAttempt{}
	if !w.polling {
		w.polling = true
		time.AfterFunc(minPollPause, w.poll)
	}
}

// Finish ends the watch on an attempt that has ended. It returns a reason if the
// attempt lost a process, or else a note if that cannot be ruled out.
// unprompted means that the main process ended without a signal from the driver.
func (w *Watcher) Finish(pid int, unprompted bool, main proc.Exit) (reason, note string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	a := w.attempts[pid]
	if a == nil {
		return "", ""
	}
	w.attribute()
	delete(w.attempts, pid)

	if a.missedKill {
		// The victim grew and died between two polls, so only the main process's end can tell.
		code, _ := main.Describe()
		sigkill := unprompted && code == 128+int(syscall.SIGKILL)
		grewUnseen := main.Peak > max(a.largest, ownPeak())+minVictimSize
		a.victim = a.victim || sigkill || grewUnseen && a.alone
		a.suspect = a.suspect || grewUnseen || a.alone
	}
	switch {
	case a.victim:
		return reasonHostOOM, ""
	case a.suspect:
		return "", noteHostOOM
	}
	return "", ""
}

// ownPeak is the least peak that Linux reports for a child, which begins in the supervisor's memory.
func ownPeak() int64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return proc.PeakOf(&usage)
}

func (w *Watcher) poll() {
	began := time.Now()
	// This comes before the count is read, so that no victim is forgotten before its kill is seen.
	live := map[int]proc.Info{}
	for _, pid := range w.home.Killable() {
		if info, ok := proc.Inspect(pid); ok && info.Alive() {
			live[pid] = info
		}
	}
	pause := min(max(pollPauseFactor*time.Since(began), minPollPause), maxPollPause)

	w.mu.Lock()
	defer w.mu.Unlock()
	w.polling = len(w.attempts) > 0
	if w.polling {
		time.AfterFunc(pause, w.poll)
	} else {
		clear(live)
	}
	for _, info := range live {
		w.follow(info, w.ownerOf(info, live))
	}
	w.attribute()
	maps.DeleteFunc(w.processes, func(pid int, p *watchedProcess) bool {
		_, lives := live[pid]
		if !lives {
			p.handle.close()
		}
		return !lives
	})
}

// ownerOf returns the attempt whose process group holds a process or an ancestor, or did so at an earlier poll.
func (w *Watcher) ownerOf(info proc.Info, live map[int]proc.Info) *watchedAttempt {
	// The bound is for a cycle, which a reused id could make.
	for range len(live) {
		if p := w.processes[info.PID]; p != nil && p.owner != nil {
			return p.owner
		}
		if a := w.attempts[info.Group]; a != nil || info.PID == 0 {
			return a
		}
		info = live[info.Parent]
	}
	return nil
}

func (w *Watcher) follow(info proc.Info, owner *watchedAttempt) {
	p := w.processes[info.PID]
	if p == nil {
		if owner == nil && info.Resident < minVictimSize {
			return
		}
		p = &watchedProcess{}
		if len(w.processes) < maxHandles {
			p.handle = openHandle(info.PID)
		}
		w.processes[info.PID] = p
	}
	p.owner = owner
	// One that is dying has no size any more.
	p.size = max(p.size, info.Resident)
	if owner != nil {
		owner.largest = max(owner.largest, p.size)
	}
}

// attribute finds the victim of each new kill.
func (w *Watcher) attribute() {
	kills, _ := w.home.Kills()
	if kills <= w.kills {
		return
	}
	time.Sleep(signalDelay)
	for ; w.kills < kills; w.kills++ {
		if w.blameKilled() || w.blameVanished() {
			continue
		}
		for _, a := range w.attempts {
			a.missedKill = true
			a.alone = a.alone || len(w.attempts) == 1
		}
	}
}

// blameKilled takes the largest process that got SIGKILL for the victim, and reports whether there was any.
func (w *Watcher) blameKilled() bool {
	var victim *watchedProcess
	for pid, p := range w.processes {
		if !p.blamed && (victim == nil || p.size > victim.size) && endStateOf(pid, p.handle) == killed {
			victim = p
		}
	}
	if victim == nil {
		return false
	}
	victim.blamed = true
	if victim.owner != nil {
		victim.owner.victim = true
	}
	return true
}

// blameVanished is for kernels that do not say how a process ended. It reports whether any large one
// has vanished. If all of those had one owner, that is the victim. Otherwise each owner is a suspect.
func (w *Watcher) blameVanished() bool {
	owners := map[*watchedAttempt]bool{}
	for pid, p := range w.processes {
		if !p.blamed && p.size >= minVictimSize && endStateOf(pid, p.handle) == vanished {
			p.blamed = true
			owners[p.owner] = true
		}
	}
	for a := range owners {
		if a != nil {
			a.victim = a.victim || len(owners) == 1
			a.suspect = true
		}
	}
	return len(owners) > 0
}
