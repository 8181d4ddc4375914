package compose

import (
	"crypto/rand"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/tests/expect"
)

// engineDirVariable is set only for the copy of this program that runs inside the namespaces.
// It names the directory for the engine's files.
const engineDirVariable = "BILLET_TEST_ENGINE_DIR"

// initScript is PID 1 of the namespaces. When it exits, the kernel kills every process in them.
// The new /run hides the sockets of any engine that the machine has.
const initScript = `set -e
mount -t tmpfs tmpfs /run
ip link set lo up
"$@"
exit`

// rerunInNamespaces runs the calling test again, in a copy of this program.
func rerunInNamespaces(t *testing.T) {
	self, err := os.Executable()
	expect.NoError(t, err)
	dir := filepath.Join(t.TempDir(), "billet-test-"+rand.Text())
	t.Cleanup(func() { removeCgroups(t, cgroupParent(dir)) })

	cmd := exec.Command("unshare", "--net", "--mount", "--ipc", "--pid", "--fork", "--mount-proc", "--kill-child",
		"sh", "-c", initScript, "init", self, "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), engineDirVariable+"="+dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.Stdout = t.Output()
	cmd.Stderr = cmd.Stdout
	expect.NoError(t, cmd.Run())
}

// cgroupParent names the cgroup that holds the containers' cgroups. Namespaces do not confine
// cgroups, so its name is unique and the test removes it.
func cgroupParent(engineDir string) string { return filepath.Base(engineDir) }

func removeCgroups(t *testing.T, parent string) {
	var dirs []string
	// Other programs' cgroups may vanish during the walk, so errors are ignored.
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.Contains(path, parent) {
			dirs = append(dirs, path)
		}
		return nil
	})
	for _, dir := range slices.Backward(dirs) {
		expect.Eventually(t, func() error { return os.Remove(dir) })
	}
}
