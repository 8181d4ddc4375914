package machine

import (
	"bytes"
	"os"
)

// BootID returns a text that changes when the machine restarts, or "" if the
// kernel does not tell.
func BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(bytes.TrimSpace(id))
}
