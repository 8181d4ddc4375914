package supervisor

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
)

func TestShortDiskCostsOnlyTheDirectoriesThatHelp(t *testing.T) {
	const mib = 1 << 20
	f := open(t, t.TempDir())
	j := f.janitor(Retention{})
	for _, old := range []struct {
		key   string
		age   time.Duration
		bytes int64
	}{{"days", 48 * time.Hour, 50 * mib}, {"tiny", 2 * time.Hour, 4096}, {"hour", time.Hour, 500 * mib}, {"fresh", time.Minute, 2000 * mib}} {
		j.enlist(f.dir.attempt(old.key), time.Now().Add(-old.age))
		j.outputs.Back().Value.(*leftover).used = diskspace.Amount{Bytes: old.bytes, Inodes: 3}
	}
	for _, c := range []struct {
		freeMiB, freeInodes int64
		want                string
	}{
		{20_000, 1e6, ""},
		{9_980, 1e6, "days"},
		{5_000, 1e6, ""},
		{700, 1e6, "hour"},
		{300, 1e6, ""},
		{0, 1e6, "hour"},
		{20_000, 2043, "tiny days"},
		{20_000, 0, ""},
	} {
		var keys []string
		disk := diskspace.Disk{Free: diskspace.Amount{Bytes: c.freeMiB * mib, Inodes: c.freeInodes}, Total: diskspace.Amount{Bytes: 100_000 * mib, Inodes: 1e6}}
		paths, _ := j.relief(disk, true)
		for _, path := range paths {
			keys = append(keys, filepath.Base(path))
		}
		if got := strings.Join(keys, " "); got != c.want {
			t.Errorf("with %d MiB and %d inodes free it removes %q, want %q", c.freeMiB, c.freeInodes, got, c.want)
		}
	}
}

func TestYoungDirectoryLosesOnlyItsFilesAndOnlyOnASteadyDisk(t *testing.T) {
	const mib = 1 << 20
	j := open(t, t.TempDir()).janitor(Retention{})
	j.enlist(j.runner.dir.attempt("fresh"), time.Now())
	l := j.outputs.Back().Value.(*leftover)
	l.used, l.work = diskspace.Amount{Bytes: 501 * mib, Inodes: 4}, diskspace.Amount{Bytes: 500 * mib, Inodes: 2}
	disk := diskspace.Disk{Total: diskspace.Amount{Bytes: 100_000 * mib}}
	if paths, _ := j.relief(disk, false); len(paths) > 0 {
		t.Errorf("it removes %q while the disk fills", paths)
	}
	if paths, workOnly := j.relief(disk, true); len(paths) != 1 || !workOnly {
		t.Errorf("it removes %q from a steady disk, and keeps the output: %t", paths, workOnly)
	}
}
