package bench

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/billet-sched/billet/pkg/api"
)

// hostState is a host as the events leave it. The checks here share no code with
// selection, so that a bug there cannot hide itself.
type hostState struct {
	api.Host
	cluster *cluster
	free    api.Resources
	devices []api.Quantity
	tasks   int
	// holder is the first task, if it keeps others off the host.
	holder *api.Task
}

// verify checks that every assignment fitted when it was made, and that no other
// task fits anywhere at the end. The settings have their defaults filled in.
func verify(settings api.Settings, hosts []api.Host, tasks []api.Task, assigned []*api.Event) error {
	states := make(map[string]*hostState, len(hosts))
	clusters := map[[3]string]*cluster{}
	for _, h := range hosts {
		var at [3]string
		at[0], at[1], at[2] = h.Place()
		if clusters[at] == nil {
			clusters[at] = clusterOf(&h, settings)
		}
		devices := slices.Repeat([]api.Quantity{api.Device}, int(h.Capacity[api.GPU]/api.Device))
		states[h.ID] = &hostState{Host: h, cluster: clusters[at], free: clusters[at].join(&h), devices: devices}
	}
	waiting := make(map[string]*api.Task, len(tasks))
	for _, t := range tasks {
		t.Planner = cmp.Or(t.Planner, settings.Planner)
		waiting[t.ID] = &t
	}
	for _, e := range assigned {
		t := waiting[e.Task]
		r := states[e.Host]
		if t == nil || r == nil {
			return fmt.Errorf("task %s was assigned twice, or to the unknown host %s", e.Task, e.Host)
		}
		if need := t.Request(); !r.fits(t, need) || !r.take(t, need, e.GPUs) {
			return fmt.Errorf("task %s does not fit host %s, devices %v", e.Task, e.Host, e.GPUs)
		}
		delete(waiting, e.Task)
	}
	for _, t := range waiting {
		need := t.Request()
		for _, r := range states {
			if r.fits(t, need) {
				return fmt.Errorf("task %s waits although it fits host %s", t.ID, r.ID)
			}
		}
	}
	return nil
}

// perDevice splits a gpu request into a number of devices and the share of each.
func perDevice(gpu api.Quantity) (count int, share api.Quantity) {
	return int((gpu + api.Device - 1) / api.Device), min(gpu, api.Device)
}

func (r *hostState) fits(t *api.Task, need api.Resources) bool {
	for name, q := range need {
		if q > r.free[name] {
			return false
		}
	}
	count, share := perDevice(need[api.GPU])
	for _, free := range r.devices {
		if free >= share {
			count--
		}
	}
	return count <= 0 && r.admits(t) && r.matches(t) && r.cluster.admits(t.Planner, need)
}

func (r *hostState) admits(t *api.Task) bool {
	switch {
	case r.Disabled || r.MaxTasks > 0 && r.tasks >= r.MaxTasks:
		return false
	case r.tasks == 0:
		return true
	case r.holder == nil:
		return t.Exclusivity == "" || t.Exclusivity == api.Shared
	}
	return r.holder.Exclusivity == api.ContextExclusive && r.holder.Context == t.Context && t.Exclusivity != api.Exclusive
}

func (r *hostState) matches(t *api.Task) bool {
	for name, requirement := range t.Require {
		if value, present := r.Labels[name]; !requirement.Matches(value, present) {
			return false
		}
	}
	return !slices.ContainsFunc(t.Tags, func(tag string) bool { return !slices.Contains(r.Tags, tag) }) && r.within(t)
}

func (r *hostState) take(t *api.Task, need api.Resources, devices []int) bool {
	count, share := perDevice(need[api.GPU])
	for _, device := range devices {
		if device < 0 || device >= len(r.devices) || r.devices[device] < share {
			return false
		}
		r.devices[device] -= share
	}
	for name, q := range need {
		if q > 0 {
			r.free[name] -= q
			r.cluster.used[name] += q
		}
	}
	r.tasks++
	if r.tasks == 1 && t.Exclusivity != "" && t.Exclusivity != api.Shared {
		r.holder = t
	}
	return len(devices) == count
}
