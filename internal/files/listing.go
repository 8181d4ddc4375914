package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"
)

// listing gathers the entries of a tree, in any order.
type listing struct {
	ctx   context.Context
	root  *os.Root
	label string
	// top is the path of the root, by which absolute links to its own files are recognised.
	top string

	entries []Entry
	// index has each path's place in entries.
	index   map[string]int
	origins map[string]string
	total   tally
	// leftOut is the last path that a filter has left out.
	leftOut string
}

// found is something in a local directory.
type found struct {
	// name is its path in the tree, and origin its path beneath the root.
	name, origin string
	info         fs.FileInfo
}

func entryOf(name string, info fs.FileInfo) Entry {
	if info.Mode().Type() == fs.ModeSymlink {
		return Entry{Path: name, Mode: fs.ModeSymlink}
	}
	e := Entry{Path: name, Mode: info.Mode() & (fs.ModeDir | fs.ModePerm), ModTime: info.ModTime()}
	if !info.IsDir() {
		e.Size = info.Size()
	}
	return e
}

// storable reports whether a tree can hold such a thing. It cannot hold a socket, a FIFO or a device.
func storable(info fs.FileInfo) bool {
	return info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) == 0
}

// add adds an entry. Of two with one path the first stays, unless it is a link and the second is what that leads to.
func (l *listing) add(f found) (err error) {
	e := entryOf(f.name, f.info)
	i, listed := l.index[f.name]
	if f.name == "." || listed && (l.entries[i].Mode != fs.ModeSymlink || e.Mode == fs.ModeSymlink) {
		return nil
	}
	if e.Mode == fs.ModeSymlink {
		if e.Target, err = l.root.Readlink(f.origin); err != nil {
			return l.readError(f.origin, err)
		}
	}
	if f.origin != f.name {
		l.origins[f.name] = f.origin
	}
	if listed {
		l.entries[i] = e
	} else {
		l.index[f.name] = len(l.entries)
		l.entries = append(l.entries, e)
	}
	return l.total.add(&e)
}

// children returns what a tree can hold of a directory's contents.
func (l *listing) children(dir found) ([]found, error) {
	file, err := l.root.OpenFile(dir.origin, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, l.readError(dir.origin, err)
	}
	defer file.Close()
	var children []found
	for len(children) <= MaxEntries {
		if err := l.ctx.Err(); err != nil {
			return nil, err
		}
		infos, err := file.Readdir(1024)
		if errors.Is(err, io.EOF) {
			return children, nil
		}
		if err != nil {
			return nil, l.readError(dir.origin, err)
		}
		for _, info := range infos {
			if storable(info) {
				children = append(children, found{path.Join(dir.name, info.Name()), path.Join(dir.origin, info.Name()), info})
			}
		}
	}
	return nil, l.readError(dir.origin, errTooManyFiles)
}

// addAll adds f, and everything beneath it.
func (l *listing) addAll(f found) error {
	if err := l.add(f); err != nil || !f.info.IsDir() {
		return err
	}
	return l.addContents(f)
}

func (l *listing) addContents(dir found) error {
	children, err := l.children(dir)
	if err != nil {
		return err
	}
	for _, child := range children {
		if err := l.addAll(child); err != nil {
			return err
		}
	}
	return nil
}

func (l *listing) readError(origin string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		err = errChanged
	}
	return pathError("read", filepath.Join(l.label, origin), err)
}
