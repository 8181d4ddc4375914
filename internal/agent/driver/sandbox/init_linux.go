package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/internal/agent/reexec"
)

const (
	namespaces = unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWIPC
	// ready is what an init prints once its sandbox has a /proc. Anything else is why it has failed.
	ready = "ready"
)

var initEnv = []string{"GOMAXPROCS=1", "GOGC=off", "GORACE=atexit_sleep_ms=0"}

// RunInit is the main function of a sandbox's first process. When its standard input ends, as it does with
// the supervisor, it kills all the others.
func RunInit(args []string) error {
	if os.Getpid() != 1 {
		return errors.New("only a supervisor can start a sandbox")
	}
	err := cmp.Or(mountProc(), IgnoreSignals(), unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
	probing := slices.Contains(args, probeArgument)
	if err == nil && probing {
		err = probe()
	}
	// The supervisor may mount something else on /proc.
	var processes *os.Root
	if err == nil {
		processes, err = os.OpenRoot("/proc")
	}
	if err != nil {
		_, err = fmt.Print(err)
		return err
	}
	fmt.Print(ready)
	if probing {
		return nil
	}
	watchForks(processes)
	// The kernel would do this only after the init's exit. Until then it lets nobody write to the agent's binary.
	_ = syscall.Kill(-1, syscall.SIGKILL)
	return nil
}

// mountProc is the first step in new namespaces. From then on the host's mounts reach them, and theirs reach nobody.
func mountProc() error {
	if err := mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	return mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
}

// IgnoreSignals leaves a sandbox's processes no way to end their init, since the kernel drops their SIGKILL and
// SIGSTOP. With SIGCHLD ignored, the kernel also reaps the orphans. Package signal would keep the handlers of faults.
func IgnoreSignals() error {
	const (
		sigIgn     = 1
		lastSignal = 64
	)
	// The handler comes first in the kernel's struct sigaction.
	action := [8]uintptr{sigIgn}
	for sig := uintptr(1); sig <= lastSignal; sig++ {
		if sig == uintptr(unix.SIGKILL) || sig == uintptr(unix.SIGSTOP) {
			continue
		}
		if _, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&action)), 0, lastSignal/8, 0, 0); errno != 0 {
			return os.NewSyscallError("sigaction", errno)
		}
	}
	return nil
}

// probe tries the calls that a supervisor needs beyond an init's own.
func probe() error {
	runtime.LockOSThread()
	tree, err := cloneTree(unix.AT_FDCWD, "/proc")
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	return cmp.Or(restrictProcess(), restrictThread(SharedAccount))
}

// initProcess is the supervisor's side of an init.
type initProcess struct {
	pid    int
	exited <-chan proc.Exit
	// lifeline is a socket to it. Each side ends when the other does.
	lifeline int
	timer    forkTimer
}

// startInit returns once the init is ready.
func startInit(start Starter) (*initProcess, error) {
	binary, err := reexec.Binary()
	if err != nil {
		return nil, err
	}
	timer, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		_ = unix.Close(timer)
		return nil, os.NewSyscallError("socketpair", err)
	}
	p := &initProcess{lifeline: ends[0], timer: forkTimer{fd: timer}}
	p.pid, p.exited, err = start(binary, []string{InitName}, &syscall.ProcAttr{
		Dir:   "/",
		Env:   initEnv,
		Files: append(slices.Repeat([]uintptr{uintptr(ends[1])}, forkTimerFD), uintptr(timer)),
		Sys:   &syscall.SysProcAttr{Cloneflags: namespaces, Setsid: true},
	})
	_ = unix.Close(ends[1])
	if err == nil {
		err = p.awaitReady()
	}
	if err != nil {
		p.end()
		return nil, fmt.Errorf("start its init: %w", err)
	}
	return p, nil
}

func (p *initProcess) awaitReady() error {
	var said [512]byte
	for {
		n, err := unix.Read(p.lifeline, said[:])
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case string(said[:n]) == ready:
			return nil
		default:
			return errors.New(cmp.Or(strings.TrimSpace(string(said[:n])), "it has died"))
		}
	}
}

// alive is false from before the kernel kills the sandbox's other processes, since an init's files close first.
func (p *initProcess) alive() bool { return !hasEvent(p.lifeline, unix.POLLRDHUP) }

func (p *initProcess) end() {
	_ = unix.Close(p.lifeline)
	_ = unix.Close(p.timer.fd)
}

// alone reports whether the sandbox, whose root is given, has no other process.
func (p *initProcess) alone(root string) bool {
	return len(processesIn(os.DirFS(proc.Dir(p.pid)+"/root"+root+"/proc"))) == 0
}

// processesIn lists the processes in a sandbox's /proc, except its init.
func processesIn(procfs fs.FS) (pids []int) {
	entries, _ := fs.ReadDir(procfs, ".")
	for _, entry := range entries {
		if pid, _ := strconv.Atoi(entry.Name()); pid > 1 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// hasEvent polls a descriptor without waiting.
func hasEvent(fd int, event int16) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: event}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// InnerPID returns the id that a process has in its sandbox, or 0 if it has ended.
func InnerPID(pid int) int {
	status, _ := os.ReadFile(proc.Dir(pid) + "/status")
	_, rest, _ := strings.Cut(string(status), "\nNSpid:")
	line, _, _ := strings.Cut(rest, "\n")
	inner, _ := strconv.Atoi(line[strings.LastIndex(line, "\t")+1:])
	return inner
}
