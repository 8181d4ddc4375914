package runner

// On macOS, only output and new processes show activity, and open files are not seen.

func inspectWork(int) work { return work{} }

func listeners([]int) []int { return nil }

func openForWriting(int) map[string]string { return nil }
