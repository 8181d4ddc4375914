package proc

import "github.com/shirou/gopsutil/v4/process"

// On macOS, only output, new processes and the sleep command show activity, and open files are not seen.

func Sample(pid int) (a Activity) {
	a.Info, _ = Inspect(pid)
	return a
}

func CommandLine(pid int) (args []string, dir string) {
	args, _ = (&process.Process{Pid: int32(pid)}).CmdlineSlice()
	return args, ""
}

func SocketsOf([]int) map[int]Sockets { return nil }

func OpenForWriting(int) map[string]string { return nil }

func Appends(string) bool { return false }

func Transferred(int) (read, written int64) { return 0, 0 }
