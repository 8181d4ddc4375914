package need

import (
	"fmt"
	"syscall"
	"testing"
)

// SmallDisk mounts a tmpfs that a test can fill, and returns its directory. It lasts as long as the test.
func SmallDisk(t testing.TB, bytes int) string {
	t.Helper()
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%d,mode=700", bytes)); err != nil {
		Lacks(t, fmt.Sprintf("root, to mount a small tmpfs (%v)", err))
	}
	t.Cleanup(func() {
		if err := syscall.Unmount(dir, syscall.MNT_DETACH); err != nil {
			t.Errorf("unmount %s: %v", dir, err)
		}
	})
	return dir
}
