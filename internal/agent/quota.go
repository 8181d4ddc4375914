package agent

import (
	"maps"
	"slices"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/text/bytesize"
	"github.com/billet-sched/billet/pkg/api"
)

// maxDetectedDisk keeps the sum for 100,000 hosts within a Quantity, even if their file systems claim to be unlimited.
const maxDetectedDisk = 64 << 40

// offerDisk adds the size of the data directory's file system to the host's capacity, unless the user gave one.
// A capacity without a unit may count anything, so it is booked like a custom resource and is not enforced.
func (a *agent) offerDisk() {
	capacity, given := a.Host.Capacity[api.Disk]
	if !given {
		capacity = roundedDown(min(diskspace.Measure(a.DataDir).Total.Bytes, maxDetectedDisk))
	}
	switch {
	case capacity == 0:
		return
	case !given:
		a.Host.Capacity = maps.Clone(a.Host.Capacity)
		a.Host.Capacity[api.Disk] = capacity
		a.Host.Features = append(a.Host.Features, fleet.FeatureDetectedDisk)
	case a.DiskWithoutUnit || bytesize.TooSmall(int64(capacity)):
		a.Log.Info().Msg("disk requests are not enforced, since --capacity gives disk without a unit such as Gi")
		return
	}
	a.Host.Enforces = append(a.Host.Enforces, protocol.EnforcesDisk)
}

// roundedDown returns a size that reads well, since explanations give quantities exactly.
func roundedDown(bytes int64) api.Quantity {
	unit := int64(1 << 20)
	if bytes >= 16<<30 {
		unit = 1 << 30
	}
	return api.Quantity(bytes / unit * unit)
}

// diskLimit returns the bytes to which work with a request is held, or zero for no limit.
func (a *agent) diskLimit(request api.Resources) int64 {
	limit := int64(request[api.Disk])
	if limit == 0 || bytesize.TooSmall(limit) || !slices.Contains(a.Host.Enforces, protocol.EnforcesDisk) {
		return 0
	}
	return limit
}
