package tempdir

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/platform/fsync"
)

const (
	rootPrefix = "billet-"
	// A character of a name holds five random bits.
	rootNameLength = 7
	partNameLength = 8
)

var errReplaced = errors.New("another user has replaced the directory")

// directory is a root or an owner's part. It is used through its descriptors, so that
// nothing is made or removed in whatever may take its name.
type directory struct {
	*os.Root
	file *os.File
	info fs.FileInfo
	// spares has a part's directories that wait for an attempt.
	spares chan *Dir
}

func randomName(length int) string { return strings.ToLower(rand.Text()[:length]) }

// makeRoot notes a root before it makes it, so that no crash leaves one that nobody knows of.
func (t *Tree) makeRoot(base string) (*directory, error) {
	// The kernel names mount points and open files without symbolic links.
	base, err := filepath.EvalSymlinks(base)
	if err != nil {
		return nil, err
	}
	parent, err := os.OpenRoot(base)
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	if err := os.MkdirAll(t.notes, 0o700); err != nil {
		return nil, err
	}
	name := rootPrefix + randomName(rootNameLength)
	note := filepath.Join(t.notes, name)
	if err := os.Symlink(filepath.Join(base, name), note); err != nil {
		return nil, err
	}
	root, err := makeDirectory(parent, name)
	if err != nil {
		return nil, errors.Join(err, os.Remove(note))
	}
	go func() { _ = fsync.Path(t.notes) }()
	// The lock says that the root is in use, to a later supervisor and to systemd-tmpfiles, which
	// would otherwise remove a long task's older files. Some network file systems have no such locks.
	_ = root.lock()
	return root, nil
}

// makeDirectory fails if the name is taken. Other users can only pass through the new directory.
func makeDirectory(parent *os.Root, name string) (*directory, error) {
	if err := parent.Mkdir(name, 0o700); err != nil {
		return nil, err
	}
	d, err := openDirectory(parent, name)
	if err != nil || os.Geteuid() != 0 {
		return d, err
	}
	return d, d.file.Chmod(0o711)
}

// openDirectory refuses a link, and a directory of another user's.
func openDirectory(parent *os.Root, name string) (*directory, error) {
	info, err := parent.Lstat(name)
	if err != nil {
		return nil, err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || !info.IsDir() || int(stat.Uid) != os.Geteuid() {
		return nil, fmt.Errorf("%s: %w", name, errReplaced)
	}
	d := &directory{info: info}
	d.Root, err = parent.OpenRoot(name)
	if err != nil {
		return nil, err
	}
	d.file, err = d.Open(".")
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	if opened, err := d.file.Stat(); err != nil || !os.SameFile(info, opened) {
		d.close()
		return nil, fmt.Errorf("%s: %w", name, errReplaced)
	}
	return d, nil
}

// inPlace reports whether the directory's path still leads to it. It is false for nil.
func (d *directory) inPlace() bool {
	if d == nil {
		return false
	}
	info, err := os.Lstat(d.Name())
	return err == nil && os.SameFile(info, d.info)
}

func (d *directory) rmdir(name string) error {
	return unix.Unlinkat(int(d.file.Fd()), name, unix.AT_REMOVEDIR)
}

func (d *directory) lock() error { return unix.Flock(int(d.file.Fd()), unix.LOCK_EX|unix.LOCK_NB) }

func (d *directory) unlock() {
	if d != nil {
		_ = unix.Flock(int(d.file.Fd()), unix.LOCK_UN)
	}
}

func (d *directory) close() {
	_ = d.file.Close()
	_ = d.Close()
}

// RemoveAbandoned removes the roots of the data directory's earlier supervisors, whose
// attempts must be gone. It leaves those of supervisors that still run.
func (t *Tree) RemoveAbandoned() {
	// A root that is being made has no lock yet.
	t.mu.Lock()
	notes, _ := os.ReadDir(t.notes)
	t.mu.Unlock()
	for _, entry := range notes {
		note := filepath.Join(t.notes, entry.Name())
		path, err := os.Readlink(note)
		if err == nil && !t.uses(path) {
			err = removeRoot(path)
			if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, errReplaced) {
				err = os.Remove(note)
			}
		}
		if err != nil && !errors.Is(err, unix.EWOULDBLOCK) && !errors.Is(err, fs.ErrNotExist) {
			log.Print(err)
		}
	}
}

func (t *Tree) uses(root string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.root != nil && t.root.Name() == root
}

func removeRoot(path string) error {
	parent, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer parent.Close()
	root, err := openDirectory(parent, filepath.Base(path))
	if err != nil {
		return err
	}
	defer root.close()
	if err := root.lock(); errors.Is(err, unix.EWOULDBLOCK) {
		return err
	}
	return remove(parent, filepath.Base(path))
}
