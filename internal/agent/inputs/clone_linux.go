package inputs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// clone makes a new file that shares another's blocks until either is written. A failure leaves no file.
func clone(original string, dir *os.Root, name string) error {
	from, err := os.Open(original)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = errors.Join(unix.IoctlFileClone(int(to.Fd()), int(from.Fd())), to.Close())
	if err != nil {
		_ = dir.Remove(name)
	}
	return err
}
