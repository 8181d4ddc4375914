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
	resolved, err := realPath(dir)
	if err != nil {
		return nil, err
	}
	s := &Source{label: dir, open: func() (*os.Root, error) { return os.OpenRoot(dir) }}
	s.list = func(l *listing) error {
		f, err := filterAbove(l.ctx, resolved)
		if err != nil {
			return err
		}
		return l.addFiltered(found{name: ".", origin: "."}, f)
	}
	return s, s.scan(ctx)
}

// realPath returns an absolute path without links. It does not use filepath.Abs, whose removal of ".." is wrong after a link.
func realPath(name string) (string, error) {
	if !filepath.IsAbs(name) {
		here, err := os.Getwd()
		if err != nil {
			return "", err
		}
		name = here + "/" + name
	}
	return filepath.EvalSymlinks(name)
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
