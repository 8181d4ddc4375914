package dashboard

import (
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestACacheMakesOneValueForAllAndThenForgetsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m cache[int]
		made := 0
		get := func() int {
			n, _ := m.get("key", time.Second, func() (int, error) { made++; return made, nil })
			return n
		}
		var viewers sync.WaitGroup
		for range 20 {
			viewers.Go(func() { get() })
		}
		viewers.Wait()
		time.Sleep(time.Second)
		if got := get(); got != 2 {
			t.Errorf("20 viewers and one a second later made %d values, want 2", got)
		}
		for i := range 2 * maxEntries {
			_, _ = m.get(strconv.Itoa(i), time.Second, func() (int, error) { return 0, nil })
		}
		size := func() int {
			m.mu.Lock()
			defer m.mu.Unlock()
			return len(m.entries)
		}
		if size() != maxEntries {
			t.Errorf("it holds %d entries, want %d", size(), maxEntries)
		}
		time.Sleep(forgetAfter + time.Second)
		if size() != 0 {
			t.Errorf("it holds %d entries that nobody looks at", size())
		}
	})
}

func TestQueriesAreSpacedByWhatTheyCostTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b budget
		expect := func(when string, want time.Duration) {
			t.Helper()
			if got := b.want("queues"); got != want {
				t.Errorf("%s, a reading lasts %s, want %s", when, got, want)
			}
		}
		b.spent("queues", 10*time.Millisecond)
		expect("in a small pool", minPeriod)
		b.spent("queues", 5*time.Second)
		expect("after one stall", minPeriod)
		b.spent("queues", 10*time.Millisecond)
		b.spent("hosts", 5*time.Second)
		expect("after a first reading that stalled", minPeriod)
		b.spent("hosts", 290*time.Millisecond)
		expect("beside a costly one", 3*time.Second)
		time.Sleep(wantedFor + time.Second)
		expect("once nobody wants that", minPeriod)
	})
}
