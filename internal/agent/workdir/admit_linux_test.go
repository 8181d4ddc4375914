package workdir

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/tests/need"
)

func TestAPartitionThatAContainerHasOpenedStaysItsUsersAlone(t *testing.T) {
	need.Root(t)
	top := t.TempDir()
	must(t, os.Chmod(filepath.Dir(top), 0o711))
	must(t, os.Chmod(top, 0o711))
	dir := Layout(top)
	ann, colleague := &taskuser.User{UID: 52001, GID: 100}, &taskuser.User{UID: 52002, GID: 100}
	opened := dir.Partition("db", 0)
	must(t, dir.MakeWorkDir(opened, ann))
	must(t, os.Chmod(opened, 0o755))
	must(t, dir.MakeWorkDir(dir.Partition("db", 1), ann))
	for _, user := range []*taskuser.User{ann, colleague, taskuser.Nobody()} {
		enter := exec.Command("sh", "-c", `cd "$0"`, opened)
		enter.Dir = "/"
		enter.SysProcAttr = &syscall.SysProcAttr{Credential: user.Credential()}
		if err := enter.Run(); (err == nil) != (user == ann) {
			t.Errorf("entering it as user %d gave %v", user.UID, err)
		}
	}
}
