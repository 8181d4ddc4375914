package sim

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var (
	firstSeed = flag.Uint64("sim.seed", 1, "the first `seed`")
	seeds     = flag.Uint64("sim.seeds", 150, "how many seeds to run")
	until     = flag.String("sim.until", "", "go on until a broken promise matches this `regexp`, however many others break")
	verbose   = flag.Bool("sim.log", false, "print every step")
)

func TestPromisesHold(t *testing.T) {
	// A run holds a few megabytes, so the default would collect all the time.
	defer debug.SetGCPercent(debug.SetGCPercent(800))
	const maxFailures = 5
	var failures atomic.Int32
	var mu sync.Mutex
	total := map[string]int{}
	t.Run("seeds", func(t *testing.T) {
		lanes := uint64(runtime.GOMAXPROCS(0))
		for lane := range lanes {
			t.Run(fmt.Sprint(lane), func(t *testing.T) {
				t.Parallel()
				for seed := *firstSeed + lane; seed < *firstSeed+*seeds && failures.Load() < maxFailures; seed += lanes {
					worlds := []*world{newWorld(seed)}
					if seed%3 == 0 {
						worlds = append(worlds, newForgetfulWorld(seed))
					}
					// Nothing can stop a step that never ends, but its seed can be named.
					stuck := time.AfterFunc(5*time.Minute, func() { panic(fmt.Sprintf("seed %d does not end", seed)) })
					broken := ""
					for _, w := range worlds {
						broken = cmp.Or(broken, w.run())
					}
					stuck.Stop()
					if broken != "" {
						if *until == "" {
							failures.Add(1)
						} else if regexp.MustCompile(*until).MatchString(broken) {
							failures.Store(maxFailures)
						}
						t.Errorf("seed %d: %s\nrepeat it with: go test ./tests/sim -run Promises -sim.seed %[1]d -sim.seeds 1 -sim.log", seed, broken)
					}
					mu.Lock()
					for _, w := range worlds {
						for what, n := range w.seen {
							total[what] += n
						}
					}
					mu.Unlock()
				}
			})
		}
	})
	for _, what := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%9d %s", total[what], what)
	}
	// A simulation that never gets into trouble proves nothing.
	for _, what := range []string{
		"fenced", "landed unacknowledged", "stale order", "gap order", "adopted", "restored", "host-lost", "pool-rewound", "role-taken", "preempting",
		"wait ended", "success from a lost host", "reclaimed", "partition-waiting", "partition-resumed", "missed writes", "loss accepted",
		"caught up", "outputs expired", "source kept for a dependent", "starts in an image", "replica starts in an image", "starts on dedicated cores",
	} {
		if total[what] == 0 && *seeds >= 100 && !t.Failed() {
			t.Errorf("no seed came to %q", what)
		}
	}
}

func TestASeedRepeats(t *testing.T) {
	t.Parallel()
	for seed := range uint64(5) {
		a, b := newWorld(seed), newWorld(seed)
		if a.run() != b.run() || a.now != b.now || !slices.EqualFunc(a.store.ledger, b.store.ledger, slices.Equal) {
			t.Errorf("seed %d ran differently the second time", seed)
		}
	}
}
