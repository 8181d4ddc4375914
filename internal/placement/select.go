package placement

import (
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Choice is where a task should go.
type Choice struct {
	Host *fleet.Host
	GPUs []int
	Why  Why
}

// Select chooses a host and devices for d, and reports false if no host fits. It
// changes no host: pass the claim to Take. Under pack, each call moves on the sample of
// hosts and the renewal of prices, so it can change which fitting host a later one prefers.
func (x *Index) Select(d *Demand) (Choice, bool) {
	if d.planner == api.Pack {
		return x.pack(d)
	}
	var choice Choice
	if byTopology(d.planner) {
		choice.Host, choice.Why = x.byTopology(d)
	} else if choice.Host = x.leastTasks(d); choice.Host != nil {
		choice.Why = Why{Code: activity.FewestTasks, Tasks: choice.Host.Tasks()}
	}
	if choice.Host == nil {
		return Choice{}, false
	}
	choice.GPUs = devicesFor(choice.Host, d.Need.GPU)
	return choice, true
}

// Elsewhere reports whether a host that d has not failed on is in service and could take it if it were empty.
func (x *Index) Elsewhere(d *Demand) bool {
	for e := range x.candidates(x.viewOf(d.where)) {
		if h := e.node.Item; !h.Lost && refusals(h, d, func(r refusal) bool { return !r.code.Lasting() && r.code != activity.FailedHere }) {
			return true
		}
	}
	return false
}

// devicesFor picks devices on a host that fits. A share takes the fullest device
// that can hold it, which keeps whole devices free.
func devicesFor(h *fleet.Host, need api.Quantity) []int {
	if need == 0 {
		return nil
	}
	if need < api.Device {
		best := -1
		for device := range h.Devices() {
			if free := h.DeviceFree(device); free >= need && (best < 0 || free < h.DeviceFree(best)) {
				best = device
			}
		}
		return []int{best}
	}
	var devices []int
	for device := 0; need > 0; device++ {
		if h.DeviceFree(device) == api.Device {
			devices, need = append(devices, device), need-api.Device
		}
	}
	return devices
}
