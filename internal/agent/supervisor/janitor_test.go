package supervisor

import (
	"context"
	"crypto/rand"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// leave makes a directory with 100 bytes in it, as an earlier agent would have.
func (f *fixture) leave(name string, age time.Duration) {
	dir, then := f.dir.path(name), time.Now().Add(-age)
	must(f.t, f.dir.makeLasting(dir))
	must(f.t, os.WriteFile(filepath.Join(dir, "stdout.0"), make([]byte, 100), 0o600))
	must(f.t, os.Chtimes(dir, then, then))
}

func (f *fixture) janitor(keep Retention) *Janitor {
	return NewJanitor(f.Runner, keep, func(err error) { f.t.Error(err) })
}

func (f *fixture) wantLeft(j *Janitor, want string) {
	f.t.Helper()
	j.sweep(context.Background())
	var left []string
	for _, pattern := range []string{"tasks/*", "replicas/*", "services/*/*"} {
		names, _ := fs.Glob(os.DirFS(string(f.dir)), pattern)
		left = append(left, names...)
	}
	if got := strings.Join(left, " "); got != want {
		f.t.Errorf("left %q, want %q", got, want)
	}
}

func TestJanitorRemovesTheOldestFirst(t *testing.T) {
	for want, keep := range map[string]Retention{
		"tasks/a tasks/b tasks/c replicas/r services/s/0": {},
		"tasks/a tasks/c replicas/r services/s/0":         {Age: 210 * time.Minute},
		"tasks/a replicas/r services/s/0":                 {Count: 2},
		"tasks/a services/s/0":                            {Bytes: 199},
		"tasks/a tasks/b tasks/c replicas/r":              {PartitionAge: time.Hour},
	} {
		f := open(t, t.TempDir())
		for hours, name := range []string{"tasks/" + trashPrefix + rand.Text(), "tasks/a", "replicas/r", "tasks/c", "tasks/b", "services/s/0"} {
			f.leave(name, time.Duration(hours)*time.Hour)
		}
		j := f.janitor(keep)
		j.survey(t.Context())
		f.wantLeft(j, want)
	}
}

func TestJanitorSparesWhatIsHeldRunningOrUncollected(t *testing.T) {
	f := open(t, t.TempDir())
	f.start(script("running", untilReleased))
	f.start(script("uncollected", "true"))
	f.started("running")
	f.ended("uncollected")
	for _, name := range []string{"tasks/held", "replicas/old", "services/s/0"} {
		f.leave(name, time.Hour)
	}
	j := f.janitor(Retention{Age: time.Nanosecond, PartitionAge: time.Nanosecond})
	j.HoldAttempt("held")
	j.HoldReplica("old", "s", 0)
	j.survey(t.Context())
	f.wantLeft(j, "tasks/held tasks/running tasks/uncollected replicas/old services/s/0")

	// A replica comes back to a partition whose directory is already listed.
	j.Release("old")
	j.takeReleased()
	j.HoldReplica("new", "s", 0)
	j.Release("held")
	f.Forget("uncollected")
	awaitGone(t, f.dir.record("uncollected"))
	f.wantLeft(j, "tasks/running services/s/0")
	j.Release("new")
	f.wantLeft(j, "tasks/running")
}

func TestJanitorFollowsNoLinkAndRemovesReadOnlyDirectories(t *testing.T) {
	f, outside := open(t, t.TempDir()), t.TempDir()
	precious := filepath.Join(outside, "precious")
	must(t, os.WriteFile(precious, nil, 0o600))
	f.start(script("a", "mkdir -p cache/x && ln -s '"+outside+"' cache/x/link && chmod -R a-w ."))
	f.wantEnd("a", Exited, 0, "")
	f.Forget("a")
	awaitGone(t, f.dir.record("a"))
	j := f.janitor(Retention{Age: time.Nanosecond})
	j.survey(t.Context())
	if f.wantLeft(j, ""); !exists(precious) {
		t.Error("a link was followed")
	}
}

func TestMountsAreFoundThroughALinkedDataDirectory(t *testing.T) {
	actual, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	dir := layout(filepath.Join(t.TempDir(), "link"))
	must(t, os.Symlink(actual, string(dir)))
	if got := dir.mounts([]string{"/", actual, actual + "2/x", actual + "/tasks/a/work"}); len(got) != 1 || got[0] != dir.work("a") {
		t.Errorf("mounts = %q", got)
	}
}

func plant(t *testing.T, dir layout, names ...string) {
	for _, name := range names {
		must(t, os.MkdirAll(filepath.Dir(dir.path(name)), 0o700))
		must(t, os.WriteFile(dir.path(name), []byte("mine\n"), 0o600))
	}
}

func TestJanitorLeavesWhatNoSupervisorMade(t *testing.T) {
	f := open(t, t.TempDir())
	plant(t, f.dir, "tasks/.removing-later/x", "tasks/notes/thesis.txt", "tasks/trial/result", "tasks/w/work/x", "replicas/db/data", "services/web/0/data")
	f.OpenLog("log", 0)
	f.start(f.lasting("replica", "true", ""))
	f.ended("replica")
	f.CloseLog("log")
	j := f.janitor(Retention{Age: time.Nanosecond, PartitionAge: time.Nanosecond})
	j.survey(t.Context())
	j.HoldReplica("db", "web", 0)
	j.Release("db")
	f.wantLeft(j, "tasks/.removing-later tasks/notes tasks/trial tasks/w replicas/db services/web/0")
}

func TestSomeoneElsesDirectoryIsRefusedAndLeftUntouched(t *testing.T) {
	for _, name := range []string{"tasks/notes/thesis.txt", "replicas/db/data", "services/web/0/data"} {
		dir := t.TempDir()
		plant(t, layout(dir), name)
		before := contents(t, dir)
		_, _, err := Open(dir)
		if err == nil || !strings.Contains(err.Error(), "not made by an agent") || CheckFormat(dir) == nil || !maps.Equal(before, contents(t, dir)) {
			t.Errorf("with %s, Open gave %v and left %q", name, err, contents(t, dir))
		}
	}
}
