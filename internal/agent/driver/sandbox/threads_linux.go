package sandbox

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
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
	// idle has the channel of each thread that waits for a job.
	idle chan chan func()
}

func startThreads(count int, mode Mode) (*threads, error) {
	own, err := openNamespaces(os.Getpid())
	if err != nil {
		return nil, err
	}
	t := &threads{own: own, idle: make(chan chan func(), count)}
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
	started <- err
	if err != nil {
		return
	}
	jobs := make(chan func())
	for {
		t.idle <- jobs
		(<-jobs)()
	}
}

// run calls do on a thread that is in a sandbox's namespaces, and at its root.
func (t *threads) run(ns *namespaceFiles, do func() error) error {
	done := make(chan error, 1)
	<-t.idle <- func() {
		err := cmp.Or(ns.enter(), os.NewSyscallError("setns", unix.Setns(ns.pid, unix.CLONE_NEWPID)))
		if err == nil {
			err = do()
		}
		// A thread that fails to leave only keeps the sandbox's mounts in being until its next job.
		_ = t.own.enter()
		done <- err
	}
	return <-done
}
