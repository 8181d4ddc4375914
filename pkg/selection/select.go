package selection

import (
	"fmt"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/fleet"
)

// Choice is where a task should go.
type Choice struct {
	Host *fleet.Host
	GPUs []int
	Why  Why
}

// Why is the reason that a host won, in a form small enough to store.
type Why struct {
	Code activity.Code `json:"code"`
	// Tasks is how many tasks the host had.
	Tasks int `json:"tasks,omitempty"`
}

// String gives the reason in words.
func (w Why) String() string {
	if w.Code == activity.Reservation {
		return "the host was reserved for it and had emptied"
	}
	return fmt.Sprintf("the host had %s, the fewest among the hosts that fitted", counted(w.Tasks, "task", "tasks"))
}

// Select chooses a host and devices for d, and reports false if no host fits. It
// changes nothing: pass the claim to Take.
func (x *Index) Select(d *Demand) (Choice, bool) {
	h := x.leastTasks(d)
	if h == nil {
		return Choice{}, false
	}
	return Choice{Host: h, GPUs: devicesFor(h, d.Need.GPU), Why: Why{Code: activity.FewestTasks, Tasks: h.Tasks()}}, true
}

// Fulfil is Select for a task that has reserved h.
func Fulfil(h *fleet.Host, d *Demand) (Choice, bool) {
	if !Fits(h, d) {
		return Choice{}, false
	}
	return Choice{Host: h, GPUs: devicesFor(h, d.Need.GPU), Why: Why{Code: activity.Reservation}}, true
}

// ToReserve returns the host that should be emptied for d, or nil: of those that
// nothing but their tasks keep from taking it, the one with the fewest. A host
// with replicas would never empty.
func (x *Index) ToReserve(d *Demand) *fleet.Host {
	var best *fleet.Host
	for e := range x.candidates(x.viewOf(d.where)) {
		h := e.node.Item
		if best != nil && (h.Tasks() > best.Tasks() || h.Tasks() == best.Tasks() && h.ID() > best.ID()) {
			continue
		}
		if h.State() == api.HostUp && h.ReservedFor == "" && h.Replicas() == 0 && refusals(h, d, func(r refusal) bool { return !r.code.Lasting() }) {
			best = h
		}
	}
	return best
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
