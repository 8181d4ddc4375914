package sandbox

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A mount on a file goes when the file is replaced, and the new version lies beside it before that. The attempts
// of an unprivileged agent could read both. So in place of a directory that holds a secret, they
// get a mirror: a read-only directory in which its other entries are mounted.

// maxMirrored is the most entries that a mirror may have, each of which takes a mount.
const maxMirrored = 256

// listing is what a mirror is to show.
type listing struct {
	dir string
	// entries has the inode of each name.
	entries map[string]uint64
	changed unix.Timespec
}

// listings leaves out a directory that is large or, like /tmp, for everyone's use.
func (s *survey) listings(secrets []string) (listings []listing) {
	names := map[string][]string{}
	var dirs []string
	for _, secret := range secrets {
		if filepath.Dir(secret) == "/dev" || contains("/dev/fd", secret) || contains("/proc", secret) {
			continue // It names one of the agent's open files.
		}
		// Either a link or its target may be replaced, and a secret may be missing while it is.
		paths := []string{secret}
		if resolved, err := filepath.EvalSymlinks(secret); s.found(err) {
			paths = append(paths, resolved)
		}
		for _, path := range paths {
			for _, dir := range s.allPaths([]string{filepath.Dir(path)}) {
				names[dir] = append(names[dir], filepath.Base(path))
				dirs = append(dirs, dir)
			}
		}
	}
	slices.Sort(dirs)
	for _, dir := range slices.Compact(dirs) {
		if l, ok := s.list(dir, names[dir]); ok {
			listings = append(listings, l)
		}
	}
	return listings
}

func (s *survey) list(dir string, secrets []string) (_ listing, ok bool) {
	var stat unix.Stat_t
	if !s.found(pathError("stat", dir, unix.Stat(dir, &stat))) || stat.Mode&unix.S_ISVTX != 0 || dir == "/" {
		return listing{}, false
	}
	entries, err := os.ReadDir(dir)
	if err != nil || len(entries) > maxMirrored {
		return listing{}, false
	}
	l := listing{dir: dir, entries: map[string]uint64{}, changed: stat.Mtim}
	for _, entry := range entries {
		name := entry.Name()
		// Editors and installers name their copies after the file.
		secret := slices.ContainsFunc(secrets, func(secret string) bool { return strings.Contains(name, secret) })
		if (entry.IsDir() || !secret) && unix.Lstat(filepath.Join(dir, name), &stat) == nil {
			l.entries[name] = stat.Ino
		}
	}
	return l, true
}

// outdated reports whether an entry has come or gone.
func (l listing) outdated() bool {
	var stat unix.Stat_t
	return unix.Stat(l.dir, &stat) != nil || stat.Mtim != l.changed
}

// mirror is a listing's directory in one sandbox. Its methods are for a thread that is in there.
type mirror struct {
	original int
	*scaffold
	shown map[string]uint64
}

func mountMirror(dir string) (m *mirror, err error) {
	m = &mirror{shown: map[string]uint64{}}
	m.original, err = openDir(dir)
	if err != nil {
		return nil, err
	}
	m.scaffold, err = mountScaffold(dir, "mode=755")
	if err != nil {
		_ = unix.Close(m.original)
		return nil, err
	}
	return m, nil
}

func (m *mirror) close() {
	_ = unix.Close(m.original)
	m.scaffold.close()
}

// show brings the mirror up to date.
func (m *mirror) show(l listing) error {
	err := unix.Fchdir(m.top)
	if err != nil {
		return err
	}
	for name, inode := range m.shown {
		if l.entries[name] != inode {
			m.remove(name)
		}
	}
	for name, inode := range l.entries {
		if _, shown := m.shown[name]; !shown {
			m.shown[name] = inode
			err = cmp.Or(err, unlessGone(m.add(name)))
		}
	}
	return err
}

func (m *mirror) remove(name string) {
	delete(m.shown, name)
	// With the name goes all that is mounted on it.
	for detach(name) == nil {
		continue
	}
	_ = unix.Unlinkat(m.writable, name, 0)
	_ = unix.Unlinkat(m.writable, name, unix.AT_REMOVEDIR)
}

func (m *mirror) add(name string) error {
	var target [unix.PathMax]byte
	if n, err := unix.Readlinkat(m.original, name, target[:]); err == nil {
		return pathError("symlink", name, unix.Symlinkat(string(target[:n]), m.writable, name))
	}
	tree, err := cloneTree(m.original, name)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	var stat unix.Stat_t
	if unix.Fstat(tree, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		err = unix.Mkdirat(m.writable, name, 0o755)
	} else {
		err = unix.Mknodat(m.writable, name, unix.S_IFREG, 0)
	}
	if err != nil {
		return pathError("create", name, err)
	}
	return attach(tree, name)
}
