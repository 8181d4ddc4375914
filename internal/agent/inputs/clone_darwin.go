package inputs

import (
	"os"

	"golang.org/x/sys/unix"
)

func clone(original string, dir *os.Root, name string) error {
	to, err := dir.Open(".")
	if err != nil {
		return err
	}
	defer to.Close()
	return unix.Clonefileat(unix.AT_FDCWD, original, int(to.Fd()), name, unix.CLONE_NOFOLLOW)
}
