package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// read returns nothing for a file that is gone, as its group may be.
func read(dir, name string) string {
	text, _ := tryRead(dir, name)
	return text
}

// tryRead fails only if the file cannot be opened.
func tryRead(dir, name string) (string, error) {
	// os.ReadFile would register each file with the poller, which doubles the cost.
	fd, err := syscall.Open(filepath.Join(dir, name), syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	defer syscall.Close(fd)
	var text strings.Builder
	var buf [512]byte
	for {
		n, err := syscall.Read(fd, buf[:])
		if n > 0 {
			text.Write(buf[:n])
		} else if !errors.Is(err, syscall.EINTR) {
			return text.String(), nil
		}
	}
}

func write(dir, name, value string) error {
	return os.WriteFile(filepath.Join(dir, name), []byte(value), 0o644)
}

// parsePIDs leaves out the 0 that stands for a process of another namespace, and
// whatever else kill(2) would take for more than one process.
func parsePIDs(text string) (pids []int) {
	for field := range strings.FieldsSeq(text) {
		if pid, err := strconv.ParseInt(field, 10, 32); err == nil && pid > 0 {
			pids = append(pids, int(pid))
		}
	}
	return pids
}

func missing(dir string) bool { return errors.Is(syscall.Access(dir, syscall.F_OK), fs.ErrNotExist) }

// children returns the groups directly beneath dir. A task that runs as root can make some.
func children(dir string) (dirs []string) {
	var stat syscall.Stat_t
	if syscall.Stat(dir, &stat) != nil || stat.Nlink == 2 {
		return nil
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, filepath.Join(dir, entry.Name()))
		}
	}
	return dirs
}

// processes lists what lives in dir and beneath it, apart from this process, whose
// threads pass through on v1.
func processes(dir string) (pids []int) {
	for _, pid := range parsePIDs(read(dir, "cgroup.procs")) {
		if pid != os.Getpid() {
			pids = append(pids, pid)
		}
	}
	for _, child := range children(dir) {
		pids = append(pids, processes(child)...)
	}
	return pids
}

func removeAll(dir string) error {
	for _, child := range children(dir) {
		_ = removeAll(child)
	}
	return syscall.Rmdir(dir)
}

// Destroy kills all that is in the groups, and returns once they are removed. The
// kernel allows that only when no process is left. It ignores a
// directory that is neither a Tree's nor a Group's.
func Destroy(dirs ...string) error {
	var errs []error
	for _, dir := range dirs {
		isTree := strings.HasPrefix(filepath.Base(dir), prefix)
		if isTree {
			vacate(dir)
		}
		if isTree || strings.HasPrefix(filepath.Base(filepath.Dir(dir)), prefix) {
			errs = append(errs, destroy(dir))
		}
	}
	return errors.Join(errs...)
}

func destroy(dir string) error {
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 50*time.Millisecond) {
		switch err := removeAll(dir); {
		case err == nil, errors.Is(err, fs.ErrNotExist):
			return nil
		case !errors.Is(err, syscall.EBUSY):
			return &fs.PathError{Op: "remove cgroup", Path: dir, Err: err}
		}
		// Only v2 has this file, since Linux 5.14. It also catches forks in progress.
		if write(dir, "cgroup.kill", "1") != nil {
			for _, pid := range processes(dir) {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
		time.Sleep(pause)
	}
}
