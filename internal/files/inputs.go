package files

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
)

// ScanDirectory scans a directory's contents, without what its ignore files name.
func ScanDirectory(ctx context.Context, dir string) (*Source, error) {
	resolved, err := realPath(dir)
	if err != nil {
		return nil, err
	}
	s := &Source{label: dir, open: func() (*os.Root, error) { return os.OpenRoot(dir) }}
	s.list = func(l *listing) error {
		f, err := filterAbove(ctx, resolved)
		if err != nil {
			return err
		}
		top := found{name: ".", origin: "."}
		if err := l.addFiltered(top, f); err != nil {
			return err
		}
		// A directory such as .venv keeps all its contents from git. Whoever names it wants them.
		if !slices.ContainsFunc(l.entries, isContent) && !isRepository(resolved) && f.excludesEverything(ctx) {
			return l.addContents(top)
		}
		return nil
	}
	return s, s.scan(ctx)
}

func realPath(name string) (string, error) {
	name, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(name)
}

// isContent is false for a directory, and for a file that only keeps one in a repository.
func isContent(e Entry) bool {
	return !e.Mode.IsDir() && !slices.Contains([]string{gitIgnore, billetIgnore, ".gitkeep", ".keep"}, path.Base(e.Path))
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
