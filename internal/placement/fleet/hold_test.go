package fleet

import (
	"testing"

	"github.com/billet-sched/billet/pkg/api"
)

// A ledger may have put two owners' contexts of one name on a held host, and a snapshot names no owner.
func TestAHoldIsNobodysWhileTwoOwnersShareIt(t *testing.T) {
	h := NewHost(api.Host{ID: "a"})
	h.Take(Claim{Task: "x", Context: "bench", Owner: "ann", Exclusivity: api.ContextExclusive})
	h.Take(Claim{Task: "y", Context: "bench", Owner: "bob", Exclusivity: api.Shared})
	restored := h.Clone()
	restored.SetHold(Hold{Context: "bench"})
	for _, h := range []*Host{h, restored} {
		if owner := h.Hold().Owner; owner == "ann" || owner == "bob" {
			t.Errorf("the shared hold is %s's", owner)
		}
		h.Release("y")
		if hold := h.Hold(); hold != (Hold{Context: "bench", Owner: "ann"}) {
			t.Errorf("with one owner left the hold is %+v", hold)
		}
	}
}
