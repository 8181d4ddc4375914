package cgroup

import (
	"fmt"
	"os"
	"runtime"
	"syscall"
)

// Enter calls fork so that the children it starts with attr are born in the group.
//
// On v1 a child is born in the groups of the thread that forks it, so that thread
// goes in and comes out again. A thread that moves itself is also spared the lock
// that makes any other move wait milliseconds for an RCU grace period.
func (g *Group) Enter(attr *syscall.SysProcAttr, fork func()) (err error) {
	if g.tree.v2 {
		attr.UseCgroupFD = true
		attr.CgroupFD = int(g.entryFiles[0].Fd())
		fork()
		return nil
	}
	// Go starts no new thread from a locked one, so none is born in the group.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if syscall.Gettid() == os.Getpid() {
		// Where the main thread is, the whole process is charged and can be killed.
		// While this goroutine holds it, another cannot get it.
		done := make(chan error)
		go func() { done <- g.Enter(attr, fork) }()
		return <-done
	}
	err = moveThread(g.entryFiles)
	if err == nil {
		fork()
	}
	g.noReuse = g.noReuse || err != nil
	if stuck := moveThread(g.exitFiles); stuck != nil {
		// The thread would charge later work to this attempt, and keep it from ending.
		panic(fmt.Sprintf("a thread cannot return to its own cgroup: %v", stuck))
	}
	return err
}

func moveThread(into []*os.File) error {
	for _, tasks := range into {
		if _, err := tasks.WriteString("0"); err != nil {
			return err
		}
	}
	return nil
}
