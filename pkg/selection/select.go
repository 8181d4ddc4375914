package selection

import (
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
		if h.State() == api.HostUp && h.ReservedFor == "" && h.Replicas() == 0 && suitsEmptied(h, d) {
			best = h
		}
	}
	return best
}

// suitsEmptied reports whether only its work keeps h from taking d. A host that has room
// now does not count against a threshold, or a reservation would be a way round that.
func suitsEmptied(h *fleet.Host, d *Demand) bool {
	return refusals(h, d, func(r refusal) bool {
		if r.code != activity.OverThreshold {
			return !r.code.Lasting() && r.code != activity.FailedHere
		}
		room, need, freed := d.clusterOf(h).headroom, measure(d.Need), measure(h.Used())
		return need[0] <= room[0]+freed[0] && need[1] <= room[1]+freed[1] && !Fits(h, d.unbound())
	})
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
