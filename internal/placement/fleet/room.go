package fleet

import (
	"hash/fnv"

	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/pkg/api"
)

// The axes of the points by which indexes compare a host's room with a request. A host can fit
// only if its point is at least the request's on every axis.
const (
	// EnabledAxis is 1 outside disabled zones, pods and clusters, and EmptyAxis is 1 on a host without claims.
	EnabledAxis = iota
	EmptyAxis
	GPUAxis
	CPUAxis
	MemoryAxis
	// DedicatedAxis has the cpu that can be had in dedicated cores.
	DedicatedAxis
	// Nearly every host has disk, and so many bytes of it that they would hide any other resource on their axis.
	diskAxis
	// Other resources share the remaining axes by a hash of their names. A collision can only
	// let through a host that the filters then refuse.
	firstOtherAxis
)

func otherAxis(resource string) int {
	if resource == api.Disk {
		return diskAxis
	}
	hash := fnv.New32a()
	hash.Write([]byte(resource))
	return firstOtherAxis + int(hash.Sum32()%(rangetree.Axes-firstOtherAxis))
}

// Room returns what the host has free, as a point.
func (h *Host) Room() rangetree.Point {
	p := rangetree.Point{
		GPUAxis:       int64(h.LargestGPU()),
		CPUAxis:       int64(max(0, h.capacity.CPU-h.used.CPU)),
		MemoryAxis:    int64(max(0, h.capacity.Memory-h.used.Memory)),
		DedicatedAxis: int64(h.LargestDedicated()),
	}
	if h.DisabledBy == "" {
		p[EnabledAxis] = 1
	}
	if h.Tasks() == 0 {
		p[EmptyAxis] = 1
	}
	for _, other := range h.capacity.Other {
		axis := otherAxis(other.Name)
		p[axis] = max(p[axis], int64(other.Quantity-h.used.Of(other.Name)))
	}
	return p
}

// Point returns the least room that holds the amounts.
func (a Amounts) Point() rangetree.Point {
	p := rangetree.Point{GPUAxis: int64(a.GPU), CPUAxis: int64(a.CPU), MemoryAxis: int64(a.Memory)}
	for _, other := range a.Other {
		axis := otherAxis(other.Name)
		p[axis] = max(p[axis], int64(other.Quantity))
	}
	return p
}
