package runner

// inspectWork sees nothing on macOS, where only output shows that a process is at work.
func inspectWork(int) work { return work{} }
