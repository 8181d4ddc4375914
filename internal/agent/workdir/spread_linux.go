package workdir

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// spreadDirectories tells ext4 that the directories to come in dir are unrelated, as chattr +T does,
// so that it spreads them over the disk. Without a journal, it otherwise walks past every
// inode that was lately freed nearby to find each new one, which can cost more than the task.
// With a journal it does not, and the choice of a place for each directory would be wasted.
func spreadDirectories(dir string) {
	const topDirectory = 0x20000 // FS_TOPDIR_FL
	if !onExt4WithoutJournal(dir) {
		return
	}
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	if flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS); err == nil && flags&topDirectory == 0 {
		_ = unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags|topDirectory)) // It is only a hint.
	}
}

func onExt4WithoutJournal(path string) bool {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return false
	}
	dev := uint64(stat.Dev) //nolint:unconvert // Its type varies.
	device, _ := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(dev), unix.Minor(dev)))
	task, _ := os.ReadFile(filepath.Join("/sys/fs/ext4", filepath.Base(device), "journal_task"))
	return string(task) == "<none>\n"
}
