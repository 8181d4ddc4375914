// Package fsync puts what has been written on disk.
package fsync

import (
	"errors"
	"os"
)

// Path syncs a file's content, or the names in a directory.
func Path(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
