package reconcile

import (
	"fmt"
	"slices"
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
)

func TestAnExitAndItsConfirmationShareTheNextStore(t *testing.T) {
	for name, next := range map[string]func(*story){
		"a start":    func(s *story) { s.next(protocol.Order{Start: shared("b")}) },
		"a burial":   func(s *story) { s.next(protocol.Order{Stop: []string{"unknown"}}) },
		"a tick":     (*story).Tick,
		"the caller": (*story).Flush,
	} {
		s := begin(t, testHost)
		s.next(protocol.Order{Start: shared("a")})
		s.expect("start a")
		s.exit("a")
		exit := s.Effects()
		s.next(protocol.Order{Forget: []string{"a"}})
		confirmation := s.Effects()
		if len(exit.Reports) != 1 || exit.Store != nil || confirmation.Store != nil || len(exit.Release)+len(confirmation.Release) > 0 || !s.HasUnstored() {
			t.Fatalf("the exit gave %+v, and its confirmation %+v", exit, confirmation)
		}
		next(s)
		if got := s.Effects(); got.Store == nil || !slices.Equal(got.Store.Drop, []string{"a"}) || !slices.Equal(got.Release, []string{"a"}) || s.HasUnstored() {
			t.Errorf("after %s: %+v", name, got)
		}
	}
}

func TestOtherEndsAreStoredBeforeTheyAreReported(t *testing.T) {
	for _, outcome := range []protocol.Outcome{protocol.Declined, protocol.Lost, protocol.Stopped, protocol.TimedOut} {
		s := begin(t, testHost)
		s.next(protocol.Order{Start: shared("a")})
		s.expect("start a")
		s.Observe(protocol.Report{Key: "a", Outcome: outcome})
		if got := s.Effects(); got.Store == nil || len(got.Reports) != 1 {
			t.Errorf("%s: %+v", outcome, got)
		}
	}
}

// BenchmarkAttempt is the reconciler's share of one short task.
func BenchmarkAttempt(b *testing.B) {
	d := New(testHost, "i", State{})
	order := protocol.Order{Host: "h", Instance: "i", Full: true}
	b.ReportAllocs()
	for b.Loop() {
		order.Number++
		key := fmt.Sprint(order.Number)
		order.Start = shared(key)
		if d.Order(order) != Taken || len(d.Effects().Start) != 1 {
			b.Fatal("the attempt did not start")
		}
		d.Observe(protocol.Report{Key: key, Started: true, Outcome: protocol.Exited})
		d.Effects()
		order.Full, order.Forget = false, []string{key}
	}
}
