//go:build !linux

package diskspace

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Allocate sets blocks aside for a file only on Linux.
func Allocate(*os.File, int64) error { return errors.ErrUnsupported }

func blockSize(stat *unix.Statfs_t) uint64 { return uint64(stat.Bsize) }
