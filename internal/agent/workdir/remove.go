package workdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// RemoveAll also gets through directories that a task made read-only, as Go's module
// cache is. Neither it nor os.RemoveAll follows a link out of dir.
func RemoveAll(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	_ = os.Chmod(dir, 0o700)
	if root, err := os.OpenRoot(dir); err == nil {
		_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				_ = root.Chmod(name, 0o700)
			}
			return nil
		})
		_ = root.Close()
	}
	return os.RemoveAll(dir)
}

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
