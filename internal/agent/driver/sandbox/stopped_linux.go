package sandbox

import (
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
)

// An owner can stop a new process before it has loaded its program. The thread that forked it then waits where Go
// cannot interrupt it, and at the next garbage collection the whole supervisor waits with it. So the
// sandbox's init kills such a process. A timer wakes the init only if a fork lasts.

// slowFork is how long a fork lasts before the init looks for the reason, and how often it looks again.
const slowFork = 50 * time.Millisecond

// forkTimerFD is the init's descriptor of the timer.
const forkTimerFD = 3

// forkTimer is the supervisor's side of the timer. See timerfd_create(2).
type forkTimer struct {
	fd int

	mu    sync.Mutex
	forks int
}

// during has the timer run while fork does.
func (t *forkTimer) during(fork func() error) error {
	t.add(1)
	defer t.add(-1)
	return fork()
}

func (t *forkTimer) add(forks int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forks += forks
	var period unix.Timespec
	if t.forks > 0 {
		period = unix.NsecToTimespec(slowFork.Nanoseconds())
	}
	_ = unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: period, Interval: period}, nil)
}

// watchForks is an init's work until its standard input ends. processes is its /proc.
func watchForks(processes *os.Root) {
	events := []unix.PollFd{{Fd: int32(syscall.Stdin), Events: unix.POLLIN}, {Fd: forkTimerFD, Events: unix.POLLIN}}
	for events[0].Revents == 0 {
		_, _ = unix.Poll(events, -1)
		var expirations [8]byte
		if n, _ := unix.Read(forkTimerFD, expirations[:]); n > 0 {
			killStoppedForks(processes)
			// An init collects no garbage of its own accord.
			runtime.GC()
		}
	}
}

// killStoppedForks does not just continue them, since they could be stopped again at once.
func killStoppedForks(processes *os.Root) {
	for _, pid := range processesIn(processes.FS()) {
		stat, _ := processes.ReadFile(strconv.Itoa(pid) + "/stat")
		// A parent outside the sandbox has the id 0.
		if info, ok := proc.ParseStat(pid, stat); ok && info.Parent == 0 && info.Forked && info.Stopped {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}
