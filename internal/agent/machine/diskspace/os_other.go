//go:build !linux

package diskspace

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Allocate sets blocks aside for a file only on Linux.
func Allocate(*os.File, int64) error { return errors.ErrUnsupported }

func blockSize(stat *unix.Statfs_t) uint64 { return uint64(stat.Bsize) }

func stat(path string, flags int) (_ File, ok bool) {
	var s unix.Stat_t
	if unix.Fstatat(unix.AT_FDCWD, path, &s, flags) != nil {
		return File{}, false
	}
	file := describe(&s)
	file.Created = time.Unix(s.Btim.Unix())
	return file, true
}
