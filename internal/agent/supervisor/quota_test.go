package supervisor

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
)

const overTwo = "went over its disk request of 2Mi"

// twoMebibytes limits a script in which "write N FILE" writes so many MiB that no file system can compress.
func twoMebibytes(t *testing.T, key, text string) Spec {
	spec := inTemp(t.TempDir(), script(key, `write() { head -c $(($1 * 1048576)) /dev/urandom >>"$2"; }; `+text))
	spec.DiskLimit = 2 << 20
	return spec
}

func TestATaskIsHeldToItsDiskRequest(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		script string
		code   int
	}{
		"exactly full":     {"write 2 a", 0},
		"hard links":       {"write 2 a; ln a b; ln a c", 0},
		"a sparse file":    {"dd if=/dev/null of=a bs=1048576 seek=100", 0},
		"a link elsewhere": {"ln -s /usr/bin a", 0},
		"goes on":          {"write 3 a; exec sleep 600", exitKilled},
		"with its TMPDIR":  {`write 1 a; write 2 "$TMPDIR/b"; exec sleep 600`, exitKilled},
		"without a name":   {"exec 3>a; rm a; write 3 /dev/fd/3; exec sleep 600", exitKilled},
	} {
		t.Run(name, func(t *testing.T) {
			if name == "without a name" && runtime.GOOS != "linux" {
				t.Skip("only Linux shows a process's open files")
			}
			t.Parallel()
			f := open(t, t.TempDir())
			f.start(twoMebibytes(t, "a", c.script))
			if c.code == 0 {
				f.wantEnd("a", Exited, 0, "")
			} else {
				f.wantEnd("a", Exited, c.code, overTwo)
			}
		})
	}
}

func TestATaskThatEndsOverItsDiskRequestFailsAlone(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(twoMebibytes(t, "neighbour", "write 1 a; "+untilReleased))
	f.start(twoMebibytes(t, "quick", `write 3 "$TMPDIR/a"`))
	// On a slow machine it is killed before it can exit.
	s := f.ended("quick")
	f.wantEnd("quick", Exited, *s.ExitCode, overTwo+", with 3Mi of files")
	if *s.ExitCode == 0 {
		t.Error("it succeeded")
	}
	f.release("neighbour")
	f.wantEnd("neighbour", Exited, 0, "")
}

func TestCopiedInputsDoNotCountTowardsTheDiskRequest(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	work, err := f.dir.Stage("a")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(work, "input"), make([]byte, 3<<20), 0o600))
	spec := twoMebibytes(t, "a", "test -s input && write 2 output")
	spec.Inputs = []api.Input{{}}
	f.start(spec)
	f.wantEnd("a", Exited, 0, "")
}

func TestAReplicaOverItsDiskRequestMayStartButNotGrow(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	start := func(key, text string) {
		spec := twoMebibytes(t, key, text)
		spec.Dir = f.dir.Partition("s", 0)
		spec.Log = "s"
		f.start(spec)
	}
	start("first", "write 3 data; exec sleep 600")
	f.wantEnd("first", Exited, exitKilled, overTwo)
	start("second", "test -s data && exit 7")
	f.wantEnd("second", Exited, 7, "")
	start("third", "write 1 data; exec sleep 600")
	f.wantEnd("third", Exited, exitKilled, overTwo)
	start("refused", "write 1 data; exec sleep 600")
	f.wantEnd("refused", Exited, exitIncomplete, "kept growing; raise its disk request")

	// Once it has been within its request, it may start over it again.
	must(t, os.Remove(filepath.Join(f.dir.Partition("s", 0), "data")))
	start("emptied", "write 6 data; exec sleep 600")
	f.wantEnd("emptied", Exited, exitKilled, overTwo)
	start("forgiven", "exit 7")
	f.wantEnd("forgiven", Exited, 7, "")

	f.LimitDisk("s", 8<<20)
	start("raised", "write 8 data; exec sleep 600")
	f.wantEnd("raised", Exited, exitKilled, "went over its disk request of 8Mi")
}
