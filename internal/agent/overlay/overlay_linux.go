package overlay

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Open returns the top directory of a new overlay that is mounted nowhere. It lasts for as long as
// something in it is open.
func Open(layers Layers) (*os.File, error) {
	// The kernel takes at most 256 bytes for an option, and gives ':' and ',' a meaning.
	var paths []string
	for _, name := range append([]string{layers.Upper, layers.Work}, layers.Lower...) {
		if name == "" {
			continue
		}
		dir, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		paths = append(paths, pathOf(dir))
	}
	fs, err := unix.Fsopen("overlay", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("open the overlay file system: %w", err)
	}
	defer unix.Close(fs)

	// redirect_dir lets a lower directory be renamed. The others let the upper layer serve as a lower one later.
	options := [][2]string{{"redirect_dir", "on"}, {"index", "off"}, {"metacopy", "off"}}
	if layers.Upper != "" {
		options = append(options, [2]string{"upperdir", paths[0]}, [2]string{"workdir", paths[1]})
		paths = paths[2:]
		if hasVolatile() {
			// Otherwise each first write to a file waits for the disk, and unmounting syncs the whole of it.
			err = unix.FsconfigSetFlag(fs, "volatile")
		}
	}
	options = append(options, [2]string{"lowerdir", strings.Join(paths, ":")})
	for _, option := range options {
		err = errors.Join(err, unix.FsconfigSetString(fs, option[0], option[1]))
	}
	if err == nil {
		err = unix.FsconfigCreate(fs)
	}
	if err != nil {
		return nil, fmt.Errorf("create an overlay: %w", err)
	}
	top, err := unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, restrictionsOf(paths[0]))
	if err != nil {
		return nil, fmt.Errorf("mount an overlay: %w", err)
	}
	return os.NewFile(uintptr(top), "overlay"), nil
}

// hasVolatile reports whether the kernel is 5.10 or later. An earlier one accepts the option, and then refuses the mount.
func hasVolatile() bool {
	var name unix.Utsname
	var major, minor int
	_ = unix.Uname(&name)
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	return major > 5 || major == 5 && minor >= 10
}

// restrictionsOf returns the mount attributes that keep an overlay from allowing more than a layer's own mount does.
func restrictionsOf(dir string) (attributes int) {
	var stat unix.Statfs_t
	_ = unix.Statfs(dir, &stat)
	for flag, attribute := range map[int64]int{
		unix.ST_NOSUID: unix.MOUNT_ATTR_NOSUID,
		unix.ST_NODEV:  unix.MOUNT_ATTR_NODEV,
		unix.ST_NOEXEC: unix.MOUNT_ATTR_NOEXEC,
	} {
		if int64(stat.Flags)&flag != 0 { //nolint:unconvert // Its type varies.
			attributes |= attribute
		}
	}
	return attributes
}

// Mount mounts a new overlay on a directory, in the caller's mount namespace.
func Mount(layers Layers, on string) error {
	top, err := Open(layers)
	if err != nil {
		return err
	}
	defer top.Close()
	err = unix.MoveMount(int(top.Fd()), "", unix.AT_FDCWD, on, unix.MOVE_MOUNT_F_EMPTY_PATH)
	return os.NewSyscallError("move_mount", err)
}

// RemoveMountPoint removes an empty directory and what is mounted on it, in every mount namespace.
// A process that is still inside keeps its view.
func RemoveMountPoint(dir string) error {
	for unix.Unmount(dir, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) == nil {
		continue
	}
	// This also detaches what other namespaces have mounted there.
	return os.Remove(dir)
}

// Hide makes the entry in a layer that hides the same name in the layers below.
func Hide(path string) error { return os.NewSyscallError("mknod", unix.Mknod(path, unix.S_IFCHR, 0)) }
