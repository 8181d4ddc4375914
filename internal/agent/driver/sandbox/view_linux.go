package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// view makes the mounts of a sandbox. Its methods are for a thread that is in that sandbox.
type view struct {
	// plan is the last that it has followed.
	plan *plan
	// covers has the devices of the file systems that hide directories.
	covers map[uint64]bool
	// unsealed are the covers that can still be written to.
	unsealed []int
	// blank is a directory with a file, called blankName, that nobody may read.
	blank   int
	mirrors map[string]*mirror
}

const blankName = ".hidden"

func newView(p *plan) *view {
	return &view{plan: p, covers: map[uint64]bool{}, blank: noFile, mirrors: map[string]*mirror{}}
}

// Confine hides from the calling process what a policy hides from sandboxes.
// The process must have been started with the attributes of Isolate.
func Confine(policy Policy) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	p, err := makePlan(policy)
	if err != nil {
		return err
	}
	v := newView(p)
	defer v.close()
	return inOrder(mountProc, v.mountCommon, v.seal)
}

// mountCommon makes the mounts that are the same for every owner. The caller must then call seal.
func (v *view) mountCommon() error {
	// The entries of a read-only directory stay so in its mirror.
	return inOrder(v.makeBlank, mountDevices, v.bindReadOnly, v.mountMirrors, v.hideAll)
}

// makeBlank keeps the file in the cover of a directory that has to be hidden anyway.
func (v *view) makeBlank() error {
	dir := v.plan.dataDir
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
func (v *view) build(tempPart string, tempTree int, cgroupTree string) (*homes, error) {
	err := inOrder(
		v.mountCommon,
		func() error { return protectCgroups(v.plan, cgroupTree) },
		// A cover or the sandbox's own /dev/shm may have taken the way to these two directories.
		func() error { return os.MkdirAll(v.plan.dataDir, 0o755) },
		func() error { return v.showTemp(tempPart, tempTree) },
		v.seal,
	)
	if err != nil {
		return nil, err
	}
	data, err := mountScaffold(v.plan.dataDir, "mode=711")
	if err != nil {
		return nil, err
	}
	v.noteCover(data.top)
	return &homes{scaffold: data, users: map[string]int{}}, nil
}

// follow takes a sandbox from one plan to the next. It also hides again what the host has replaced.
func (v *view) follow(p *plan, changes imports, withListings bool) (err error) {
	v.plan = p
	if withListings {
		err = v.showListings()
	}
	// No failure may keep anything from being hidden.
	return cmp.Or(err, changes.apply(), v.bindReadOnly(), v.hideAll(), v.seal())
}

func (v *view) showTemp(part string, tree int) error {
	if part == "" {
		return nil
	}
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

// bindReadOnly passes over the paths that are so already.
func (v *view) bindReadOnly() (err error) {
	for _, path := range v.plan.readOnly {
		err = cmp.Or(err, unlessGone(bindReadOnly(path)))
	}
	return err
}

// hideAll passes over the paths that are hidden already. The caller must then call seal.
func (v *view) hideAll() (err error) {
	for _, path := range v.plan.hidden {
		err = cmp.Or(err, unlessGone(v.hide(path)))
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
	if err == nil {
		v.noteCover(top)
	}
	return top, err
}

func (v *view) noteCover(top int) {
	var stat unix.Stat_t
	_ = unix.Fstat(top, &stat)
	v.covers[stat.Dev] = true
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
	for _, m := range v.mirrors {
		m.close()
	}
}

// mountMirrors fills each mirror before it mounts the next, which may lie in it.
func (v *view) mountMirrors() error {
	for _, l := range v.plan.listings {
		m, err := mountMirror(l.dir)
		if err == nil {
			v.mirrors[l.dir] = m
			err = m.show(l)
		}
		if unlessGone(err) != nil {
			return err
		}
	}
	return nil
}

func (v *view) showListings() (err error) {
	for _, l := range v.plan.listings {
		if m := v.mirrors[l.dir]; m != nil {
			err = cmp.Or(err, m.show(l))
		}
	}
	return err
}
