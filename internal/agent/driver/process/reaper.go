package process

import (
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
)

// reaper waits for every child of the supervisor, adopted orphans included. One
// goroutine serves them all, where os.Process.Wait would hold a thread for each.
type reaper struct {
	// starting is held for reading from a fork until its child is in waiting.
	starting sync.RWMutex
	// waiting maps a pid to the channel for its status.
	waiting sync.Map
	// watches is guarded by starting.
	watches map[*orphanWatch]bool
}

func startReaper() *reaper {
	r := &reaper{watches: map[*orphanWatch]bool{}}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGCHLD)
	go func() {
		for range signals {
			r.reap()
		}
	}()
	return r
}

func (r *reaper) start(path string, argv []string, attr *syscall.ProcAttr) (int, <-chan proc.Exit, error) {
	r.starting.RLock()
	defer r.starting.RUnlock()
	pid, err := syscall.ForkExec(path, argv, attr)
	if err != nil {
		return 0, nil, err
	}
	exited := make(chan proc.Exit, 1)
	r.waiting.Store(pid, exited)
	return pid, exited, nil
}

// awaits reports whether a process is the main one of an attempt, and has not been reaped.
func (r *reaper) awaits(pid int) bool {
	_, ok := r.waiting.Load(pid)
	return ok
}

func (r *reaper) reap() {
	for {
		var status syscall.WaitStatus
		var usage syscall.Rusage
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, &usage)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if pid <= 0 {
			return
		}
		exit := proc.Exit{WaitStatus: status, Peak: proc.PeakOf(&usage)}
		exited, ok := r.waiting.LoadAndDelete(pid)
		if !ok {
			// An orphan, or a child so quick that start has not entered it yet.
			r.starting.Lock()
			exited, ok = r.waiting.LoadAndDelete(pid)
			for watch := range r.watches {
				watch.ended[pid] = exit
			}
			r.starting.Unlock()
		}
		if ok {
			exited.(chan proc.Exit) <- exit
		}
	}
}
