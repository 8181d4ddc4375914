package container

import (
	"errors"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/taskuser"
)

// onOwnThread calls do on a thread that ends afterwards, and may so change its mount namespace, root and identity.
func onOwnThread(do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() || threadHasChildren() {
			// The main thread cannot end, and the end of a task's parent thread would kill the task.
			// While this goroutine holds it, another cannot get it.
			done <- onOwnThread(do)
			runtime.UnlockOSThread()
			return
		}
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			done <- os.NewSyscallError("unshare", err)
			return
		}
		done <- do()
	}()
	return <-done
}

// threadHasChildren reports whether the calling thread is the parent of a process. It reaps none.
func threadHasChildren() bool {
	var info unix.Siginfo
	return unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WNOTHREAD, nil) == nil
}

// inBundle calls do on a thread in the bundle's mount namespace.
func (c *Container) inBundle(do func() error) error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.namespace == nil {
		return ErrEnded
	}
	return onOwnThread(func() error {
		if err := unix.Setns(int(c.namespace.Fd()), unix.CLONE_NEWNS); err != nil {
			return os.NewSyscallError("setns", err)
		}
		return do()
	})
}

// Look calls do on a thread to which paths mean what they do in the container, except that /proc, /sys and /dev are empty.
func (c *Container) Look(do func() error) error {
	return c.inBundle(func() error { return inRoot(do) })
}

// MayExecute is for a function that Look calls. It reports false if the container's user lacks the permission to execute a file.
func (c *Container) MayExecute(path string) bool {
	inside, linux := c.spec.Process.User, c.spec.Linux
	if inside.UID == 0 && !keepsToItsUser(c.attempt) {
		return true
	}
	user := taskuser.User{UID: hostID(linux.UIDMappings, inside.UID), GID: hostID(linux.GIDMappings, inside.GID)}
	for _, group := range inside.AdditionalGids {
		user.Groups = append(user.Groups, hostID(linux.GIDMappings, group))
	}
	err := user.OnThread(func() error { return unix.Faccessat2(unix.AT_FDCWD, path, unix.X_OK, unix.AT_EACCESS) })
	return !errors.Is(err, unix.EACCES)
}

// checkRoot is for a thread in a bundle's namespace, before each call of the runtime.
func checkRoot() error { return inRoot(checkUserFiles) }

// inRoot is for a thread in a bundle's namespace. While do runs, no path or link leads out of the container's root.
func inRoot(do func() error) error {
	outside, err := os.Open("/")
	if err != nil {
		return err
	}
	defer outside.Close()
	if err := errors.Join(unix.Chroot(rootDir), unix.Chdir("/")); err != nil {
		return err
	}
	failure := do()
	if err := errors.Join(outside.Chdir(), unix.Chroot(".")); err != nil {
		return err
	}
	return failure
}
