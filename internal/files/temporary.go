package files

import (
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path"
	"strconv"
	"strings"
	"syscall"
)

// The name of an unfinished file says which process on which machine is writing it,
// so that a later extraction can remove what one that was killed has left.

func machinePrefix() string {
	host, _ := os.Hostname()
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return fmt.Sprintf(".billet-part-%08x-", crc32.ChecksumIEEE([]byte(host+namespace)))
}

func newTemporaryPrefix() string {
	return fmt.Sprintf("%s%d-%s-", machinePrefix(), os.Getpid(), rand.Text()[:8])
}

// removeAbandoned removes a directory's unfinished files whose process has gone, as far as it can.
func removeAbandoned(root *os.Root, dir, machine string) {
	file, err := root.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return
	}
	defer file.Close()
	names, _ := file.Readdirnames(0)
	for _, name := range names {
		rest, ours := strings.CutPrefix(name, machine)
		if !ours {
			continue
		}
		number, _, _ := strings.Cut(rest, "-")
		pid, err := strconv.Atoi(number)
		if err == nil && errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) {
			_ = root.Remove(path.Join(dir, name))
		}
	}
}
