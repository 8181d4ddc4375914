package sandbox

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// trashName is where the mounts of ended attempts are gathered. Each unmount waits for the
// kernel's RCU grace period, but one call can unmount a whole tree.
const trashName = ".ended"

// homes is a sandbox's data directory: an empty file system, on which its attempts' own directories are
// mounted. They are named by their paths in it. The methods that mount are for a thread that is in the sandbox.
type homes struct {
	*scaffold

	mu sync.Mutex
	// users counts the attempts in each mounted directory. One with none waits for sweep.
	users map[string]int
}

// add mounts a clone of an attempt's directory, unless another attempt has it in use.
func (h *homes) add(name string, tree int) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	users, mounted := h.users[name]
	if users > 0 {
		h.users[name]++
		return nil
	}
	if err := unix.Fchdir(h.top); err != nil {
		return err
	}
	if mounted {
		// The path may by now lead to another directory on the host.
		if err := detach(name); err != nil {
			return err
		}
		delete(h.users, name)
	}
	if err := h.makeDirs(name); err != nil {
		return err
	}
	if err := attachFromHost(tree, name); err != nil {
		return err
	}
	h.users[name] = 1
	return nil
}

// removeDirs removes a mount point, and the directories above it that hold no other.
func (h *homes) removeDirs(name string) {
	for name != "." && unix.Unlinkat(h.writable, name, unix.AT_REMOVEDIR) == nil {
		name = filepath.Dir(name)
	}
}

// release needs no thread of the sandbox's.
func (h *homes) release(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.users[name]--
}

// sweep unmounts the directories that no attempt uses. Only one call at a time may run.
func (h *homes) sweep() error {
	err := inOrder(
		func() error { return unix.Fchdir(h.top) },
		func() error { return h.makeDirs(trashName) },
		func() error { return mount("billet", trashName, "tmpfs", plainFlags, "mode=700") },
	)
	if err != nil {
		return err
	}
	defer h.removeDirs(trashName)
	return cmp.Or(h.moveToTrash(), detach(trashName))
}

func (h *homes) moveToTrash() (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for name, users := range h.users {
		if users > 0 {
			continue
		}
		to := trashName + "/" + strconv.Itoa(len(h.users))
		if os.Mkdir(to, 0o700) != nil || unix.MoveMount(unix.AT_FDCWD, name, unix.AT_FDCWD, to, 0) != nil {
			// The kernel does not move the mount of a directory that has been removed.
			err = cmp.Or(err, detach(name))
		}
		delete(h.users, name)
		h.removeDirs(name)
	}
	return err
}
