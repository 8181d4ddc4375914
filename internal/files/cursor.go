package files

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"syscall"
)

// cursor keeps open the directory of the last path that it was given,
// since a root otherwise opens every directory on the way to each file.
type cursor struct {
	root *os.Root
	dir  *os.Root
	name string
}

// seek returns the directory that holds name, and the name within it.
func (c *cursor) seek(name string) (*os.Root, string, error) {
	parent, base := path.Split(name)
	if parent == "" {
		return c.root, base, nil
	}
	if parent != c.name {
		c.close()
		dir, err := openDirectory(c.root, parent)
		if err != nil {
			return nil, "", err
		}
		c.dir, c.name = dir, parent
	}
	return c.dir, base, nil
}

func (c *cursor) close() {
	if c.dir != nil {
		c.dir.Close()
	}
	c.dir, c.name = nil, ""
}

// openRegular opens a regular file for reading. It fails as errChanged for anything else, without waiting on it.
func (c *cursor) openRegular(name string) (*os.File, fs.FileInfo, error) {
	dir, base, err := c.seek(name)
	if err != nil {
		return nil, nil, err
	}
	file, err := dir.OpenFile(base, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = errChanged
	}
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

// openDirectory opens a directory beneath root. With the final dot, a FIFO in its place fails and does not block.
func openDirectory(root *os.Root, name string) (*os.Root, error) {
	return root.OpenRoot(name + "/.")
}

// pathError names the path that the user knows, in place of the one that a system call was given.
func pathError(action, name string, err error) error {
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	} else if inner, ok := errors.AsType[*os.LinkError](err); ok {
		err = inner.Err
	}
	return &fs.PathError{Op: action, Path: name, Err: err}
}
