package e2e

import (
	"time"

	"github.com/billet-sched/billet/tests/harness"
)

// outage is an order in which two servers go, and one of them comes back.
type outage struct{ first, second, back int }

func everyOutage() (all []outage) {
	for first := range 3 {
		for second := range 3 {
			if first != second {
				all = append(all, outage{first, second, second}, outage{first, second, first})
			}
		}
	}
	return all
}

// outage leaves one server alone for a random time up to longest. Scheduling must resume
// with the first to return, while the other stays down.
func (f *faults) outage(o outage, longest time.Duration) {
	f.awaitRecovery()
	down := map[int]fault{}
	for _, server := range []int{o.first, o.second} {
		down[server] = killFault(f.Servers[server])
		if f.rand.IntN(2) == 0 {
			down[server] = stopFault(f.Servers[server])
		}
		f.cause(down[server])
		time.Sleep(time.Duration(f.rand.Int64N(int64(longest))))
	}
	name := "two servers down, the last to go back"
	if o.back == o.first {
		name = "two servers down, the first to go back"
	}
	f.clear(down[o.back])
	f.awaitScheduling(name)
	f.clear(down[o.first+o.second-o.back])
}

func stopFault(p *harness.Process) fault {
	return fault{"stop", " " + p.Name, []any{p}, p.Stop, p.Start}
}
