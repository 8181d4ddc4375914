package container

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/overlay"
	"github.com/billet-sched/billet/internal/agent/workdir"
)

// mountOwnDirectory lays the attempt's own directory over what the image has at c.own.
func (c *Container) mountOwnDirectory() error {
	var inImage *os.File
	err := inRoot(func() (err error) {
		inImage, err = os.Open(c.own)
		return err
	})
	if err != nil {
		return err
	}
	defer inImage.Close()
	layers := c.attempt.Layers
	if err := c.takeMode(layers.Upper, inImage); err != nil {
		return err
	}
	point := overlay.PathOf(inImage)
	if names, _ := inImage.Readdirnames(1); len(names) > 0 {
		layers.Lower = append(slices.Clip(layers.Lower), point)
		// Outputs are read without the image, so a directory that is renamed must take its contents along.
		layers.NoRedirect = true
		c.overImage = true
	}
	if len(layers.Lower) == 0 {
		return os.NewSyscallError("mount its directory", unix.Mount(layers.Upper, point, "", unix.MS_BIND|unix.MS_REC, ""))
	}
	layers.Durable = !c.attempt.Task
	if !c.attempt.Task && mountOf(layers.Upper) != mountOf(c.attempt.Scratch) {
		// The kernel's directory must be on the same mount as the upper layer.
		layers.Work = filepath.Join(filepath.Dir(layers.Upper), ".container-"+filepath.Base(c.attempt.Scratch))
		if err := os.Symlink(layers.Work, filepath.Join(c.attempt.Scratch, annexLink)); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(layers.Work, 0o700); err != nil {
		return err
	}
	if err := overlay.Mount(layers, point); err != nil {
		return fmt.Errorf("mount its directory: %w", err)
	}
	return inRoot(func() error { return adjustImageMount(c.ownDir) })
}

func mountOf(dir string) uint64 {
	var stat unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_MNT_ID, &stat)
	return stat.Mnt_id
}

// takeMode opens the attempt's directory to the container's other users, as far as the image's is.
// The directory above it then keeps the host's other users out. Where it cannot, the directory stays private.
func (c *Container) takeMode(dir string, inImage *os.File) error {
	info, err := inImage.Stat()
	if err != nil {
		return err
	}
	if user := c.attempt.User; user != nil {
		err := workdir.AdmitOnly(filepath.Dir(c.attempt.Home), user)
		if errors.Is(err, errors.ErrUnsupported) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return os.Chmod(dir, info.Mode()&(fs.ModePerm|fs.ModeSticky)|0o700)
}

// reclaimOwnDirectory is for a container whose processes are gone. It makes the directory private again. If there are outputs,
// it gives the task's user the files that were made under other ids, and removes the marks for files deleted from the image.
func (c *Container) reclaimOwnDirectory() error {
	a := c.attempt
	if err := os.Chmod(a.Layers.Upper, 0o700); err != nil || len(a.Outputs) == 0 || a.Workdir != "" {
		return err
	}
	root, err := os.OpenRoot(a.Layers.Upper)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(name string, _ fs.DirEntry, err error) error {
		if err == nil {
			err = c.reclaim(root, name)
		}
		// What cannot be reached fails the task only if it is among its outputs.
		if errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

func (c *Container) reclaim(root *os.Root, name string) error {
	// The owner's other processes can still change the directory, so the file is named only once.
	file, err := root.OpenFile(name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Rdev == 0 {
		if !c.overImage || c.isInput(name) {
			return nil
		}
		return root.Remove(name)
	}
	uid := hostID(c.spec.Linux.UIDMappings, c.spec.Process.User.UID)
	gid := hostID(c.spec.Linux.GIDMappings, c.spec.Process.User.GID)
	if int(stat.Uid) == uid || !isMapped(c.spec.Linux.UIDMappings, stat.Uid) {
		return nil
	}
	return unix.Fchownat(int(file.Fd()), "", uid, gid, unix.AT_EMPTY_PATH)
}

// isInput reports whether the layers of the task's inputs have a file, which its mark must then go on hiding.
func (c *Container) isInput(name string) bool {
	return slices.ContainsFunc(c.attempt.Layers.Lower, func(layer string) bool {
		_, err := os.Lstat(filepath.Join(layer, name))
		return err == nil
	})
}
