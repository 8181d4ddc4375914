// Package dirlock keeps two processes from using one data directory.
package dirlock

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
)

// Acquire locks an existing directory until the result is closed or the process ends.
func Acquire(dir string) (io.Closer, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("lock the data directory: %w", err)
	}
	err = syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if err == nil {
		return lock{f}, nil
	}
	if errors.Is(err, syscall.EWOULDBLOCK) {
		err = errors.New("another process is using it; stop that one or choose another --data-dir")
	}
	return nil, errors.Join(fmt.Errorf("data directory %s: %w", dir, err), f.Close())
}

type lock struct{ dir *os.File }

// Close unlocks first, since a child that has yet to load its program shares the open file, and with it the lock.
func (l lock) Close() error {
	return errors.Join(syscall.Flock(int(l.dir.Fd()), syscall.LOCK_UN), l.dir.Close())
}

// Create is Acquire for a directory that may not exist yet, which it makes private. Parents
// that it has to make can be passed through, since tasks of another user may work beneath them.
func Create(dir string) (io.Closer, error) {
	err := os.MkdirAll(filepath.Dir(filepath.Clean(dir)), 0o711)
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return nil, fmt.Errorf("create the data directory: %w", err)
	}
	return Acquire(dir)
}
