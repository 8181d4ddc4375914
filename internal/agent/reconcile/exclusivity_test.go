package reconcile

import (
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

func TestAHoldAdmitsOnlyItsOwnersAttempts(t *testing.T) {
	of := func(owner, key string, exclusivity api.Exclusivity) protocol.Order {
		a := attempt(key, "bench", exclusivity)
		a.Owner = owner
		return protocol.Order{Start: []protocol.Attempt{a}}
	}
	s := begin(t, testHost)
	s.next(of("ann", "a", api.ContextExclusive))
	s.expect("start a")
	s.next(of("bob", "b", api.Shared))
	s.expect("beat, b declined")
	s.next(of("bob", "c", api.ContextExclusive))
	s.expect("beat, c declined")
	s.restart()
	s.Effects()
	s.next(of("bob", "d", api.Shared))
	s.expect("beat, d declined")
	s.next(of("ann", "e", api.Shared))
	s.expect("start e")
}
