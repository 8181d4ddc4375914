package overlay

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// configuration is what the kernel is told of an overlay.
type configuration struct {
	// options are each NAME or NAME=VALUE.
	options []string
	// dirs are the layers, topmost first. The options name them by their descriptors, since
	// the kernel takes only so many bytes, and gives ':' and ',' a meaning.
	dirs []*os.File
}

// configure opens the layers. The caller closes the result, even after a failure.
func configure(layers Layers) (c configuration, _ error) {
	var paths []string
	for _, name := range append([]string{layers.Upper, layers.Work}, layers.Lower...) {
		if name == "" {
			continue
		}
		dir, err := os.Open(name)
		if err != nil {
			return c, err
		}
		c.dirs = append(c.dirs, dir)
		paths = append(paths, PathOf(dir))
	}
	// These let the upper layer serve as a lower one later.
	c.options = []string{"index=off", "metacopy=off"}
	switch {
	case !IsMachineRoot():
		c.options = append(c.options, "userxattr")
	case layers.NoRedirect:
		c.options = append(c.options, "redirect_dir=off")
	default:
		c.options = append(c.options, "redirect_dir=on")
	}
	if layers.Upper != "" {
		c.options = append(c.options, "upperdir="+paths[0], "workdir="+paths[1])
		paths = paths[2:]
		if !layers.Durable && hasVolatile() {
			// Otherwise each first write to a file waits for the disk, and unmounting syncs the whole of it.
			c.options = append(c.options, "volatile")
		}
	}
	c.options = append(c.options, "lowerdir="+strings.Join(paths, ":"))
	return c, nil
}

func (c configuration) close() {
	for _, dir := range c.dirs {
		_ = dir.Close()
	}
}

// Open returns the top directory of a new overlay of a few layers that is mounted nowhere. It lasts for as long as
// something in it is open.
func Open(layers Layers) (*os.File, error) {
	c, err := configure(layers)
	defer c.close()
	if err != nil {
		return nil, err
	}
	fs, err := unix.Fsopen("overlay", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("open the overlay file system: %w", err)
	}
	defer unix.Close(fs)
	for _, option := range c.options {
		if name, value, hasValue := strings.Cut(option, "="); hasValue {
			err = errors.Join(err, unix.FsconfigSetString(fs, name, value))
		} else {
			err = errors.Join(err, unix.FsconfigSetFlag(fs, name))
		}
	}
	if err == nil {
		err = unix.FsconfigCreate(fs)
	}
	if err != nil {
		return nil, fmt.Errorf("create an overlay: %w", err)
	}
	top, err := unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, 0)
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

// restrictionsOf returns the mount flags that keep an overlay from allowing more than a layer's own mount does.
func restrictionsOf(dir *os.File) uintptr {
	var stat unix.Statfs_t
	_ = unix.Fstatfs(int(dir.Fd()), &stat)
	// statfs has the same numbers for these.
	return uintptr(stat.Flags) & (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC)
}

// ErrTooManyLayers is for an overlay whose options do not fit in the page that the kernel reads. There is room for 190 layers or more.
var ErrTooManyLayers = errors.New("too many layers")

// Mount mounts a new overlay on a directory, in the caller's mount namespace.
func Mount(layers Layers, on string) error {
	c, err := configure(layers)
	defer c.close()
	if err != nil {
		return err
	}
	options := strings.Join(c.options, ",")
	if len(options) >= os.Getpagesize() {
		return ErrTooManyLayers
	}
	// The newer calls take only 256 bytes for an option.
	return os.NewSyscallError("mount", unix.Mount("overlay", on, "overlay", restrictionsOf(c.dirs[0]), options))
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
