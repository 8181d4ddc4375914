package supervisor

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestDelayedEventGoesWithTheNextOrAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, began := newQueue[string](), time.Now()
		want := func(after time.Duration, items ...string) {
			t.Helper()
			<-m.ready
			if got := m.take(); !slices.Equal(got, items) || time.Since(began) != after {
				t.Errorf("%v came after %s, want %v after %s", got, time.Since(began), items, after)
			}
		}
		m.putLater("start", startReportDelay)
		time.Sleep(startReportDelay / 2)
		m.put("end")
		want(startReportDelay/2, "start", "end")

		began = time.Now()
		m.putLater("first", startReportDelay)
		time.Sleep(startReportDelay / 2)
		m.putLater("second", startReportDelay)
		want(startReportDelay, "first", "second")
	})
}
