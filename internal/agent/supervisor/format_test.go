package supervisor

import (
	"cmp"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/agent/machine"
	"github.com/billet-sched/billet/internal/agent/output"
	"github.com/billet-sched/billet/internal/agent/workdir"
)

// formatVersion is the latest format in testdata.
const formatVersion = 1

var addFixture = flag.Bool("add-fixture", false, "store a data directory of the current format in testdata; those already there never change")

// storeFixture runs attempts for real, and copies the data directory as a power cut would leave it.
func storeFixture(t *testing.T, to string) {
	f := open(t, t.TempDir())
	f.OpenLog("log", 0)
	capped := script("forgotten", "printf 0123456789abcdefghij; exit 5")
	capped.OutputLimit = 16
	f.start(capped)
	f.start(script("ended", "echo out; echo err >&2; exit 3"))
	f.start(confined("running", "echo so far; exec sleep 600", cgroup.Limits{}))
	f.start(f.replica("replica", "echo data > kept; echo served", ""))
	f.ended("forgotten")
	f.Forget("forgotten")
	f.ended("ended")
	f.ended("replica")
	f.started("running")
	f.read("running", output.Offsets{})
	awaitGone(t, f.dir.Record("forgotten"))
	must(t, os.Remove(f.path("supervisor", socketName)))
	must(t, os.CopyFS(to, os.DirFS(string(f.dir))))
	// No later run may take its processes or cgroups for those of the running machine.
	path := workdir.Layout(to).Record("running")
	elsewhere := strings.NewReplacer(machine.BootID(), "an-earlier-boot", cmp.Or(cgroup.Own().V1["memory"], "\x00"), "/sys/fs/cgroup/memory")
	must(t, os.WriteFile(path, []byte(elsewhere.Replace(contents(t, to)[path])), 0o644))
}

func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	return files
}

func copyFixture(t *testing.T, version int) string {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(fmt.Sprint("testdata/format", version))))
	return dir
}

func TestEveryStoredFormatOpens(t *testing.T) {
	t.Parallel()
	if *addFixture {
		storeFixture(t, fmt.Sprint("testdata/format", formatVersion))
	}
	for version := 1; version <= formatVersion; version++ {
		f := open(t, copyFixture(t, version))
		if len(f.latest) != 3 {
			t.Errorf("Open returned %+v", f.latest)
		}
		f.wantEnd("ended", Exited, 3, "code 3")
		f.wantEnd("running", Lost, -1, "host restarted")
		if s := f.wantEnd("replica", Exited, 0, ""); string(s.Note) != "replica" || s.PID == 0 || s.Started.IsZero() {
			t.Errorf("the replica's process is %+v", s)
		}
		f.start(script("forgotten", "exit 0"))
		f.wantEnd("forgotten", Exited, 5, "")
		for key, want := range map[string]string{"ended": "out\n|err\n|0", "running": "so far\n||0", "log": "served\n||0", "forgotten": "456789abcdefghij||4"} {
			if stdout, stderr, dropped := f.output(key); fmt.Sprint(stdout, "|", stderr, "|", dropped) != want {
				t.Errorf("%s printed %q and %q, less %d bytes", key, stdout, stderr, dropped)
			}
		}
		if !exists(filepath.Join(f.dir.Partition("s", 0), "kept")) {
			t.Error("the partition's data is not where it was")
		}
	}
}

func TestNewerFormatIsRefusedAndLeftUntouched(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{"billet data directory, format 99\n": "format 99", "something else": "does not name a format"} {
		dir := copyFixture(t, formatVersion)
		must(t, os.WriteFile(filepath.Join(dir, "format"), []byte(text), 0o600))
		before := contents(t, dir)
		if _, _, err := Open(dir, sandbox.Policy{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Open: %v, want %q", err, want)
		}
		if after := contents(t, dir); !maps.Equal(before, after) {
			t.Errorf("the directory changed from %q to %q", before, after)
		}
	}
}
