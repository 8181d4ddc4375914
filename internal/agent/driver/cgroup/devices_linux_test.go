package cgroup

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/machine"
	"github.com/billet-sched/billet/tests/need"
)

// Harmless devices stand in for cards.
var (
	zero    = machine.Device{Major: 1, Minor: 5}
	full    = machine.Device{Major: 1, Minor: 7}
	urandom = machine.Device{Major: 1, Minor: 9}
)

// openable returns a script that prints which of zero, full and urandom it can open, through files of its own.
func openable(t *testing.T) string {
	dir := t.TempDir()
	for name, d := range map[string]machine.Device{"zero": zero, "full": full, "urandom": urandom} {
		if err := unix.Mknod(filepath.Join(dir, name), unix.S_IFCHR|0o666, int(unix.Mkdev(d.Major, d.Minor))); err != nil {
			t.Skip(err)
		}
	}
	if err := os.WriteFile(filepath.Join(dir, "zero"), nil, 0); err != nil {
		t.Skip(err)
	}
	return "cd " + dir + `; echo $(for f in zero full urandom; do if (: <$f) || (: >$f); then echo $f; fi; done)`
}

func TestGroupOpensAllButItsHiddenDevices(t *testing.T) {
	onKernel(t, func(t *testing.T, tree *Tree) {
		script := openable(t)
		if !tree.has(devices) {
			t.Skip("this host has no devices controller")
		}
		// Each group is released, so the next could be the same one.
		for _, c := range []struct {
			hidden []machine.Device
			want   string
		}{
			{[]machine.Device{zero, urandom}, "full"},
			{nil, "zero full urandom"},
			{[]machine.Device{full}, "zero urandom"},
			{[]machine.Device{zero, urandom}, "full"},
			{[]machine.Device{{Major: 195, Minor: zero.Minor}, {Major: zero.Major, Minor: 200}}, "zero full urandom"},
		} {
			g := acquire(t, tree, Limits{HiddenDevices: c.hidden})
			if got := run(t, g, script); got != c.want {
				t.Errorf("with %v hidden it opens %q, want %q", c.hidden, got, c.want)
			}
			must(t, g.Release())
		}
		if tree.made != 4 {
			t.Errorf("it made %d groups for four lists of devices", tree.made)
		}
	})
}

func TestHostWithoutGPUsLeavesTheDevicesHierarchyAlone(t *testing.T) {
	onKernel(t, func(t *testing.T, tree *Tree) {
		if tree.v2 || !tree.has(devices) {
			t.Skip("only v1 has such a hierarchy")
		}
		g := acquire(t, tree, Limits{})
		if !missing(tree.dirOf[devices]) || slices.Contains(g.Dirs(), g.dirOf(devices)) {
			t.Errorf("%s was made", tree.dirOf[devices])
		}
		must(t, g.Release())
	})
}

// homeBeneath returns a new cgroup in dir, which stands for a unit's.
func homeBeneath(t *testing.T, dir string) string {
	need.Root(t)
	unit := filepath.Join(dir, prefix+rand.Text())
	if dir == "" || os.Mkdir(unit, 0o755) != nil {
		t.Skip("this host lacks the hierarchy")
	}
	t.Cleanup(func() { must(t, Destroy(unit)) })
	return unit
}

func TestRulesOfTheUnitStillHoldOnV2(t *testing.T) {
	home := Home{Unified: homeBeneath(t, Own().Unified)}
	script := openable(t)
	must(t, attachDeviceFilter(home.Unified, []machine.Device{zero}))
	tree, err := home.openForTrial()
	must(t, err)
	defer tree.Close()
	g := acquire(t, tree, Limits{HiddenDevices: []machine.Device{full}})
	if got := run(t, g, script); got != "urandom" {
		t.Errorf("it opens %q", got)
	}
	must(t, g.Release())
}

func TestV1DoesNotClaimToHideWhatAWildcardAllows(t *testing.T) {
	for rule, want := range map[string]string{"c 1:7 rw": "<nil>", "c *:* m": "<nil>", "c 1:* rw": `by the rule "c 1:* rw"`} {
		own := Own().V1
		unit := homeBeneath(t, own[devices])
		must(t, write(unit, "devices.deny", "a"))
		must(t, write(unit, "devices.allow", rule))
		err := Home{V1: map[string]string{cpu: own[cpu], devices: unit}}.TryHiding([]machine.Device{full})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("under %q: %v, want %s", rule, err, want)
		}
	}
}
