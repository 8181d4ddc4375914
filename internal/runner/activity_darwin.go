package runner

import "golang.org/x/sys/unix"

// On macOS, only output and new processes show activity, and open files are not seen.

func inspectWork(pid int) work {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return work{}
	}
	return work{parent: int(info.Eproc.Ppid), birth: describe(info).birth}
}

func inspectSockets([]int) map[int]sockets { return nil }

func openForWriting(int) map[string]string { return nil }

func appends(string) bool { return false }

func transferred(int) (read, written int64) { return 0, 0 }
