package sandbox

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// The kernel passes a new mount on to sandboxes only if the mount above it is shared, as all
// are under systemd. The supervisor passes on the others, and their unmounts.

// ownMounts are the places at which a sandbox does not show the host's mounts.
var ownMounts = []string{"/proc", "/dev/pts", "/dev/ptmx", "/dev/shm", "/dev/mqueue"}

// hostMount is a mount that the kernel does not pass on.
type hostMount struct {
	id          int
	device      uint64
	root, point string
}

// unshared lists such mounts in the order in which they were made. It leaves out those that would cover, or lie in, what is hidden.
func (s *survey) unshared(hidden []string) (mounts []hostMount) {
	shares := map[int]bool{}
	for _, m := range s.mounts {
		shares[m.ID] = strings.Contains(m.Optional, "shared:") || strings.Contains(m.Optional, "master:")
	}
	hidden = slices.Concat(hidden, ownMounts)
	for _, m := range s.mounts {
		overlaps := func(path string) bool { return contains(path, m.Mountpoint) || contains(m.Mountpoint, path) }
		if !shares[m.Parent] && !slices.ContainsFunc(hidden, overlaps) {
			mounts = append(mounts, hostMount{m.ID, unix.Mkdev(uint32(m.Major), uint32(m.Minor)), m.Root, m.Mountpoint})
		}
	}
	return mounts
}

// imports are the changes to the host's mounts from one plan to the next.
type imports struct {
	gone []hostMount
	// added has the places of new mounts, and trees a clone of each.
	added []string
	trees []int
}

// findImports is not for a thread in a sandbox. The caller must close the result.
func findImports(from, to *plan) (i imports) {
	for _, m := range slices.Backward(from.unshared) {
		if !slices.Contains(to.unshared, m) && !slices.ContainsFunc(to.hidden, func(path string) bool { return contains(m.point, path) }) {
			i.gone = append(i.gone, m)
		}
	}
	for _, m := range to.unshared {
		cloned := slices.ContainsFunc(i.added, func(point string) bool { return contains(point, m.point) })
		if cloned || slices.Contains(from.unshared, m) {
			continue
		}
		// If this fails, the mount has gone again.
		if tree, err := cloneTree(unix.AT_FDCWD, m.point); err == nil {
			i.added = append(i.added, m.point)
			i.trees = append(i.trees, tree)
		}
	}
	return i
}

// apply is for a thread in the sandbox.
func (i imports) apply() (err error) {
	for _, m := range i.gone {
		// The path may by now lead to another mount, such as one that hides something.
		var stat unix.Statx_t
		failure := unix.Statx(unix.AT_FDCWD, m.point, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT|unix.AT_SYMLINK_NOFOLLOW, 0, &stat)
		if failure == nil && unix.Mkdev(stat.Dev_major, stat.Dev_minor) == m.device {
			_ = detach(m.point)
		}
	}
	for n, point := range i.added {
		err = cmp.Or(err, unlessGone(attachFromHost(i.trees[n], point)))
	}
	return err
}

func (i imports) close() {
	for _, tree := range i.trees {
		_ = unix.Close(tree)
	}
}
