package image

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/need"
	"github.com/billet-sched/billet/tests/registry"
)

var everything = diskspace.Amount{Bytes: 1 << 50}

func sized(fill string, mebibytes int) registry.Image {
	return withFile(strings.Repeat(fill, mebibytes<<20))
}

func TestLeastRecentlyUsedGoesFirst(t *testing.T) {
	h := setup(t, func(c *Config) { c.CacheSize = 5 << 20 })
	use := func(fill string) string {
		r := h.request(h.registry.Push(fill+":1", sized(fill, 2)))
		defer h.Release(r.Key)
		return h.pull(r).Layers[0]
	}
	a, b := use("a"), use("b")
	if size, _ := diskspace.Used(a, time.Time{}); size.Bytes < 2<<20 {
		t.Skip("this file system compresses")
	}
	use("a")
	h.restart()
	c := use("c")
	expect.Eventually(t, func() error { return expect.That(!exists(b), "the oldest layer is still there") })
	equal(t, exists(a) && exists(c), true)
}

func TestWhatIsInUseStays(t *testing.T) {
	h := setup(t, func(c *Config) { c.CacheSize = 1 })
	adopted, ended := h.request(h.registry.Push("a:1", withFile("a"))), h.request(h.registry.Push("b:1", withFile("b")))
	image := h.pull(adopted)
	h.pull(ended)
	h.Free(everything)
	h.awaitDirectories(4)

	h.restart(adopted.Key)
	h.awaitDirectories(2)
	h.Free(everything)
	h.registry.Intercept(registry.Away)
	equal(t, h.pull(adopted).Layers[0], image.Layers[0])
	equal(t, content(t, image), "a")

	h.Release(adopted.Key)
	h.awaitDirectories(0)
	uses, _ := os.ReadDir(h.usesFile(""))
	equal(t, len(uses), 0)
}

func TestLayerWithoutItsNoteIsNotUsed(t *testing.T) {
	h := setup(t)
	r := h.request(h.registry.Push("a:1", withFile("whole")))
	for name, cut := range map[string]func(string) error{"missing": os.Remove, "empty": func(path string) error { return os.Truncate(path, 0) }} {
		half := h.pull(r).Layers[0]
		expect.NoError(t, cut(filepath.Join(filepath.Dir(half), noteFile)))
		expect.NoError(t, os.Truncate(filepath.Join(half, "file"), 0))
		h.restart()
		if got := content(t, h.pull(r)); got != "whole" {
			t.Errorf("a layer whose note is %s has %q", name, got)
		}
		h.awaitDirectories(2)
	}
}

func TestCacheEmptiedByHand(t *testing.T) {
	h := setup(t)
	r := h.request(h.registry.Push("a:1", withFile("back")))
	h.pull(r)
	expect.NoError(t, os.RemoveAll(h.Dir.Images()))
	equal(t, content(t, h.pull(r)), "back")
}

func TestShortDisk(t *testing.T) {
	var asked diskspace.Amount
	h := setup(t, func(c *Config) {
		c.Dir = workdir.Layout(need.SmallDisk(t, 64<<20))
		c.MakeRoom = func(room diskspace.Amount) { asked = room }
	})
	h.fails(h.request(h.registry.Push("bomb:1", sized("0", 40))), "it takes more than 32 MiB")
	h.awaitDirectories(1)

	// An image that is not in use makes way.
	old := h.request(h.registry.Push("a:1", sized("a", 25)))
	oldLayer := h.pull(old).Layers[0]
	h.Release(old.Key)
	h.pull(h.request(h.registry.Push("b:1", sized("b", 25))))
	third := h.request(h.registry.Push("c:1", sized("c", 25)))
	h.pull(third)
	equal(t, exists(oldLayer), false)

	fourth := h.request(h.registry.Push("d:1", sized("d", 25)))
	h.fails(fourth, "the disk has no room for it: it had taken")
	equal(t, h.Dir.Shortage(), "")

	// Room that attempts take will come back.
	h.Release(third.Key)
	h.Free(everything)
	expect.NoError(t, os.WriteFile(h.Dir.Attempt("result"), make([]byte, 25<<20), 0o600))
	_, err := h.Pull(t.Context(), fourth)
	if !errors.Is(err, syscall.ENOSPC) || asked.Bytes == 0 {
		t.Errorf("got %v and a request for %v, want the host's fault and a request for room", err, asked)
	}
}

func BenchmarkCachedPull(b *testing.B) {
	for _, layers := range []int{5, 120} {
		b.Run(fmt.Sprint(layers, " layers"), func(b *testing.B) {
			h := setup(b)
			image := registry.Image{Layers: []registry.Layer{registry.Busybox(b)}, Config: registry.Config{User: "app"}}
			for i := range layers - 1 {
				image.Layers = append(image.Layers, withFile(fmt.Sprint(i)).Layers...)
			}
			r := h.request(h.registry.Push("app:1", image))
			h.pull(r)
			for b.Loop() {
				h.Release(r.Key)
				h.pull(r)
			}
		})
	}
}
