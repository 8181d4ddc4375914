package workdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/agent/machine"
)

// RemoveAll also gets through directories that a task made read-only, as Go's module
// cache is. Neither it nor os.RemoveAll follows a link out of dir.
func RemoveAll(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	parent, err := os.OpenRoot(filepath.Dir(dir))
	if err != nil {
		return err
	}
	defer parent.Close()
	return RemoveIn(parent, filepath.Base(dir))
}

// RemoveIn is RemoveAll for a name in an open directory.
func RemoveIn(parent *os.Root, name string) error {
	if err := parent.RemoveAll(name); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	makeWritable(parent, name)
	return parent.RemoveAll(name)
}

// makeWritable gives the owner full rights to a directory and to all those beneath it.
func makeWritable(parent *os.Root, name string) {
	if info, err := parent.Lstat(name); err != nil || !info.IsDir() {
		return
	}
	_ = parent.Chmod(name, 0o700)
	dir, err := parent.OpenRoot(name)
	if err != nil {
		return
	}
	defer dir.Close()
	entries, _ := fs.ReadDir(dir.FS(), ".")
	for _, entry := range entries {
		if entry.IsDir() {
			makeWritable(dir, entry.Name())
		}
	}
}

// HoldsMount reports whether a file system is mounted at or beneath a path without symbolic links.
func HoldsMount(dir string) bool { return holdsMount(dir, machine.MountPoints()) }

func sizeOf(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				bytes += info.Size()
			}
		}
		return nil
	})
	return bytes
}

func holdsMount(dir string, points []string) bool {
	return slices.ContainsFunc(points, func(point string) bool { return strings.HasPrefix(point+"/", dir+"/") })
}

// mounts returns the points that lie in the data directory, spelt as its other paths
// are. What is mounted there is not the agent's to remove.
func (l Layout) mounts(points []string) (inside []string) {
	resolved := l.Resolved()
	for _, point := range points {
		if below, ok := strings.CutPrefix(point, resolved+"/"); ok {
			inside = append(inside, l.path(below))
		}
	}
	return inside
}
