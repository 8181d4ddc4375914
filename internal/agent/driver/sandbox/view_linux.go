package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

const plainFlags = unix.MS_NOSUID | unix.MS_NODEV

// view makes the mounts of a sandbox. Its methods are for a thread that is in that sandbox.
type view struct {
	// covers has the devices of the file systems that hide directories.
	covers map[uint64]bool
	// unsealed are the covers that can still be written to.
	unsealed []int
	// blank is a directory with a file, called blankName, that nobody may read.
	blank int
}

const blankName = ".hidden"

func newView() *view { return &view{covers: map[uint64]bool{}, blank: noFile} }

// Confine hides from the calling process what a policy hides from sandboxes.
// The process must have been started with the attributes of Isolate.
func Confine(policy Policy) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	p, err := makePlan(policy)
	if err != nil {
		return err
	}
	v := newView()
	defer v.close()
	return inOrder(mountProc, func() error { return v.mountCommon(p) }, v.seal)
}

// mountCommon makes the mounts that are the same for every owner. The caller must then call seal.
func (v *view) mountCommon(p *plan) error {
	return inOrder(
		func() error { return v.makeBlank(p.dataDir) },
		mountDevices,
		func() error { return v.mirror(p.mirrors) },
		func() error { return v.protect(p) },
	)
}

// makeBlank keeps the file in the cover of a directory that has to be hidden anyway.
func (v *view) makeBlank(dir string) error {
	top, err := v.cover(dir)
	if err != nil {
		return err
	}
	v.unsealed = append(v.unsealed, top)
	// An empty file would be stored as an output without being opened.
	if err := os.WriteFile(filepath.Join(dir, blankName), []byte("Billet hides this file from tasks.\n"), 0); err != nil {
		return err
	}
	v.blank, err = unix.Openat(top, ".", unix.O_PATH|unix.O_CLOEXEC, 0)
	return pathError("open", dir, err)
}

// inOrder takes steps until one fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// build makes all the mounts of a new sandbox but its /proc. It shows tempTree, if tempPart is set, at that path.
func (v *view) build(p *plan, tempPart string, tempTree int) (h *homes, err error) {
	err = inOrder(
		func() error { return v.mountCommon(p) },
		func() error { return protectCgroups(p) },
		// A cover or the sandbox's own /dev/shm may have taken the way to these two directories.
		func() error { return os.MkdirAll(p.dataDir, 0o755) },
		func() error {
			if tempPart == "" {
				return nil
			}
			return v.showTemp(tempPart, tempTree)
		},
		v.seal,
	)
	if err != nil {
		return nil, err
	}
	return mountHomes(p.dataDir, v)
}

func (v *view) showTemp(part string, tree int) error {
	root := filepath.Dir(part)
	return inOrder(
		func() error { return os.MkdirAll(root, 0o755) },
		func() error { return v.hide(root) },
		func() error { return os.Mkdir(part, 0o711) },
		func() error { return attachFromHost(tree, part) },
	)
}

// mountDevices gives the sandbox its own terminals, shared memory and message queues.
func mountDevices() error {
	var shm unix.Statfs_t
	options := "mode=1777"
	if unix.Statfs("/dev/shm", &shm) == nil && shm.Type == unix.TMPFS_MAGIC {
		options += fmt.Sprintf(",nr_blocks=%d", shm.Blocks)
	}
	for _, err := range []error{
		mount("devpts", "/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0600"),
		mount("/dev/pts/ptmx", "/dev/ptmx", "", unix.MS_BIND, ""),
		mount("tmpfs", "/dev/shm", "tmpfs", plainFlags|uintptr(shm.Flags)&unix.ST_NOEXEC, options),
		mount("mqueue", "/dev/mqueue", "mqueue", plainFlags|unix.MS_NOEXEC, ""),
	} {
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// protect hides the plan's paths and makes others read-only, unless they are so already. The caller must then call seal.
func (v *view) protect(p *plan) error {
	var err error
	for _, path := range p.readOnly {
		err = cmp.Or(err, unlessGone(bindReadOnly(path)))
	}
	for _, path := range p.hidden {
		err = cmp.Or(err, unlessGone(v.hide(path)))
	}
	return err
}

// unlessGone passes over a path that attempts cannot reach either.
func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return err
}

func bindReadOnly(path string) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil || stat.Flags&unix.ST_RDONLY != 0 {
		return pathError("statfs", path, err)
	}
	if err := mount(path, path, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	return makeReadOnly(path)
}

// hide puts an empty directory over a directory, and a blank file over a file.
func (v *view) hide(path string) error {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return pathError("stat", path, err)
	}
	switch kind := stat.Mode & unix.S_IFMT; {
	case v.covers[stat.Dev], kind == unix.S_IFCHR:
		return nil
	case kind == unix.S_IFDIR:
		dir, err := v.cover(path)
		if err == nil {
			v.unsealed = append(v.unsealed, dir)
		}
		return err
	}
	blank, err := cloneTree(v.blank, blankName)
	if err != nil {
		return err
	}
	defer unix.Close(blank)
	if err := attach(blank, path); err != nil {
		return err
	}
	return makeReadOnly(path)
}

