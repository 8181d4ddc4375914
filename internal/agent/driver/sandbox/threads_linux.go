package sandbox

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
)

// namespaceFiles are open namespaces.
type namespaceFiles struct {
	mount, ipc, pid int
	// root, unless it is noFile, is the directory that stands for the mount namespace's root. See changeRoot.
	root int
}

const noFile = -1

func openNamespaces(pid int) (_ *namespaceFiles, err error) {
	open := func(kind string) int {
		fd, failure := unix.Open(proc.Dir(pid)+"/ns/"+kind, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		err = cmp.Or(err, failure)
		return fd
	}
	ns := &namespaceFiles{mount: open("mnt"), ipc: open("ipc"), pid: open("pid"), root: noFile}
	if err != nil {
		ns.close()
		return nil, fmt.Errorf("open the namespaces of process %d: %w", pid, err)
	}
	return ns, nil
}

func (ns *namespaceFiles) close() {
	for _, fd := range []int{ns.mount, ns.ipc, ns.pid, ns.root} {
		_ = unix.Close(fd)
	}
}

// enter leaves the PID namespace alone, since an unprivileged thread could not return to the host's.
func (ns *namespaceFiles) enter() error {
	err := cmp.Or(unix.Setns(ns.mount, unix.CLONE_NEWNS), unix.Setns(ns.ipc, unix.CLONE_NEWIPC))
	if err != nil || ns.root == noFile {
		return os.NewSyscallError("setns", err)
	}
	return enterRoot(ns.root)
}

// threads do all that the supervisor does inside sandboxes, and nothing else. They are
// made at the start, since Go dies if it needs a thread while the host has no process slot free.
type threads struct {
	own *namespaceFiles
	// busy has an entry for each job.
	busy chan struct{}

	mu sync.Mutex
	// idle is a stack, since the thread that ran last is the cheapest to wake.
	idle []*thread
}

type thread struct {
	jobs chan func()
	// in is the sandbox of its last job, or nil. It stays there, since the next job is likely to be for the same one.
	in *namespaceFiles
}

// do returns once the thread has run a job.
func (t *thread) do(job func() error) error {
	done := make(chan error, 1)
	t.jobs <- func() { done <- job() }
	return <-done
}

// moveTo is for the thread itself. Its later children are born in the sandbox.
func (t *thread) moveTo(ns *namespaceFiles) error {
	if t.in == ns {
		return nil
	}
	t.in = nil
	err := cmp.Or(ns.enter(), os.NewSyscallError("setns", unix.Setns(ns.pid, unix.CLONE_NEWPID)))
	if err == nil {
		t.in = ns
	}
	return err
}

func startThreads(count int, mode Mode) (*threads, error) {
	own, err := openNamespaces(os.Getpid())
	if err != nil {
		return nil, err
	}
	t := &threads{own: own, busy: make(chan struct{}, count)}
	started := make(chan error)
	for range count {
		go t.serve(mode, started)
		err = cmp.Or(err, <-started)
	}
	return t, err
}

func (t *threads) serve(mode Mode, started chan<- error) {
	runtime.LockOSThread()
	if syscall.Gettid() == os.Getpid() {
		// /proc/self shows the main thread. While this goroutine holds it, another cannot get it.
		defer runtime.UnlockOSThread()
		elsewhere := make(chan error)
		go t.serve(mode, elsewhere)
		started <- <-elsewhere
		return
	}
	// Only a thread with a root and a working directory of its own can change its mount namespace.
	err := cmp.Or(os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_FS)), restrictThread(mode))
	if err != nil {
		started <- err
		return
	}
	self := &thread{jobs: make(chan func(), 1)}
	t.put(self)
	started <- nil
	for job := range self.jobs {
		job()
	}
}

func (t *threads) put(idle *thread) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.idle = append(t.idle, idle)
}

// take returns the idle thread that ran last of those that suit, or nil. It is for a caller with an entry in busy.
func (t *threads) take(suits func(*thread) bool) *thread {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, idle := range slices.Backward(t.idle) {
		if suits(idle) {
			t.idle = slices.Delete(t.idle, i, i+1)
			return idle
		}
	}
	return nil
}

// run calls do on a thread that is in a sandbox's namespaces, and at its root.
func (t *threads) run(ns *namespaceFiles, do func() error) error {
	t.busy <- struct{}{}
	defer func() { <-t.busy }()
	chosen := t.take(func(*thread) bool { return true })
	defer t.put(chosen)
	return chosen.do(func() error {
		if err := chosen.moveTo(ns); err != nil {
			_ = t.own.enter()
			return err
		}
		// An idle thread must keep no attempt's directory in use.
		defer func() { _ = unix.Chdir("/") }()
		return do()
	})
}

// leave takes the threads out of a sandbox that gets no more jobs, since they would keep its mounts in being.
func (t *threads) leave(ns *namespaceFiles) {
	t.busy <- struct{}{}
	defer func() { <-t.busy }()
	isInside := func(idle *thread) bool { return idle.in == ns }
	for inside := t.take(isInside); inside != nil; inside = t.take(isInside) {
		// If this fails, the thread leaves with its next job.
		_ = inside.do(t.own.enter)
		inside.in = nil
		t.put(inside)
	}
}
