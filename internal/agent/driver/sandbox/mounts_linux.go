package sandbox

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"
)

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

func mount(source, on, kind string, flags uintptr, options string) error {
	return pathError("mount", on, unix.Mount(source, on, kind, flags, options))
}

func openDir(path string) (int, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return fd, pathError("open", path, err)
}

// cloneTree returns a bind mount, not yet attached, of a path and all that is mounted beneath it.
func cloneTree(dir int, path string) (int, error) {
	fd, err := unix.OpenTree(dir, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_NO_AUTOMOUNT)
	return fd, pathError("open_tree", path, err)
}

// attach mounts a result of cloneTree. It does not follow a link at the end of the path.
func attach(tree int, on string) error {
	return pathError("move_mount", on, unix.MoveMount(tree, "", unix.AT_FDCWD, on, unix.MOVE_MOUNT_F_EMPTY_PATH))
}

// attachFromHost is attach for a tree that was cloned outside the sandbox, which must not pass its unmounts back.
func attachFromHost(tree int, on string) error {
	if err := attach(tree, on); err != nil {
		return err
	}
	return mount("", on, "", unix.MS_REC|unix.MS_SLAVE, "")
}

func detach(path string) error {
	return pathError("unmount", path, unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW))
}

// makeReadOnly changes the mount at a path.
func makeReadOnly(path string) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return pathError("statfs", path, err)
	}
	// These have the same values as the flags of mount.
	flags := uintptr(stat.Flags) & (unix.ST_NOSUID | unix.ST_NODEV | unix.ST_NOEXEC)
	return mount("", path, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|flags, "")
}

const plainFlags = unix.MS_NOSUID | unix.MS_NODEV

// mountEmpty mounts an empty file system on a directory, and returns its top.
func mountEmpty(path, options string) (top int, err error) {
	if err := mount("billet", path, "tmpfs", plainFlags, options); err != nil {
		return noFile, err
	}
	return openDir(path)
}

// scaffold is an empty file system in which the supervisor makes mount points.
type scaffold struct {
	// top is the mount that attempts see, which is read-only. writable is a second mount, which is attached nowhere.
	top, writable int
}

func mountScaffold(path, options string) (s *scaffold, err error) {
	s = new(scaffold)
	s.top, err = mountEmpty(path, options)
	if err != nil {
		return nil, err
	}
	s.writable, err = cloneTree(s.top, ".")
	if err == nil {
		err = makeReadOnly(path)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *scaffold) close() {
	_ = unix.Close(s.top)
	_ = unix.Close(s.writable)
}

// makeDirs makes a directory and those above it.
func (s *scaffold) makeDirs(name string) error {
	for end := 1; end <= len(name); end++ {
		if end < len(name) && name[end] != '/' {
			continue
		}
		if err := unix.Mkdirat(s.writable, name[:end], 0o711); err != nil && !errors.Is(err, unix.EEXIST) {
			return pathError("mkdir", name[:end], err)
		}
	}
	return nil
}

// unlessGone passes over a path that attempts cannot reach either.
func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return err
}
