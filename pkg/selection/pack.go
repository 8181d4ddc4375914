package selection

import (
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/fleet"
)

// packing is what the pack planner keeps.
type packing struct{ seen int }

// packedHost is what it keeps of one host.
type packedHost struct{}

func (*packing) touch(*entry) {}

// PackChoice is how the pack planner came to a host.
type PackChoice struct{}

// String gives the reason in words.
func (*PackChoice) String() string { return "the host had the least free of those that fitted" }

// Observe adds a task to the mix that pack plans for. Call it once for each task,
// on arrival, whichever planner it names.
func (x *Index) Observe(*api.Task) { x.packing.seen++ }

func (x *Index) pack(d *Demand) (Choice, bool) {
	var best *fleet.Host
	for _, h := range x.Hosts() {
		if Fits(h, d) && (best == nil || h.Free(api.GPU) < best.Free(api.GPU)) {
			best = h
		}
	}
	if best == nil {
		return Choice{}, false
	}
	return Choice{Host: best, GPUs: devicesFor(best, d.Need.GPU), Why: Why{Code: activity.Packed, Pack: new(PackChoice)}}, true
}
