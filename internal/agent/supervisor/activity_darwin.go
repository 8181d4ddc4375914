package supervisor

// On macOS, only output, new processes and the sleep command show activity, and open files are not seen.

func inspectWork(pid int) (w work) {
	w.processInfo, _ = inspect(pid)
	return w
}

func commandOf(int) (args []string, dir string) { return nil, "" }

func inspectSockets([]int) map[int]sockets { return nil }

func openForWriting(int) map[string]string { return nil }

func appends(string) bool { return false }

func transferred(int) (read, written int64) { return 0, 0 }
