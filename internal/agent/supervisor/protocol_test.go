package supervisor

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestHeldNewsGoesWithTheNextOrAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, began := newMailbox[string](), time.Now()
		want := func(after time.Duration, items ...string) {
			t.Helper()
			<-m.ready
			if got := m.take(); !slices.Equal(got, items) || time.Since(began) != after {
				t.Errorf("%v came after %s, want %v after %s", got, time.Since(began), items, after)
			}
		}
		m.putLater("start", startHold)
		time.Sleep(startHold / 2)
		m.put("end")
		want(startHold/2, "start", "end")

		began = time.Now()
		m.putLater("first", startHold)
		time.Sleep(startHold / 2)
		m.putLater("second", startHold)
		want(startHold, "first", "second")
	})
}
