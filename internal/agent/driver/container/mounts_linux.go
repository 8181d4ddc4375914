package container

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/overlay"
	"github.com/billet-sched/billet/internal/agent/tempdir"
	"github.com/billet-sched/billet/internal/text/imagespec"
)

// kernelDirs are mounted by the runtime, over whatever the root has there.
var kernelDirs = []string{"/dev", "/proc", "/sys"}

func inKernelDir(name string) bool {
	return slices.ContainsFunc(kernelDirs, func(dir string) bool { return within(name, dir) })
}

// alwaysHidden show other owners' processes, terminals, shared memory and cgroups.
var alwaysHidden = []string{"/proc", "/dev/pts", "/dev/shm", "/dev/mqueue", "/sys/fs/cgroup"}

// bind is a path of the host that is to appear in a container.
type bind struct {
	// Source has no links.
	imagespec.Mount
	// tree is a copy of what is mounted at Source and beneath it, which is not yet attached anywhere.
	tree *os.File
}

func closeBinds(binds []bind) {
	for _, b := range binds {
		_ = b.tree.Close()
	}
}

// openBinds opens the host paths that the container's devices need, and those that the attempt asks for.
// The caller closes them, even after a failure.
func (c *Container) openBinds() (binds []bind, err error) {
	// The devices' programs are mounted here rather than by the runtime, so that Look finds them.
	var left []oci.Mount
	for _, m := range c.spec.Mounts {
		isBind := m.Type == "bind" || slices.Contains(m.Options, "bind") || slices.Contains(m.Options, "rbind")
		if !isBind || m.Destination == "/sys" {
			left = append(left, m)
			continue
		}
		b, err := openBind(imagespec.Mount{Source: m.Source, Target: m.Destination, ReadOnly: slices.Contains(m.Options, "ro")})
		if err != nil {
			return binds, fmt.Errorf("mount %s, which the CDI spec of its GPUs names: %w", m.Source, err)
		}
		binds = append(binds, b)
	}
	c.spec.Mounts = left

	asked, err := Mounts(c.attempt.ExecSpec)
	if err != nil {
		return binds, err
	}
	if len(asked) == 0 {
		return binds, nil
	}
	if err := c.resolvePolicy(); err != nil {
		return binds, err
	}
	// A directory on the way that is closed to the task's user stays so.
	err = c.attempt.User.OnThread(func() error {
		for _, m := range asked {
			b, err := c.openAllowed(m)
			if err != nil {
				return err
			}
			binds = append(binds, b)
		}
		return nil
	})
	return binds, err
}

// openAllowed checks where a path has led only once it is open, so no link can be swapped in between.
func (c *Container) openAllowed(m imagespec.Mount) (bind, error) {
	config := c.attempt.Container
	if err := CheckAllowed(m, m.Source, config.AllowMounts); err != nil {
		return bind{}, err
	}
	b, err := openBind(m)
	if errno, ok := errors.AsType[unix.Errno](err); ok && isPathFault(errno) {
		return bind{}, refusal("%s cannot be mounted from its host: %v", m.Source, errno)
	}
	if err != nil {
		return bind{}, fmt.Errorf("mount %s: %w", m.Source, err)
	}
	err = CheckAllowed(m, b.Source, config.AllowMounts)
	holdsSource := func(dir string) bool { return within(b.Source, dir) }
	b.ReadOnly = b.ReadOnly || slices.ContainsFunc(c.policy.ReadOnly, holdsSource)
	if slices.ContainsFunc(c.policy.Hidden, holdsSource) || slices.Contains(c.secretDirs, b.Source) {
		err = refusal("%s cannot be mounted, whatever --allow-mount says, since it holds the agent's files or other work's", m.Source)
	}
	if err != nil {
		_ = b.tree.Close()
	}
	return b, err
}

func isPathFault(errno unix.Errno) bool {
	return slices.Contains([]unix.Errno{unix.EACCES, unix.EINVAL, unix.ELOOP, unix.ENAMETOOLONG, unix.ENOENT, unix.ENOTDIR}, errno)
}

// resolvePolicy works out what the attempt's mounts must not show, or let it change.
func (c *Container) resolvePolicy() (err error) {
	policy := c.attempt.Container.Policy
	policy.Hidden = slices.Concat(policy.Hidden, alwaysHidden)
	if c.attempt.TempDir != "" {
		policy.Hidden = append(policy.Hidden, tempdir.RootOf(c.attempt.TempDir))
	}
	c.policy, err = policy.Resolve()
	// A mount on a file goes when the file is replaced. Only the agent's own user could read the new one.
	if c.attempt.User == nil {
		for _, secret := range c.policy.Secrets {
			c.secretDirs = append(c.secretDirs, path.Dir(secret))
		}
	}
	return err
}

func openBind(m imagespec.Mount) (bind, error) {
	// Only a look inside has an automounted directory mounted.
	_, _ = os.Stat(m.Source + "/.")
	fd, err := unix.Openat2(unix.AT_FDCWD, m.Source, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS})
	if err != nil {
		return bind{}, err
	}
	source := os.NewFile(uintptr(fd), m.Source)
	defer source.Close()
	m.Source, err = os.Readlink(overlay.PathOf(source))
	if err != nil {
		return bind{}, err
	}
	tree, err := cloneTree(fd, "")
	return bind{Mount: m, tree: tree}, err
}

