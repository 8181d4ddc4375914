package diskspace

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Allocate sets blocks aside for a file to grow to size, without changing its length.
// Not every file system can.
func Allocate(file *os.File, size int64) error {
	return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size)
}

// blockSize returns the unit of the counts. Bsize is only the best size for a transfer.
func blockSize(stat *unix.Statfs_t) uint64 { return uint64(stat.Frsize) }

func stat(path string, flags int) (_ File, ok bool) {
	var s unix.Statx_t
	// What the kernel has cached will do, so that a network file system which hangs is not asked.
	if unix.Statx(unix.AT_FDCWD, path, flags|unix.AT_STATX_DONT_SYNC, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &s) != nil {
		// A kernel before 4.11 lacks the call, and a container may refuse it.
		var old unix.Stat_t
		err := unix.Fstatat(unix.AT_FDCWD, path, &old, flags)
		return describe(&old), err == nil
	}
	file := File{
		Device:  unix.Mkdev(s.Dev_major, s.Dev_minor),
		Inode:   s.Ino,
		Bytes:   int64(s.Blocks) * 512,
		Length:  int64(s.Size),
		Regular: s.Mode&unix.S_IFMT == unix.S_IFREG,
		Linked:  s.Nlink > 0,
	}
	if s.Mask&unix.STATX_BTIME != 0 {
		file.Created = time.Unix(s.Btime.Sec, int64(s.Btime.Nsec))
	}
	return file, true
}
