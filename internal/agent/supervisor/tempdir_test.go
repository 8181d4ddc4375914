package supervisor

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/internal/agent/tempdir"
)

// tellTemp begins a script that fills its TMPDIR, and names it in the file "tmp".
const tellTemp = `mkdir "$TMPDIR/sub" && echo "$TMPDIR" >tmp; `

func inTemp(base string, spec Spec) Spec {
	spec.TempBase = base
	return spec
}

// lineIn waits for a whole line in a file.
func lineIn(t testing.TB, dir, name string) (line string) {
	t.Helper()
	eventually(t, name+" is written", func() (whole bool) {
		data, _ := os.ReadFile(filepath.Join(dir, name))
		line, whole = strings.CutSuffix(string(data), "\n")
		return whole
	})
	return line
}

func TestEachAttemptHasATempDirForAsLongAsItRuns(t *testing.T) {
	t.Parallel()
	base := t.TempDir()
	f := open(t, t.TempDir())
	f.start(inTemp(base, script("a", tellTemp+untilReleased)))
	f.start(inTemp(base, script("b", tellTemp+untilReleased)))
	a, b := lineIn(t, f.dir.Work("a"), "tmp"), lineIn(t, f.dir.Work("b"), "tmp")
	f.release("a")
	awaitGone(t, a)
	if a == b || !exists(filepath.Join(b, "sub")) {
		t.Errorf("%s went with %s", b, a)
	}
	f.release("b")
	f.ended("b")

	own := inTemp(base, script("own", `test "$TMPDIR" = /elsewhere`))
	own.Env = append([]string{"TMPDIR=/elsewhere"}, testEnv...)
	f.start(own)
	f.wantEnd("own", Exited, 0, "")
	awaitGone(t, b)
	f.close()
	awaitGone(t, tempdir.RootOf(a))
}

func TestAHookSharesItsReplicasTempDir(t *testing.T) {
	t.Parallel()
	base := t.TempDir()
	f := open(t, t.TempDir())
	dir := f.dir.Partition("s", 0)
	main := inTemp(base, script("main", tellTemp+"exec sleep 600"))
	main.Dir = dir
	f.start(main)
	temp := lineIn(t, dir, "tmp")
	hook := inTemp(base, script("hook", `test "$TMPDIR" = "$(cat tmp)"`))
	hook.Dir = dir
	hook.Beside = "main"
	f.start(hook)
	f.wantEnd("hook", Exited, 0, "")
	if !exists(filepath.Join(temp, "sub")) {
		t.Error("the replica's directory went with its hook")
	}
	f.Stop("main")
	awaitGone(t, temp)
}

func TestTheNextSupervisorRemovesTheTempDirsOfOneThatDied(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(inTemp(t.TempDir(), script("a", tellTemp+"exec sleep 600")))
	temp := lineIn(t, f.dir.Work("a"), "tmp")
	f.started("a")
	must(t, syscall.Kill(f.SupervisorPID(), syscall.SIGKILL))
	f.wantEnd("a", Lost, -1, "supervisor")
	awaitGone(t, tempdir.RootOf(temp))
}
