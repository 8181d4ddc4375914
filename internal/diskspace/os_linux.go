package diskspace

import (
	"os"

	"golang.org/x/sys/unix"
)

// Allocate sets blocks aside for a file to grow to size, without changing its length.
// Not every file system can.
func Allocate(file *os.File, size int64) error {
	return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size)
}

// blockSize returns the unit of the counts. Bsize is only the best size for a transfer.
func blockSize(stat *unix.Statfs_t) uint64 { return uint64(stat.Frsize) }
