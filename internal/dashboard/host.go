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
	Recent      []api.TaskStatus
	ReplicaRows []api.ReplicaStatus
	Timeline    timeline
}

func hostPage(v *request) (any, error) {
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
	tasks, _, err := v.recentTasks(client.TaskFilter{Host: status.ID})
	if err != nil {
		return nil, err
	}
	page.Recent = first(unendedFirst(tasks), maxRows)
	page.Timeline = newTimeline(barsOf(tasks, status.ID), 0)
	if status.Replicas > 0 {
		page.ReplicaRows, err = v.replicasOn(status.ID)
	}
	return page, err
}

func (p *pool) replicasOn(host string) (kept []api.ReplicaStatus, _ error) {
	allReplicas, err := p.allReplicas()
	for _, service := range slices.Sorted(maps.Keys(allReplicas)) {
		for _, r := range allReplicas[service] {
			if r.Host == host {
				kept = append(kept, r)
			}
		}
	}
	return first(kept, maxRows), err
}

func unendedFirst(tasks []api.TaskStatus) []api.TaskStatus {
	var unended, ended []api.TaskStatus
	for _, t := range tasks {
		if t.State.Final() {
			ended = append(ended, t)
		} else {
			unended = append(unended, t)
		}
	}
	return append(unended, ended...)
}
