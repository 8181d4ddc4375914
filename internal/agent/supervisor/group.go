package supervisor

import (
	"errors"
	"slices"
	"syscall"
	"time"
)

// processInfo is the kernel's view of one process.
type processInfo struct {
	pid, parent, group, session int
	// name is that of its program, cut short.
	name string
	// birth is the start time in birthUnit, from an origin of the kernel's own.
	birth  uint64
	zombie bool
	// cpu includes the children that it has waited for, and childFaults counts their page faults.
	// resident is its size in memory. All three are zero on macOS.
	cpu                   time.Duration
	childFaults, resident int64
}

// killGroup kills a process group and returns when it is gone. For the usual
// empty group that is one system call.
func killGroup(group int) { awaitGroup(group, syscall.SIGKILL, nil) }

// awaitGroup sends sig, which may be zero, until the group is gone or giveUp
// closes, and reports whether it is gone. It polls because no portable call
// waits for a group.
func awaitGroup(group int, sig syscall.Signal, giveUp <-chan struct{}) bool {
	return poll(giveUp, func(pause time.Duration) bool {
		// Zombies keep a group in being for as long as their parent neglects
		// them. Telling them apart is costly, so it waits until the group lingers.
		return errors.Is(syscall.Kill(-group, sig), syscall.ESRCH) ||
			pause == longestPause && !slices.ContainsFunc(members(group), processInfo.alive)
	})
}

const longestPause = 128 * time.Millisecond

// poll calls done with ever longer pauses, and reports whether that held before giveUp closed.
func poll(giveUp <-chan struct{}, done func(pause time.Duration) bool) bool {
	for pause := time.Millisecond; !done(pause); pause = min(2*pause, longestPause) {
		select {
		case <-time.After(pause):
		case <-giveUp:
			return false
		}
	}
	return true
}

func (p processInfo) alive() bool { return !p.zombie }
