package files

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
)

// ScanDirectory scans a directory's contents, without what its ignore files name.
func ScanDirectory(ctx context.Context, dir string) (*Source, error) {
	s := &Source{label: dir, open: func() (*os.Root, error) { return os.OpenRoot(dir) }}
	s.list = func(l *listing) error {
		info, err := l.root.Stat(".")
		if err != nil {
			return err
		}
		return l.addAll(found{".", ".", info})
	}
	return s, s.scan(ctx)
}

// ScanFile scans one regular file, or what a link to one leads to, into a tree where it is called name.
func ScanFile(ctx context.Context, file, name string) (*Source, error) {
	if !validPath(name) || name != path.Base(name) {
		return nil, fmt.Errorf("%q is not a file's name", name)
	}
	file, err := filepath.EvalSymlinks(file)
	if err != nil {
		return nil, err
	}
	dir, origin := filepath.Dir(file), filepath.Base(file)
	s := &Source{label: dir, open: func() (*os.Root, error) { return os.OpenRoot(dir) }}
	s.list = func(l *listing) error {
		info, err := l.root.Lstat(origin)
		if err == nil && !info.Mode().IsRegular() {
			err = errors.New("it is not a regular file")
		}
		if err != nil {
			return l.readError(origin, err)
		}
		return l.add(found{name, origin, info})
	}
	return s, s.scan(ctx)
}
