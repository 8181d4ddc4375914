package fleet

import "github.com/billet-sched/billet/pkg/api"

// Devices counts the host's GPUs.
func (h *Host) Devices() int { return int(h.capacity.GPU / api.Device) }

// DeviceFree returns what is left of one GPU, and zero for one that does not exist.
func (h *Host) DeviceFree(device int) api.Quantity {
	if device < 0 || device >= h.Devices() {
		return 0
	}
	return max(0, api.Device-h.devices[device])
}

// LargestGPU returns the largest gpu request that fits: the unused devices
// together or, if there are none, the most that is left of any one. Leftovers on
// different devices never combine.
func (h *Host) LargestGPU() api.Quantity {
	var whole, share api.Quantity
	for device := range h.Devices() {
		free := h.DeviceFree(device)
		share = max(share, free)
		if free == api.Device {
			whole += free
		}
	}
	return max(whole, share)
}

// DevicesFor picks devices for a request that fits. A share takes the fullest device
// that can hold it, which keeps whole devices free.
func (h *Host) DevicesFor(need api.Quantity) []int {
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
			devices = append(devices, device)
			need -= api.Device
		}
	}
	return devices
}

func (h *Host) growDevices(n int) {
	if n > len(h.devices) {
		h.devices = append(h.devices, make([]api.Quantity, n-len(h.devices))...)
	}
}
