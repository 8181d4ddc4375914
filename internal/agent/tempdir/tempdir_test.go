package tempdir

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/need"
)

type fixture struct {
	*Tree
	t    testing.TB
	base string
	data workdir.Layout
}

func newFixture(t testing.TB) fixture {
	base, err := filepath.EvalSymlinks(t.TempDir())
	expect.NoError(t, err)
	f := fixture{t: t, base: base, data: workdir.Layout(t.TempDir())}
	f.Tree = NewTree(f.data)
	t.Cleanup(func() { f.Close(expect.Timeout) })
	return f
}

func (f fixture) make(owner string) *Dir {
	f.t.Helper()
	d, err := f.Make(f.base, owner, nil)
	expect.NoError(f.t, err)
	return d
}

// treasure returns a read-only directory with a file in it, which must be as it was when the test ends.
func treasure(t *testing.T) string {
	dir := t.TempDir()
	expect.NoError(t, os.WriteFile(filepath.Join(dir, "1"), nil, 0o600))
	expect.NoError(t, os.Chmod(dir, 0o500))
	t.Cleanup(func() {
		info, err := os.Stat(dir)
		expect.NoError(t, err)
		if entries, _ := os.ReadDir(dir); len(entries) != 1 || info.Mode().Perm() != 0o500 {
			t.Errorf("a link was followed, and left %v with mode %s", entries, info.Mode())
		}
		expect.NoError(t, os.Chmod(dir, 0o700))
	})
	return dir
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func changeTime(t *testing.T, path string) unix.Timespec {
	var stat unix.Stat_t
	expect.NoError(t, unix.Lstat(path, &stat))
	return stat.Ctim
}

func TestOwnersHavePartsOfTheirOwnAndPathsAreShort(t *testing.T) {
	f := newFixture(t)
	first, second, other := f.make("ann").Path(), f.make("ann").Path(), f.make("a/very/long/name/with/../in/it").Path()
	if first == second || PartOf(first) != PartOf(second) || PartOf(first) == PartOf(other) || RootOf(first) != RootOf(other) {
		t.Errorf("got %s, %s and %s", first, second, other)
	}
	if filepath.Dir(RootOf(other)) != f.base || len(other)-len(f.base) > 30 {
		t.Errorf("got %s in %s", other, f.base)
	}
	f.Close(expect.Timeout)
	notes, _ := os.ReadDir(f.data.TempRoots())
	if exists(RootOf(first)) || len(notes) > 0 {
		t.Errorf("the root or its note is left: %v", notes)
	}
}

func TestOnlyAnUntouchedDirectoryIsUsedAgainAndUnderANewName(t *testing.T) {
	f := newFixture(t)
	for name, touch := range map[string]func(string) error{
		"untouched": func(string) error { return nil },
		"filled":    func(dir string) error { return os.WriteFile(filepath.Join(dir, "file"), nil, 0o600) },
		"opened":    func(dir string) error { return os.Chmod(dir, 0o777) },
		"filled, with its time put back": func(dir string) error {
			before, err := os.Stat(dir)
			expect.NoError(t, err)
			expect.NoError(t, os.WriteFile(filepath.Join(dir, "file"), nil, 0o600))
			// The kernel's clock is coarse, and a real task takes longer than one of its ticks.
			made := changeTime(t, dir)
			expect.Eventually(t, func() error {
				expect.NoError(t, os.Chtimes(dir, time.Time{}, before.ModTime()))
				return expect.That(changeTime(t, dir) != made, "the clock has not ticked")
			})
			return nil
		},
	} {
		first := f.make(name)
		expect.NoError(t, touch(first.Path()))
		first.Release()
		f.removals.Wait()
		kept := len(first.part.spares) > 0
		second := f.make(name)
		entries, err := os.ReadDir(second.Path())
		expect.NoError(t, err)
		info, err := os.Stat(second.Path())
		expect.NoError(t, err)
		reused := kept && len(second.part.spares) == 0
		if exists(first.Path()) || len(entries) > 0 || info.Mode().Perm() != 0o700 || reused != (name == "untouched") {
			t.Errorf("after one that was %s came %s, with %v and mode %s", name, second.Path(), entries, info.Mode())
		}
	}
}

func TestOnlyItsUserCanEnterADirectoryAndNobodyCanListOthers(t *testing.T) {
	need.Root(t)
	f := newFixture(t)
	f.make("ann").Release()
	d, err := f.Make(f.base, "ann", taskuser.Nobody())
	expect.NoError(t, err)
	for path, want := range map[string]struct {
		mode fs.FileMode
		uid  uint32
	}{d.Path(): {0o700, 65534}, PartOf(d.Path()): {0o711, 0}, RootOf(d.Path()): {0o711, 0}} {
		info, err := os.Lstat(path)
		expect.NoError(t, err)
		if uid := info.Sys().(*syscall.Stat_t).Uid; info.Mode().Perm() != want.mode || uid != want.uid {
			t.Errorf("%s has mode %s and user %d", path, info.Mode(), uid)
		}
	}
}

func TestRemovalPassesUnreadableDirectoriesAndFollowsNoLink(t *testing.T) {
	if os.Geteuid() == 0 {
		rerunAsNobody(t)
		return
	}
	outside := treasure(t)
	f := newFixture(t)
	full, replaced := f.make("ann"), f.make("ann")
	const spoil = `cd "$0"; odd=$(printf 'a\377'); mkdir "$odd" || odd=a; mkdir -p "$odd/b/c"; ln -s "$2" "$odd/b/link"; chmod 0 "$odd/b/c" "$odd/b" "$odd" .
		rmdir "$1"; ln -s "$2" "$1"`
	expect.NoError(t, exec.Command("sh", "-ec", spoil, full.Path(), replaced.Path(), outside).Run())
	full.Release()
	replaced.Release()
	f.removals.Wait()
	if exists(full.Path()) || exists(replaced.Path()) {
		t.Error("a directory is left")
	}
}

// rerunAsNobody runs the test again as a user whom modes bind.
func rerunAsNobody(t *testing.T) {
	cmd := exec.Command("/proc/self/exe", "-test.run", "^"+t.Name()+"$")
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: taskuser.Nobody().Credential()}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}

