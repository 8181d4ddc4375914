package dashboard

import (
	"maps"
	"slices"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// maxRows bounds each table that has no pager.
const maxRows = 50

type hostView struct {
	*host
	AllMeters []meter
	// Drain is set while the host is draining.
	Drain *api.DrainStatus
	// Recent has the tasks that have not ended first.
	Recent   []api.TaskStatus
	Kept     []api.ReplicaStatus
	Timeline timeline
}

func hostPage(v *visit) (any, error) {
	status, err := v.host(v.Get("id"))
	if err != nil {
		return nil, err
	}
	page := &hostView{host: newHost(status, "")}
	page.AllMeters = meters([]*host{page.host})
	if status.State == api.HostDraining {
		drain, err := v.drain(status.ID)
		if err != nil {
			return nil, err
		}
		page.Drain = &drain
	}
	tasks, _, err := v.placed(client.TaskFilter{Host: status.ID})
	if err != nil {
		return nil, err
	}
	page.Recent = first(slices.SortedStableFunc(slices.Values(tasks), func(a, b api.TaskStatus) int {
		return oneIf(a.State.Final()) - oneIf(b.State.Final())
	}), maxRows)
	page.Timeline = newTimeline(barsOf(tasks, status.ID), 0)
	if status.Replicas > 0 {
		page.Kept, err = v.replicasOn(status.ID)
	}
	return page, err
}

func (p *pool) replicasOn(host string) (kept []api.ReplicaStatus, _ error) {
	survey, err := p.survey()
	for _, service := range slices.Sorted(maps.Keys(survey)) {
		for _, r := range survey[service] {
			if r.Host == host {
				kept = append(kept, r)
			}
		}
	}
	return first(kept, maxRows), err
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
