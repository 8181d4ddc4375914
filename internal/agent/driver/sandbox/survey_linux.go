package sandbox

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// survey finds the paths that lead to files on the host.
type survey struct {
	mounts []*mountinfo.Info
	// err is set if an answer may lack a path that attempts can reach.
	err error
}

func newSurvey() *survey {
	mounts, err := mountinfo.GetMounts(nil)
	return &survey{mounts: mounts, err: err}
}

// found reports whether err is nil. An attempt that runs as the agent's user can close one of that
// user's directories and open it again, so a path behind such a directory must not pass for missing.
func (s *survey) found(err error) bool {
	if closed, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, fs.ErrPermission) && unprivileged() {
		var dir unix.Stat_t
		if unix.Stat(filepath.Dir(closed.Path), &dir) != nil || int(dir.Uid) == os.Geteuid() {
			s.err = cmp.Or(s.err, err)
		}
	}
	return err == nil
}

// allPaths returns every path without links that leads to one of some files, or into one of some directories.
func (s *survey) allPaths(paths []string) (all []string) {
	for _, path := range paths {
		if resolved, err := filepath.EvalSymlinks(path); s.found(err) {
			all = append(all, resolved)
			all = append(all, s.aliases(resolved)...)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// aliases returns the paths at which other mounts of the same file system show a file, or a part of a directory.
func (s *survey) aliases(path string) (aliases []string) {
	for _, holder := range s.mounts {
		rest, ok := beneath(holder.Mountpoint, path)
		if !ok {
			continue
		}
		inFileSystem := filepath.Join(holder.Root, rest)
		for _, other := range s.mounts {
			if other == holder || other.Major != holder.Major || other.Minor != holder.Minor {
				continue
			}
			// Either mount may be covered by a third, so the files are compared too.
			if rest, ok := beneath(other.Root, inFileSystem); ok {
				if alias := filepath.Join(other.Mountpoint, rest); s.sameFile(alias, path) {
					aliases = append(aliases, alias)
				}
			} else if rest, ok := beneath(inFileSystem, other.Root); ok && s.sameFile(other.Mountpoint, filepath.Join(path, rest)) {
				aliases = append(aliases, other.Mountpoint)
			}
		}
	}
	return aliases
}

func (s *survey) sameFile(a, b string) bool {
	// Lstat would not say which directory is closed.
	if _, err := filepath.EvalSymlinks(a); !s.found(err) {
		return false
	}
	first, errA := os.Lstat(a)
	second, errB := os.Lstat(b)
	return s.found(errA) && s.found(errB) && os.SameFile(first, second)
}
