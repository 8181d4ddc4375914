package layer

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	archive "github.com/moby/go-archive"
	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/overlay"
)

// opaqueAttribute marks a directory that hides those of its name in the layers below.
// Only the machine's root can use the trusted one. For anyone else, an overlay has the option userxattr.
func opaqueAttribute() string {
	if overlay.IsMachineRoot() {
		return "trusted.overlay.opaque"
	}
	return "user.overlay.opaque"
}

// ErrNoMarks is for a host that cannot store what a layer deletes.
var ErrNoMarks = errors.New("the file system of the data directory cannot hold an overlay's marks")

func markError(err error) error {
	if errors.Is(err, unix.ENOTSUP) || errors.Is(err, unix.EPERM) {
		return fmt.Errorf("%w: %w", ErrNoMarks, err)
	}
	return err
}

func makeOpaque(dir string) error {
	return markError(unix.Lsetxattr(dir, opaqueAttribute(), []byte("y"), 0))
}

func isOpaque(dir string) bool {
	_, err := unix.Lgetxattr(dir, opaqueAttribute(), nil)
	return err == nil
}

// convertWhiteouts replaces the files that an archive has for deletions with overlay's own marks. It follows no link.
// covered means that nothing of the lower layers shows here anyway.
func convertWhiteouts(dir string, covered bool) error {
	before, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if _, err := os.Lstat(filepath.Join(dir, archive.WhiteoutOpaqueDir)); err == nil {
		if err := makeOpaque(dir); err != nil {
			return err
		}
	}
	covered = covered || isOpaque(dir)
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var subdirectories []string
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), archive.WhiteoutPrefix) {
			err = errors.Join(convertWhiteout(dir, entry.Name(), covered), os.Chtimes(dir, time.Time{}, before.ModTime()))
		} else if entry.IsDir() {
			subdirectories = append(subdirectories, filepath.Join(dir, entry.Name()))
		}
		if err != nil {
			return err
		}
	}
	for _, subdirectory := range subdirectories {
		if err := convertWhiteouts(subdirectory, covered); err != nil {
			return err
		}
	}
	return nil
}

func convertWhiteout(dir, name string, covered bool) error {
	deleted := strings.TrimPrefix(name, archive.WhiteoutPrefix)
	if deleted == "" || deleted == "." || deleted == ".." {
		return fmt.Errorf("its whiteout %q names no file", name)
	}
	err := os.RemoveAll(filepath.Join(dir, name))
	if err != nil || covered || strings.HasPrefix(name, archive.WhiteoutMetaPrefix) {
		return err
	}
	// A whiteout is only for the layers below, so what this layer has of that name stays.
	path := filepath.Join(dir, deleted)
	replacement, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return markError(overlay.Hide(path))
	case err == nil && replacement.IsDir():
		return makeOpaque(path)
	}
	return err
}
