package container

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/agent/overlay"
)

// networkFiles are copied from the host, whose network the container uses.
var networkFiles = []string{"/etc/resolv.conf", "/etc/hosts", "/etc/hostname"}

// makeBundle mounts the container's root, and all that Billet adds to it, in a new mount namespace.
func (c *Container) makeBundle() error {
	return onOwnThread(func() (err error) {
		if err := enterNewNamespace(); err != nil {
			return fmt.Errorf("make a mount namespace: %w", err)
		}
		binds, err := c.openBinds()
		defer closeBinds(binds)
		if err != nil {
			return err
		}
		err = c.mountRoot()
		if errors.Is(err, overlay.ErrTooManyLayers) {
			return refusal("its image has %d layers, which is more than can be mounted", len(c.attempt.Root.Layers))
		}
		if err != nil {
			return fmt.Errorf("mount its image: %w", err)
		}
		if err := c.completeRoot(); err != nil {
			return err
		}
		if err := c.mountOwnDirectory(); err != nil {
			return err
		}
		if err := c.mountBinds(binds); err != nil {
			return err
		}
		c.namespace, err = os.Open("/proc/thread-self/ns/mnt")
		return err
	})
}

// enterNewNamespace moves the thread to a namespace whose mounts do not reach the host's.
// /sys is read-only there, for the container and for the runtime, which then leaves cgroups alone.
func enterNewNamespace() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	return makeReadOnly("/sys")
}

func (c *Container) mountRoot() error {
	if err := unix.Mount("bundle", bundleDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=711"); err != nil {
		return err
	}
	layers := overlay.Layers{Upper: filepath.Join(c.attempt.Scratch, "root"), Work: filepath.Join(c.attempt.Scratch, "kernel")}
	// An image may have a layer twice, which an overlay may not. The upper of the two hides all of the lower.
	for _, layer := range c.attempt.Root.Layers {
		if !slices.Contains(layers.Lower, layer) {
			layers.Lower = append(layers.Lower, layer)
		}
	}
	if len(layers.Lower) == 0 {
		layers.Lower = []string{bundleDir + "/empty"}
	}
	for _, dir := range []string{rootDir, bundleDir + "/empty", layers.Work, layers.Upper} {
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err
		}
	}
	if err := c.giveToRoot(layers.Upper, 0o755); err != nil {
		return err
	}
	if err := overlay.Mount(layers, rootDir); err != nil {
		return err
	}
	top, _ := diskspace.Stat(rootDir)
	c.rootDevice = top.Device
	return adjustImageMount(rootDir)
}

// adjustImageMount lets an image's programs run, whatever the data directory's mount says, and none of its device files open.
func adjustImageMount(point string) error {
	return unix.MountSetattr(unix.AT_FDCWD, point, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NODEV, Attr_clr: unix.MOUNT_ATTR_NOEXEC})
}

// completeRoot adds to the image what every container has, and chooses its working directory.
func (c *Container) completeRoot() error {
	contents := map[string][]byte{}
	for _, name := range networkFiles {
		contents[name], _ = os.ReadFile(name)
	}
	return inRoot(func() error {
		for _, dir := range kernelDirs {
			if err := c.reserveKernelDir(dir); err != nil {
				return imageFault(dir, err)
			}
		}
		if err := c.makeDirs("/etc", 0o755); err != nil {
			return imageFault("/etc", err)
		}
		if err := c.makeDirs(tempDir, fs.ModeSticky|0o777); err != nil {
			return imageFault(tempDir, err)
		}
		for name, content := range contents {
			// The image's may be a link that leads nowhere.
			_ = os.Remove(name)
			if err := errors.Join(os.WriteFile(name, content, 0o600), c.giveToRoot(name, 0o644)); err != nil {
				return imageFault(name, err)
			}
		}
		return c.chooseDirectories()
	})
}

// reserveKernelDir empties a directory that the runtime will mount on. Otherwise a path through it could pass
// a check by the image's files there, and then lead elsewhere in the container.
func (c *Container) reserveKernelDir(dir string) error {
	if info, err := os.Lstat(dir); err == nil && !info.IsDir() {
		return unix.ENOTDIR
	}
	if err := c.makeDirs(dir, 0o755); err != nil {
		return err
	}
	return unix.Mount("empty", dir, "tmpfs", unix.MS_RDONLY, "mode=555")
}

// checkUserFiles is for a thread in the root. The runtime reads these files, and would wait for ever on a pipe or a device.
func checkUserFiles() error {
	for _, name := range []string{"/etc/passwd", "/etc/group"} {
		_, missing := os.Lstat(name)
		if info, err := os.Stat(name); missing == nil && (err != nil || !info.Mode().IsRegular()) {
			return refusal("%s in its container is not a file", name)
		}
	}
	return nil
}

// chooseDirectories is for a thread in the root. It sets where the attempt's own directory appears, and where processes start.
func (c *Container) chooseDirectories() error {
	a := c.attempt
	workdir := path.Join("/", a.Root.WorkingDir)
	c.own = workdir
	if resolved, _ := filepath.EvalSymlinks(workdir); resolved == "/" {
		c.own = defaultOwn
	}
	if err := c.makeDirs(c.own, 0o755); err != nil {
		return imageFault("the working directory "+c.own, err)
	}
	c.ownDir, _ = filepath.EvalSymlinks(c.own)
	if c.ownDir == "/" || inKernelDir(c.ownDir) {
		return refusal("the working directory %s of its image leads to %s, where it cannot be", c.own, c.ownDir)
	}
	switch {
	case a.Workdir != "":
		c.spec.Process.Cwd = path.Clean(a.Workdir)
	case !a.Task || len(a.Inputs)+len(a.Outputs) > 0:
		c.spec.Process.Cwd = c.own
	default:
		c.spec.Process.Cwd = workdir
	}
	return nil
}

// makeDirs is os.MkdirAll for a thread in the root. What it makes belongs to the container's root user.
func (c *Container) makeDirs(dir string, mode fs.FileMode) error {
	info, err := os.Stat(dir)
	switch {
	case err == nil && !info.IsDir():
		return &fs.PathError{Op: "mkdir", Path: dir, Err: unix.ENOTDIR}
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := c.makeDirs(path.Dir(dir), 0o755); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	return c.giveToRoot(dir, mode)
}

// giveToRoot gives a new file to the container's root user. It follows no link.
func (c *Container) giveToRoot(name string, mode fs.FileMode) error {
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return errors.Join(file.Chown(hostID(c.spec.Linux.UIDMappings, 0), hostID(c.spec.Linux.GIDMappings, 0)), file.Chmod(mode))
}

// imageFault classifies a failure to make something in the root.
func imageFault(what string, err error) error {
	errno, _ := errors.AsType[unix.Errno](err)
	// Only the directories that are reserved for the kernel are read-only.
	byShape := []unix.Errno{unix.EEXIST, unix.EINVAL, unix.EISDIR, unix.ELOOP, unix.ENAMETOOLONG, unix.ENOENT, unix.ENOTDIR, unix.EROFS}
	if !slices.Contains(byShape, errno) {
		return fmt.Errorf("make %s in its container: %w", what, err)
	}
	return refusal("%s cannot be made in its image: %v", what, errno)
}