// cover mounts an empty file system on a directory, and returns its top.
func (v *view) cover(path string) (int, error) {
	top, err := mountEmpty(path, "mode=711")
	if err != nil {
		return -1, err
	}
	var stat unix.Stat_t
	_ = unix.Fstat(top, &stat)
	v.covers[stat.Dev] = true
	return top, nil
}

func mountEmpty(path, options string) (top int, err error) {
	if err := mount("billet", path, "tmpfs", plainFlags, options); err != nil {
		return -1, err
	}
	return openDir(path)
}

// seal makes the new covers read-only.
func (v *view) seal() (err error) {
	for _, top := range v.unsealed {
		err = cmp.Or(err, inOrder(func() error { return unix.Fchdir(top) }, func() error { return makeReadOnly(".") }))
		_ = unix.Close(top)
	}
	v.unsealed = nil
	return cmp.Or(err, unix.Chdir("/"))
}

func (v *view) close() {
	for _, top := range append(v.unsealed, v.blank) {
		_ = unix.Close(top)
	}
}

func (v *view) mirror(mirrors []mirror) error {
	for _, m := range mirrors {
		if err := unlessGone(v.mirrorOne(m)); err != nil {
			return err
		}
	}
	return nil
}

func (v *view) mirrorOne(m mirror) error {
	original, err := openDir(m.dir)
	if err != nil {
		return err
	}
	defer unix.Close(original)
	top, err := mountEmpty(m.dir, "mode=755")
	if err != nil {
		return err
	}
	v.unsealed = append(v.unsealed, top)
	for _, name := range m.entries {
		if err := unlessGone(mirrorEntry(original, name, filepath.Join(m.dir, name))); err != nil {
			return err
		}
	}
	return nil
}

func mirrorEntry(dir int, name, at string) error {
	var target [unix.PathMax]byte
	if n, err := unix.Readlinkat(dir, name, target[:]); err == nil {
		return os.Symlink(string(target[:n]), at)
	}
	tree, err := cloneTree(dir, name)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	var stat unix.Stat_t
	if unix.Fstat(tree, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		err = unix.Mkdir(at, 0o755)
	} else {
		err = unix.Mknod(at, unix.S_IFREG, 0)
	}
	if err != nil {
		return pathError("create", at, err)
	}
	return attach(tree, at)
}

// protectCgroups keeps attempts in their cgroups, and their limits as they are, though the files belong to their user.
func protectCgroups(p *plan) error {
	for _, m := range p.cgroups {
		var stat unix.Statfs_t
		_ = unix.Statfs(m.Mountpoint, &stat)
		var err error
		switch stat.Type {
		case unix.CGROUP_SUPER_MAGIC:
			err = makeReadOnly(m.Mountpoint)
		case unix.CGROUP2_SUPER_MAGIC:
			err = disguiseCgroups(m.Mountpoint)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// disguiseCgroups shows a v2 hierarchy through an overlay, so that programs can still read their limits. A read-only
// mount would not do, since CLONE_INTO_CGROUP ignores that. Before Linux 5.11 the hierarchy is hidden.
func disguiseCgroups(point string) error {
	hierarchy, err := openDir(point)
	if err != nil {
		return err
	}
	defer unix.Close(hierarchy)
	if err := mount("billet", point, "tmpfs", plainFlags|unix.MS_RDONLY, "mode=755"); err != nil {
		return err
	}
	if err := unix.Fchdir(hierarchy); err != nil {
		return err
	}
	// An overlay with no upper layer needs two lower ones.
	escaped := strings.NewReplacer(`\`, `\\`, ",", `\,`, ":", `\:`).Replace(point)
	_ = unix.Mount("billet", point, "overlay", plainFlags|unix.MS_RDONLY, "lowerdir=.:"+escaped)
	return nil
}
