package runner

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// measureGroups returns the resident size of each process in the process groups that are the keys.
func measureGroups(groups map[int]bool) map[int]processSize {
	sizes := map[int]processSize{}
	for _, pid := range allProcesses() {
		group, err := syscall.Getpgid(pid)
		if _, wanted := groups[group]; err != nil || !wanted {
			continue
		}
		statm, _ := os.ReadFile(procDir(pid) + "/statm")
		var total, resident int64
		if _, err := fmt.Sscan(string(statm), &total, &resident); err == nil {
			sizes[pid] = processSize{group: group, bytes: resident * int64(os.Getpagesize())}
		}
	}
	return sizes
}

// deadOrKilled reports whether a process is gone, or has been sent SIGKILL and is still freeing its memory.
func deadOrKilled(pid int) bool {
	status, err := os.ReadFile(procDir(pid) + "/status")
	if err != nil {
		return true
	}
	_, rest, _ := strings.Cut(string(status), "\nShdPnd:\t")
	digits, _, _ := strings.Cut(rest, "\n")
	pending, _ := strconv.ParseUint(digits, 16, 64)
	return pending&(1<<(syscall.SIGKILL-1)) != 0
}
