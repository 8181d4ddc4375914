package machine

import "golang.org/x/sys/unix"

// BootID returns a text that changes when the machine restarts, or "" if the
// kernel does not tell.
func BootID() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid")
	return id
}