func TestWhatTakesTheNameOfARemovedDirectoryIsNotUsed(t *testing.T) {
	for name, level := range map[string]func(string) string{"root": RootOf, "part": PartOf} {
		t.Run(name, func(t *testing.T) {
			outside := treasure(t)
			f := newFixture(t)
			before := f.make("ann")
			taken := level(before.Path())
			expect.NoError(t, os.RemoveAll(taken))
			expect.NoError(t, os.Symlink(outside, taken))
			after := f.make("ann").Path()
			before.Release()
			if level(after) == taken || !exists(after) {
				t.Errorf("got %s after %s", after, before.Path())
			}
		})
	}
}

func TestOnlyAbandonedRootsAreRemoved(t *testing.T) {
	f := newFixture(t)
	d := f.make("ann")
	next := NewTree(f.data)
	f.RemoveAbandoned()
	next.RemoveAbandoned()
	if !exists(d.Path()) {
		t.Fatal("a directory in use was removed")
	}
	f.root.close()
	f.root = nil
	next.RemoveAbandoned()
	if exists(RootOf(d.Path())) {
		t.Error("an abandoned root is left")
	}
}

func TestAnotherUsersDirectoryAtAnAbandonedRootsPathStays(t *testing.T) {
	need.Root(t)
	f := newFixture(t)
	d := f.make("ann")
	expect.NoError(t, os.Chown(RootOf(d.Path()), 65534, 65534))
	f.Close(expect.Timeout)
	if notes, _ := os.ReadDir(f.data.TempRoots()); !exists(d.Path()) || len(notes) > 0 {
		t.Errorf("it was removed, or is still noted: %v", notes)
	}
}

func BenchmarkEmptyDirectory(b *testing.B) {
	f := newFixture(b)
	for b.Loop() {
		d, err := f.Make(f.base, "ann", nil)
		expect.NoError(b, err)
		d.Release()
	}
}
