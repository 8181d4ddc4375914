package fleet

// These features depend on the host as well as on its agent's release. Package protocol has the others.
const (
	FeatureImages         = "images"
	FeatureDedicatedCores = "dedicated-cores"
)

// Remedy says what gives a host a feature that it lacks.
func Remedy(feature string) string {
	switch feature {
	case FeatureImages:
		return "install runc there and restart the agent, whose log says what it lacks"
	case FeatureDedicatedCores:
		return "run an agent of this release there that can use cpusets, as the packaged one can"
	}
	return "upgrade the agent"
}