func cloneTree(dir int, name string) (*os.File, error) {
	fd, err := unix.OpenTree(dir, name, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
	if err != nil {
		return nil, os.NewSyscallError("open_tree", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// attach mounts a tree on a path, whose links it follows.
func attach(tree *os.File, point string) error {
	err := unix.MoveMount(int(tree.Fd()), "", unix.AT_FDCWD, point, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
	return os.NewSyscallError("move_mount", err)
}

// makeReadOnly also keeps out what the host mounts there later, which would not be read-only.
func makeReadOnly(point string) error {
	attr := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE}
	return os.NewSyscallError("mount_setattr", unix.MountSetattr(unix.AT_FDCWD, point, unix.AT_RECURSIVE, attr))
}

// mountBinds puts the binds into the root, outer ones first.
func (c *Container) mountBinds(binds []bind) error {
	slices.SortStableFunc(binds, func(a, b bind) int { return cmp.Compare(len(a.Target), len(b.Target)) })
	var inside []bind
	defer func() { closeBinds(inside) }()
	for i, b := range binds {
		staged := bundleDir + "/mount" + strconv.Itoa(i)
		if err := c.stage(b, staged); err != nil {
			return fmt.Errorf("mount %s: %w", b.Source, err)
		}
		if inKernelDir(b.Target) {
			c.spec.Mounts = append(c.spec.Mounts, oci.Mount{Destination: b.Target, Type: "bind", Source: staged, Options: []string{"rbind"}})
			continue
		}
		tree, err := cloneTree(unix.AT_FDCWD, staged)
		if err != nil {
			return err
		}
		inside = append(inside, bind{Mount: b.Mount, tree: tree})
	}
	return inRoot(func() error {
		// All the points are made first, so that none is made among the host's files.
		for _, b := range inside {
			if err := c.makePoint(b.tree, b.Target); err != nil {
				return imageFault("the mount point "+b.Target, err)
			}
		}
		for _, b := range inside {
			if err := c.checkTarget(b.Target); err != nil {
				return err
			}
			if err := attach(b.tree, b.Target); err != nil {
				return imageFault("the mount on "+b.Target, err)
			}
		}
		return nil
	})
}

// checkTarget is for a thread in the root. It refuses a mount whose point an outer mount has hidden,
// and one that would hide a task's inputs or take its outputs.
func (c *Container) checkTarget(target string) error {
	a := c.attempt
	leadsTo, err := filepath.EvalSymlinks(target)
	if errors.Is(err, fs.ErrNotExist) {
		return refusal("its mount on %s lies inside another of its mounts, which has no such path; make that on the host first", target)
	}
	if a.Task && a.Workdir == "" && len(a.Inputs)+len(a.Outputs) > 0 && within(c.ownDir, leadsTo) {
		return refusal("its mount on %s would hide %s, where its inputs and outputs are; mount it elsewhere", target, c.own)
	}
	return nil
}

// makePoint makes a directory or a file to mount a tree on, as the tree needs.
func (c *Container) makePoint(tree *os.File, point string) error {
	info, err := tree.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		return c.makeDirs(point, 0o755)
	}
	if err := c.makeDirs(path.Dir(point), 0o755); err != nil {
		return err
	}
	if err := unix.Mknod(point, unix.S_IFREG|0o644, 0); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// stage attaches a bind in the bundle, and restricts what it shows.
func (c *Container) stage(b bind, point string) error {
	if err := errors.Join(c.makePoint(b.tree, point), attach(b.tree, point)); err != nil {
		return err
	}
	readOnly := slices.Clone(c.policy.ReadOnly)
	for _, allowed := range c.attempt.Container.AllowMounts {
		if allowed.ReadOnly {
			readOnly = append(readOnly, allowed.Resolved)
		}
	}
	for _, rule := range []struct {
		paths []string
		cover func(point *os.File) error
	}{
		{c.policy.Pinned, pin},
		{readOnly, readOnlyCopy},
		{slices.Concat(c.secretDirs, c.policy.Hidden), emptyCover},
	} {
		for _, name := range rule.paths {
			if err := coverBeneath(b, name, rule.cover); err != nil {
				return &fs.PathError{Op: "cover", Path: name, Err: err}
			}
		}
	}
	if b.ReadOnly {
		return makeReadOnly(point)
	}
	return nil
}

// coverBeneath calls cover for one of the host's files, if that lies beneath an attached bind.
func coverBeneath(b bind, name string, cover func(point *os.File) error) error {
	if name == b.Source || !within(name, b.Source) {
		return nil
	}
	relative, _ := filepath.Rel(b.Source, name)
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(int(b.tree.Fd()), relative, how)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	point := os.NewFile(uintptr(fd), name)
	defer point.Close()
	return cover(point)
}

func emptyCover(point *os.File) error {
	err := unix.Mount("hidden", overlay.PathOf(point), "tmpfs", unix.MS_RDONLY, "mode=555")
	if errors.Is(err, unix.ENOTDIR) {
		err = unix.Mount(os.DevNull, overlay.PathOf(point), "", unix.MS_BIND, "")
	}
	return os.NewSyscallError("mount", err)
}

// pin mounts a file on itself, after which it cannot be renamed or removed.
func pin(point *os.File) error {
	return os.NewSyscallError("mount", unix.Mount(overlay.PathOf(point), overlay.PathOf(point), "", unix.MS_BIND|unix.MS_REC, ""))
}

func readOnlyCopy(point *os.File) error {
	tree, err := cloneTree(int(point.Fd()), "")
	if err != nil {
		return err
	}
	defer tree.Close()
	return errors.Join(attach(tree, overlay.PathOf(point)), makeReadOnly(overlay.PathOf(tree)))
}
