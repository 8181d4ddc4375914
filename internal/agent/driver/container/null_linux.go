package container

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/overlay"
)

// openNull opens /dev/null through a read-only mount, so that its owner and mode cannot be changed.
// A runtime gives a process's standard streams to the container's user, and crun 1.8 does so even to a device.
func openNull() (*os.File, error) {
	mount, err := cloneTree(unix.AT_FDCWD, os.DevNull)
	if err != nil {
		return nil, err
	}
	defer mount.Close()
	err = unix.MountSetattr(int(mount.Fd()), "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	if err != nil {
		return nil, os.NewSyscallError("mount_setattr", err)
	}
	return os.OpenFile(overlay.PathOf(mount), os.O_RDWR, 0)
}
