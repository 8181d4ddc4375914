package runner

// On macOS, only output and new processes show activity, and open files are not seen.

func inspectWork(int) work { return work{} }

func inspectSockets([]int) map[int]sockets { return nil }

func openForWriting(int) map[string]string { return nil }
