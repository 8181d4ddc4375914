package workdir

import (
	"os"
	"path/filepath"
	"testing"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestMountsAreFoundThroughALinkedDataDirectory(t *testing.T) {
	actual, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	dir := Layout(filepath.Join(t.TempDir(), "link"))
	must(t, os.Symlink(actual, string(dir)))
	if got := dir.mounts([]string{"/", actual, actual + "2/x", actual + "/tasks/a/work"}); len(got) != 1 || got[0] != dir.Work("a") {
		t.Errorf("mounts = %q", got)
	}
}

// FuzzNames covers the format file and keys.
func FuzzNames(f *testing.F) {
	for _, seed := range []string{formatPrefix + "1\n", formatPrefix + "2\n", "../a", ".."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if version, err := parseFormat(text); err == nil && (version < 1 || version > formatVersion) {
			t.Errorf("accepted format %d", version)
		}
		if path := Layout("/d").Attempt(text); CheckName(text) == nil && (filepath.Dir(path) != "/d/tasks" || filepath.Base(path) != text) {
			t.Errorf("the key leads to %s", path)
		}
	})
}
