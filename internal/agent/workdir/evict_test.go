package workdir

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
)

// noAttempts is a supervisor that runs nothing.
type noAttempts struct{}

func (noAttempts) Live() int                 { return 0 }
func (noAttempts) InUse(string) bool         { return false }
func (noAttempts) Followed() map[string]bool { return nil }
func (noAttempts) HasResult(string) bool     { return false }

func newCleaner(t *testing.T, keep Retention) *Cleaner {
	dir := Layout(t.TempDir())
	must(t, dir.Create())
	return NewCleaner(dir, noAttempts{}, keep, func(err error) { t.Error(err) })
}

func TestShortDiskCostsOnlyTheDirectoriesThatHelp(t *testing.T) {
	const mib = 1 << 20
	c := newCleaner(t, Retention{})
	for _, old := range []struct {
		key   string
		age   time.Duration
		bytes int64
	}{{"days", 48 * time.Hour, 50 * mib}, {"tiny", 2 * time.Hour, 4096}, {"hour", time.Hour, 500 * mib}, {"fresh", time.Minute, 2000 * mib}} {
		c.addCandidate(c.dir.Attempt(old.key), time.Now().Add(-old.age))
		c.outputs.Back().Value.(*candidate).used = diskspace.Amount{Bytes: old.bytes, Inodes: 3}
	}
	for _, tc := range []struct {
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
		disk := diskspace.Disk{Free: diskspace.Amount{Bytes: tc.freeMiB * mib, Inodes: tc.freeInodes}, Total: diskspace.Amount{Bytes: 100_000 * mib, Inodes: 1e6}}
		paths, _ := c.chooseEvictions(disk, true)
		for _, path := range paths {
			keys = append(keys, filepath.Base(path))
		}
		if got := strings.Join(keys, " "); got != tc.want {
			t.Errorf("with %d MiB and %d inodes free it removes %q, want %q", tc.freeMiB, tc.freeInodes, got, tc.want)
		}
	}
}

func TestYoungDirectoryLosesOnlyItsFilesAndOnlyOnASteadyDisk(t *testing.T) {
	const mib = 1 << 20
	c := newCleaner(t, Retention{})
	c.addCandidate(c.dir.Attempt("fresh"), time.Now())
	old := c.outputs.Back().Value.(*candidate)
	old.used, old.work = diskspace.Amount{Bytes: 501 * mib, Inodes: 4}, diskspace.Amount{Bytes: 500 * mib, Inodes: 2}
	disk := diskspace.Disk{Total: diskspace.Amount{Bytes: 100_000 * mib}}
	if paths, _ := c.chooseEvictions(disk, false); len(paths) > 0 {
		t.Errorf("it removes %q while the disk fills", paths)
	}
	if paths, workOnly := c.chooseEvictions(disk, true); len(paths) != 1 || !workOnly {
		t.Errorf("it removes %q from a steady disk, and keeps the output: %t", paths, workOnly)
	}
}

func TestDirectoryThatIsPinnedAgainAfterItWasListedStays(t *testing.T) {
	c := newCleaner(t, Retention{PartitionAge: time.Nanosecond})
	dir := c.dir.Partition("s", 0)
	must(t, c.dir.MakePersistent(dir))
	c.PinReplica("old", "s", 0)
	c.Unpin("old")
	c.takeUnpinned()
	c.PinReplica("new", "s", 0)
	c.Sweep(t.Context())
	if !exists(dir) {
		t.Fatal("a pinned directory was removed")
	}
	c.Unpin("new")
	c.Sweep(t.Context())
	if exists(dir) {
		t.Error("an unpinned directory stayed")
	}
}
