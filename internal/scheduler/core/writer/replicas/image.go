package replicas

import (
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/internal/text/imagespec"
	"github.com/billet-sched/billet/pkg/api"
)

// pinImage takes a host's word on the tag of a version's image. The first digest holds for all the version's replicas.
func (c *Controller) pinImage(r *service.Replica, version int, resolved string) {
	waits := r.Version() == version && r.Spec().Image != "" && r.ImageDigest() == ""
	if !waits || !imagespec.IsDigest(resolved) {
		return
	}
	v := r.Service()
	c.Decide(&change.ServiceImagePinned{ServiceRef: change.ServiceRef{Service: v.Name()}, Version: version, Digest: resolved})
	for _, other := range v.OfVersion(version) {
		c.OrderReplica(other)
	}
}

func sameContainer(a, b *api.Service) bool {
	return a.Image == b.Image && slices.Equal(a.Entrypoint, b.Entrypoint) &&
		api.Service{Mounts: a.Mounts}.Equal(api.Service{Mounts: b.Mounts})
}

// checkImage refuses an image for replicas whose agents would run the command without it.
func checkImage(v *service.Service, spec *api.Service) error {
	if spec.Image == "" || sameProcess(v.Spec(), spec) {
		return nil
	}
	if h := agentWithout(v, protocol.FeatureImages); h != "" {
		return step.Refuse(protocol.CodeConflict, "a replica is on host %s, which cannot run images: %s, or drain the host",
			h, fleet.Remedy(protocol.FeatureImages))
	}
	return nil
}

// agentWithout returns a host of the service's replicas whose agent lacks a feature, or "".
func agentWithout(v *service.Service, feature string) string {
	for _, p := range v.Partitions() {
		for _, r := range p.Members() {
			if h := r.Host(); !h.IsProgram() && !h.Has(feature) {
				return h.ID()
			}
		}
	}
	return ""
}
