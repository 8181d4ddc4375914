package supervisor

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/billet-sched/billet/internal/agent/workdir"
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
	data, err := os.Stat(filepath.Join(f.dir.Partition("s", 0), "data"))
	must(t, err)

	quota := workdir.ReplicaQuota(f.dir.Partition("s", 0), func() int64 { return 2 << 20 })
	if excess := quota.Check("", func() workdir.Writes { return workdir.Writes{} }); excess.Used > 0 || data.Size() <= 2<<20 {
		t.Errorf("it could not start again with its %d bytes: %+v", data.Size(), excess)
	}
	start("second", "write 3 data; exec sleep 600")
	f.wantEnd("second", Exited, exitKilled, overTwo)

	f.LimitDisk("s", 8<<20)
	start("third", "write 8 data; exec sleep 600")
	f.wantEnd("third", Exited, exitKilled, "went over its disk request of 8Mi")
}
