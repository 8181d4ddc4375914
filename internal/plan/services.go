package plan

import (
	"context"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/fleet"
	"github.com/billet-sched/billet/pkg/solver"
)

func placeServices(ctx context.Context, hosts []*fleet.Host, doc api.Document, settings api.Rebalance) (solver.Result, error) {
	problem := solver.Problem{Services: doc.Services, Current: doc.Current}
	options := solver.Options{Rebalance: settings}
	for _, h := range hosts {
		problem.Hosts = append(problem.Hosts, withTasks(h))
	}
	return solver.Solve(ctx, problem, options)
}

// withTasks describes a host and what its tasks take of it.
func withTasks(h *fleet.Host) solver.Host {
	out := solver.Host{Host: *h.Spec(), Fixed: h.Used().Resources(), FixedTasks: h.Tasks()}
	out.Capacity = h.Effective()
	// Replicas take whole devices, so one that is shared is of no use to them.
	out.Fixed[api.GPU] = 0
	for device := range h.Devices() {
		if h.DeviceFree(device) < api.Device {
			out.Fixed[api.GPU] += api.Device
		}
	}
	switch hold := h.Hold(); {
	case h.Off != "":
		out.Closed = h.Off
	case hold.Task != "":
		out.Closed = activity.HeldByTask
	case hold.Context != "":
		out.Closed = activity.HeldByContext
	}
	return out
}
