package inputs

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// writeFileUncached is os.WriteFile, except that the data leaves the page cache once it is on the disk.
func writeFileUncached(path string, data []byte, mode fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	// Older kernels and some file systems refuse the flag. The plain write does what is left, or meets the same fault.
	written, _ := unix.Pwritev2(int(file.Fd()), [][]byte{data}, 0, unix.RWF_DONTCACHE)
	written = max(written, 0)
	_, err = file.WriteAt(data[written:], int64(written))
	return errors.Join(err, file.Close())
}
