package replicas

import (
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/api"
)

// sameInputs compares contents and places, and not the files' times.
func sameInputs(a, b *api.Service) bool {
	return api.Service{Inputs: a.Inputs}.Equal(api.Service{Inputs: b.Inputs})
}

// withCurrentInputs has an update that leaves the inputs as they are name the trees that the replicas have already.
func withCurrentInputs(v *service.Service, spec *api.Service) *api.Service {
	if len(spec.Inputs) == 0 || !sameInputs(v.Spec(), spec) {
		return spec
	}
	kept := *spec
	kept.Inputs = v.Spec().Inputs
	return &kept
}

// checkInputs refuses new inputs that a service's replicas could not fetch.
func checkInputs(v *service.Service, spec *api.Service, client string) error {
	if len(spec.Inputs) == 0 || sameInputs(v.Spec(), spec) {
		return nil
	}
	if client != v.Owner() {
		return step.Refuse(protocol.CodeForbidden, "a service's files are stored as its owner's, so only %s can change the inputs of %s",
			v.Owner(), spec.Name)
	}
	if h := agentWithout(v, protocol.FeatureFiles); h != "" {
		return step.Refuse(protocol.CodeConflict,
			"a replica is on host %s, whose agent cannot fetch inputs: upgrade the agent, or drain the host", h)
	}
	return nil
}
