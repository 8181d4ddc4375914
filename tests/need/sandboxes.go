package need

import (
	"os"
	"os/exec"
	"sync"
	"testing"
)

// HasSandboxes reports whether an agent of this user can keep owners apart. It asks
// the system rather than Billet, so that a fault of Billet's is no reason to skip.
var HasSandboxes = sync.OnceValue(func() bool {
	args := []string{"--mount", "--ipc", "--pid", "--fork", "--mount-proc", "true"}
	if os.Geteuid() != 0 {
		args = append([]string{"--map-root-user"}, args...)
	}
	return exec.Command("unshare", args...).Run() == nil
})

// Sandboxes returns only if HasSandboxes.
func Sandboxes(t testing.TB) {
	t.Helper()
	if !HasSandboxes() {
		Lacks(t, "unshare, and the right to make namespaces")
	}
}
