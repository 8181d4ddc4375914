package sandbox

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Unless its policy allows user namespaces, an unprivileged agent's sandbox has a copy of the host's mounts for
// its root, for two reasons.
//
// A process whose root has been changed cannot make a user namespace. In one, an attempt could mount its cgroup
// afresh, or leave its mounts behind and then replace the files beneath them.
//
// The kernel also refuses to rename or remove what is a mount point anywhere in the caller's namespace. A mount
// outside the root therefore pins a directory, and files can still be moved into that as before.

// changedRoot is where such a root is in its mount namespace.
const changedRoot = "/proc"

// changeRoot gives the calling thread, in a new sandbox, its root. It returns that directory. pinned must be sorted.
func changeRoot(pinned []string) (root int, err error) {
	root, err = cloneTree(unix.AT_FDCWD, "/")
	if err != nil {
		return noFile, err
	}
	// A directory's mount hides the paths beneath it.
	for _, path := range slices.Backward(pinned) {
		if err := unlessGone(mountAnything(path)); err != nil {
			return root, err
		}
	}
	if err := attach(root, changedRoot); err != nil {
		return root, err
	}
	return root, enterRoot(root)
}

func enterRoot(root int) error {
	if err := unix.Fchdir(root); err != nil {
		return os.NewSyscallError("fchdir", err)
	}
	return os.NewSyscallError("chroot", unix.Chroot("."))
}

func mountAnything(on string) error {
	if info, err := os.Lstat(on); err != nil || info.IsDir() {
		return mount("billet", on, "tmpfs", unix.MS_RDONLY, "")
	}
	// An init's /proc is never pinned, and so always in sight.
	file, err := cloneTree(unix.AT_FDCWD, "/proc/version")
	if err != nil {
		return err
	}
	defer unix.Close(file)
	return attach(file, on)
}
