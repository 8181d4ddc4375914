package layer

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/moby/sys/user"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/tests/expect"
)

func TestSpareRange(t *testing.T) {
	u := &taskuser.User{Name: "tasks", UID: 900}
	for subuid, want := range map[string]int{
		"":                                     fixedStart,
		"ann:100000:65536\ntasks:165536:65536": 165536,
		"900:100000:70000":                     100000,
		"tasks:100000:1000":                    fixedStart,
		"tasks:0:65536":                        fixedStart,
		"tasks:100000:65536\nann:165535:65536": fixedStart,
		"tasks:490000:65536":                   fixedStart,
		"tasks:490000:65536\ntasks:600000:100000": 600000,
	} {
		ranges, err := user.ParseSubID(strings.NewReader(subuid))
		expect.NoError(t, err)
		if got := spareRange(u, ranges, []int{0, 900, 500000}); got != want {
			t.Errorf("%q: got %d, want %d", subuid, got, want)
		}
	}
}

func TestMapIDs(t *testing.T) {
	r := func(inside, host, size int) driver.IDRange {
		return driver.IDRange{Inside: inside, Host: host, Size: size}
	}
	for inside, want := range map[int][]driver.IDRange{
		0:     {r(0, 900, 1), r(1, 100001, 65535)},
		1000:  {r(1000, 900, 1), r(0, 100000, 1000), r(1001, 101001, 64535)},
		65535: {r(65535, 900, 1), r(0, 100000, 65535)},
		70000: {r(70000, 900, 1), r(0, 100000, 65536)},
	} {
		if diff := cmp.Diff(want, mapIDs(inside, 900, 100000)); diff != "" {
			t.Errorf("user %d: %s", inside, diff)
		}
		if diff := cmp.Diff(want[:1], mapIDs(inside, 900, 0)); diff != "" {
			t.Errorf("user %d alone: %s", inside, diff)
		}
	}
}
