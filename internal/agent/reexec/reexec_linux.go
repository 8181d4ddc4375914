package reexec

import "os"

// ownBinary still names this program after an upgrade has replaced its file.
func ownBinary() (string, error) { return "/proc/self/exe", nil }

// setProcessName keeps top from showing "exe". The kernel keeps 15 bytes.
func setProcessName(name string) { _ = os.WriteFile("/proc/self/comm", []byte(name), 0) }
