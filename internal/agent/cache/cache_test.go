package cache

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
)

func TestLeastRecentlyUsedGoesFirstAndNothingInUse(t *testing.T) {
	dir := t.TempDir()
	c := New(0, func(err error) { t.Error(err) })
	get := func(hold *Hold, name, needs string) {
		_, err := hold.Get(t.Context(), name, func() (Item, error) {
			path := filepath.Join(dir, name)
			return Item{Path: path, Size: diskspace.Amount{Bytes: 1}, Needs: needs}, os.WriteFile(path, nil, 0o600)
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	held := c.Hold()
	brief := c.Hold()
	get(held, "held", "")
	get(brief, "base", "")
	get(brief, "reused", "")
	get(brief, "unused", "")
	get(brief, "delta", "base")
	get(brief, "reused", "")
	brief.Release()

	for _, want := range []string{"unused", "delta", "base", "reused"} {
		before, _ := filepath.Glob(dir + "/*")
		c.Free(diskspace.Amount{Bytes: 1})
		after, _ := filepath.Glob(dir + "/*")
		if len(after) != len(before)-1 || slices.Contains(after, filepath.Join(dir, want)) {
			t.Fatalf("%q became %q, and %s should have gone", before, after, want)
		}
	}
	c.Free(diskspace.Amount{Bytes: 10})
	if !c.Has("held") || c.Used().Bytes != 1 {
		t.Errorf("the held item has gone, or others are left: %+v", c.Used())
	}
}
