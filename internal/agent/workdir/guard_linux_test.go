package workdir

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/tests/need"
)

func TestGuardBlamesGrowthAndNotSize(t *testing.T) {
	for name, writer := range map[string]string{"another task": "tasks/b/work/big", "another program": "big"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := Layout(need.SmallDisk(t, 64<<20))
			must(t, dir.Create())
			g := NewGuard(dir)
			for _, key := range []string{"a", "b"} {
				must(t, os.MkdirAll(dir.Work(key), 0o700))
				g.Watch(key, "", time.Now(), func() Writes { return Writes{} }, func() {})
			}
			db, err := os.Create(filepath.Join(dir.Work("a"), "db"))
			must(t, err)
			defer db.Close()
			_, err = db.Write(make([]byte, 40<<20))
			must(t, err)
			g.sample()
			_, err = db.Write(make([]byte, 8192))
			must(t, err)
			if os.WriteFile(dir.path(writer), make([]byte, 64<<20), 0o600) == nil {
				t.Fatal("the disk is not full")
			}

			if reason := g.Finish("a"); reason != "" || !exists(db.Name()) {
				t.Errorf("the task with the large file was blamed: %s", reason)
			}
			if reason := g.Finish("b"); (reason != "") != (name == "another task") {
				t.Errorf("the other task's reason is %q", reason)
			}
		})
	}
}

func TestGuardCountsClosedFilesInATemporaryDirectoryOnItsDisk(t *testing.T) {
	t.Parallel()
	dir := Layout(need.SmallDisk(t, 64<<20))
	must(t, dir.Create())
	g := NewGuard(dir)
	temps := map[string]string{"elsewhere": t.TempDir(), "here": dir.path("temp")}
	for _, key := range []string{"elsewhere", "here"} {
		temp := temps[key]
		must(t, os.MkdirAll(dir.Work(key), 0o700))
		must(t, os.MkdirAll(temp, 0o700))
		g.Watch(key, temp, time.Now(), func() Writes { return Writes{} }, func() {})
		if err := os.WriteFile(filepath.Join(temp, "big"), make([]byte, 65<<20), 0o600); (err != nil) != (key == "here") {
			t.Fatalf("writing %s gave %v", key, err)
		}
	}
	if reason := g.Finish("elsewhere"); reason != "" {
		t.Errorf("files on another disk were blamed: %s", reason)
	}
	if reason := g.Finish("here"); !strings.HasSuffix(reason, "in its TMPDIR") || !exists(dir.Work("here")) {
		t.Errorf("the reason is %q, and its working directory must stay", reason)
	}
}
