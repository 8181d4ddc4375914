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

	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/agent/workdir"
)

// leave makes a directory with 100 bytes in it, as an earlier agent would have.
func (f *fixture) leave(name string, age time.Duration) {
	dir, then := f.path(name), time.Now().Add(-age)
	must(f.t, f.dir.MakePersistent(dir))
	must(f.t, os.WriteFile(filepath.Join(dir, "stdout.0"), make([]byte, 100), 0o600))
	must(f.t, os.Chtimes(dir, then, then))
}

func (f *fixture) cleaner(keep workdir.Retention) *workdir.Cleaner {
	return workdir.NewCleaner(f.dir, f.Client, keep, func(err error) { f.t.Error(err) })
}

func (f *fixture) wantLeft(c *workdir.Cleaner, want string) {
	f.t.Helper()
	c.Sweep(context.Background())
	var left []string
	for _, pattern := range []string{"tasks/*", "replicas/*", "services/*/*"} {
		names, _ := fs.Glob(os.DirFS(string(f.dir)), pattern)
		left = append(left, names...)
	}
	if got := strings.Join(left, " "); got != want {
		f.t.Errorf("left %q, want %q", got, want)
	}
}

func TestCleanerRemovesTheOldestFirst(t *testing.T) {
	t.Parallel()
	for want, keep := range map[string]workdir.Retention{
		"tasks/a tasks/b tasks/c replicas/r services/s/0": {},
		"tasks/a tasks/c replicas/r services/s/0":         {Age: 210 * time.Minute},
		"tasks/a replicas/r services/s/0":                 {Count: 2},
		"tasks/a services/s/0":                            {Bytes: 199},
		"tasks/a tasks/b tasks/c replicas/r":              {PartitionAge: time.Hour},
	} {
		f := open(t, t.TempDir())
		for hours, name := range []string{"tasks/.removing-" + rand.Text(), "tasks/a", "replicas/r", "tasks/c", "tasks/b", "services/s/0"} {
			f.leave(name, time.Duration(hours)*time.Hour)
		}
		c := f.cleaner(keep)
		c.Scan(t.Context())
		f.wantLeft(c, want)
	}
}

func TestCleanerWaitsForOutputToBeSent(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.leave("tasks/sent", 2*time.Hour)
	f.leave("tasks/unsent", time.Hour)
	c := f.cleaner(workdir.Retention{Age: time.Minute})
	unsent := map[string]bool{"unsent": true}
	c.Spare = func(key string) bool { return unsent[key] }
	c.Scan(t.Context())
	f.wantLeft(c, "tasks/unsent")
	clear(unsent)
	f.wantLeft(c, "")
}

func TestCleanerSparesWhatIsPinnedRunningOrUncollected(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(script("running", untilReleased))
	f.start(script("uncollected", "true"))
	f.started("running")
	f.ended("uncollected")
	for _, name := range []string{"tasks/held", "replicas/old", "services/s/0"} {
		f.leave(name, time.Hour)
	}
	c := f.cleaner(workdir.Retention{Age: time.Nanosecond, PartitionAge: time.Nanosecond})
	c.PinAttempt("held")
	c.PinReplica("old", "s", 0)
	c.Scan(t.Context())
	f.wantLeft(c, "tasks/held tasks/running tasks/uncollected replicas/old services/s/0")

	// A replica comes back to a partition whose directory is yet to be listed.
	c.Unpin("old")
	c.PinReplica("new", "s", 0)
	c.Unpin("held")
	f.Forget("uncollected")
	awaitGone(t, f.dir.Record("uncollected"))
	f.wantLeft(c, "tasks/running services/s/0")
	c.Unpin("new")
	f.wantLeft(c, "tasks/running")
}

func TestCleanerFollowsNoLinkAndRemovesReadOnlyDirectories(t *testing.T) {
	t.Parallel()
	f, outside := open(t, t.TempDir()), t.TempDir()
	precious := filepath.Join(outside, "precious")
	must(t, os.WriteFile(precious, nil, 0o600))
	f.start(script("a", "mkdir -p cache/x && ln -s '"+outside+"' cache/x/link && chmod -R a-w ."))
	f.wantEnd("a", Exited, 0, "")
	f.Forget("a")
	awaitGone(t, f.dir.Record("a"))
	c := f.cleaner(workdir.Retention{Age: time.Nanosecond})
	c.Scan(t.Context())
	f.wantLeft(c, "")
	if !exists(precious) {
		t.Error("a link was followed")
	}
}

func plant(t *testing.T, dir workdir.Layout, names ...string) {
	for _, name := range names {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(string(dir), name)), 0o700))
		must(t, os.WriteFile(filepath.Join(string(dir), name), []byte("mine\n"), 0o600))
	}
}

func TestCleanerLeavesWhatNoSupervisorMade(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	plant(t, f.dir, "tasks/.removing-later/x", "tasks/notes/thesis.txt", "tasks/trial/result", "tasks/w/work/x", "replicas/db/data", "services/web/0/data")
	f.OpenLog("log", 0)
	f.start(f.replica("replica", "true", ""))
	f.ended("replica")
	f.CloseLog("log")
	c := f.cleaner(workdir.Retention{Age: time.Nanosecond, PartitionAge: time.Nanosecond})
	c.Scan(t.Context())
	c.PinReplica("db", "web", 0)
	c.Unpin("db")
	f.wantLeft(c, "tasks/.removing-later tasks/notes tasks/trial tasks/w replicas/db services/web/0")
}

func TestSomeoneElsesDirectoryIsRefusedAndLeftUntouched(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"tasks/notes/thesis.txt", "replicas/db/data", "services/web/0/data"} {
		dir := t.TempDir()
		plant(t, workdir.Layout(dir), name)
		before := contents(t, dir)
		_, _, err := Open(dir, sandbox.Policy{})
		if err == nil || !strings.Contains(err.Error(), "not made by an agent") || workdir.CheckFormat(dir) == nil || !maps.Equal(before, contents(t, dir)) {
			t.Errorf("with %s, Open gave %v and left %q", name, err, contents(t, dir))
		}
	}
}

func TestDirectoryWithoutANotedOwner(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	c := f.cleaner(workdir.Retention{})
	f.leave("services/s/0", 0)
	f.leave("services/s/1", 0)
	must(t, os.Mkdir(f.dir.Partition("s", 2), 0o700))
	for partition, inherit := range []bool{true, false, false} {
		_, err := c.ClaimPartition("s", partition, "ann", inherit)
		must(t, err)
	}
	f.wantLeft(c, "services/s/0 services/s/1.unknown-owner services/s/2")
}

func TestDirectoryThatIsSetAsideGoesByItsRetention(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	c := f.cleaner(workdir.Retention{PartitionAge: time.Nanosecond})
	c.PinReplica("key", "s", 0)
	for _, owner := range []string{"ann", "bob"} {
		_, err := c.ClaimPartition("s", 0, owner, true)
		must(t, err)
		f.leave("services/s/0", 0)
	}
	f.wantLeft(c, "services/s/0")
}
