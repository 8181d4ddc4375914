package placement

import (
	"fmt"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// coresDetail gives the detail of a lack of cpu on one host if dedicated cores are behind it, and otherwise "".
func coresDetail(r refusal, h *fleet.Host, d *Demand) string {
	if r.subject != api.CPU || r.code != activity.Busy && r.code != activity.TooSmall {
		return ""
	}
	cores := h.Cores()
	if r.code == activity.Busy && cores.Exhausted() {
		return "every core of the host is dedicated to a task"
	}
	if !d.Dedicated {
		return ""
	}
	needed := cores.Needed(d.Need.CPU)
	wanted := asked(r, d)
	booked := h.Booked(d.Claim).CPU
	if booked != d.Need.CPU {
		wanted += fmt.Sprintf(", which here is %s and counts as cpu %s", phrase.Counted(int(needed), "core"), booked.Text(api.CPU))
	}
	capacity := h.Capacity().CPU
	switch {
	case needed > cores.Count:
		return fmt.Sprintf("%s; the host has %s", wanted, phrase.Counted(int(cores.Count), "core"))
	case booked > capacity:
		return fmt.Sprintf("%s; the host has %s", wanted, amount(capacity, api.CPU))
	case booked > h.Free(api.CPU):
		return fmt.Sprintf("%s; the host has %s free of %s", wanted, amount(h.Free(api.CPU), api.CPU), capacity.Text(api.CPU))
	case needed > cores.Count-cores.Held:
		return fmt.Sprintf("%s; other tasks have %d of the host's %d cores", wanted, cores.Held, cores.Count)
	}
	return wanted + "; that would leave no core for the host's other work"
}
