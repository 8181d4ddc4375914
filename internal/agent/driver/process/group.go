package process

import (
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
)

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
			pause == longestPause && !slices.ContainsFunc(proc.Members(group), proc.Info.Alive)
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
