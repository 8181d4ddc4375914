package fleet

import (
	"slices"

	"github.com/billet-sched/billet/internal/text/bytesize"
	"github.com/billet-sched/billet/pkg/api"
)

// These features depend on the host as well as on its agent's release. Package protocol has the others.
const (
	FeatureImages         = "images"
	FeatureDedicatedCores = "dedicated-cores"
	// FeatureDetectedDisk means that the host's disk is its file system's size, and that nobody declared it.
	FeatureDetectedDisk = "detected-disk"
	// FeatureDeclaredDisk is never listed. Every host has it that lacks FeatureDetectedDisk.
	FeatureDeclaredDisk = "declared-disk"
)

// HasFeature reports whether a host has a feature.
func HasFeature(spec *api.Host, feature string) bool {
	if feature == FeatureDeclaredDisk {
		return !slices.Contains(spec.Features, FeatureDetectedDisk)
	}
	return slices.Contains(spec.Features, feature)
}

// CountsDisk reports whether a request's disk is too small to be bytes. It is then in a unit
// of the pool's own, and needs a host with FeatureDeclaredDisk.
func CountsDisk(request api.Resources) bool { return bytesize.TooSmall(int64(request[api.Disk])) }

// Remedy says what gives a host a feature that it lacks.
func Remedy(feature string) string {
	switch feature {
	case FeatureDeclaredDisk:
		return "give the disk request a unit, as in 20Gi, or declare a count there with --capacity disk=N"
	case FeatureImages:
		return "install runc there and restart the agent, whose log says what it lacks"
	case FeatureDedicatedCores:
		return "run an agent of this release there that can use cpusets, as the packaged one can"
	}
	return "upgrade the agent"
}
