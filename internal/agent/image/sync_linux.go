package image

import (
	"os"

	"golang.org/x/sys/unix"
)

// syncFileSystem is far quicker than a sync of each of an image's files.
func syncFileSystem(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd())))
}
