package dashboard

import (
	"fmt"
	"math"
	"strings"

	"github.com/billet-sched/billet/pkg/api"
)

// levels is how many steps of load there are above idle. The style sheet has one class for each.
const levels = 5

// meter is how much of one resource is asked for.
type meter struct {
	Name        string
	used, total float64
}

func (m meter) Fraction() float64 {
	if m.total == 0 {
		return 0
	}
	return m.used / m.total
}

func (m meter) Level() int    { return level(m.Fraction()) }
func (m meter) Used() string  { return rounded(m.Name, m.used) }
func (m meter) Total() string { return rounded(m.Name, m.total) }

func level(load float64) int { return int(min(math.Ceil(load*levels-1e-9), levels)) }

// offered is a host's capacity after overcommit.
func offered(h *api.HostStatus) api.Resources {
	if h.Effective != nil {
		return h.Effective
	}
	return h.Capacity
}

// meters sums the resources of some hosts. A lost host offers nothing to a sum of several.
func meters(hosts []*host) (list []meter) {
	used := map[string]float64{}
	total := map[string]float64{}
	for _, h := range hosts {
		if h.State == api.HostLost && len(hosts) > 1 {
			continue
		}
		for name, q := range offered(h.HostStatus) {
			used[name] += float64(h.Used[name])
			total[name] += float64(q)
		}
	}
	for _, name := range resourceNames(total) {
		list = append(list, meter{name, used[name], total[name]})
	}
	return list
}

// host is a host as it is drawn.
type host struct {
	*api.HostStatus
	// Load is the part in use of the chosen resource, or else of the fullest.
	Load float64
}

func newHost(status *api.HostStatus, resource string) *host {
	h := &host{HostStatus: status}
	for name, q := range offered(status) {
		if q > 0 && (resource == "" || name == resource) {
			h.Load = max(h.Load, float64(status.Used[name])/float64(q))
		}
	}
	return h
}

func (h *host) Level() int { return level(h.Load) }
func (h *host) Held() bool { return h.HeldByTask != "" || h.HeldByContext != "" }

// Meters returns as many of the host's meters as fit a card.
func (h *host) Meters() []meter { return first(meters([]*host{h}), 4) }

// Mark is the CSS class of the one most important sign on a host, or "" for none.
func (h *host) Mark() string {
	switch {
	case h.State == api.HostLost:
		return "lost"
	case h.State == api.HostOverloaded, h.State == api.HostQuarantined:
		return "unhealthy"
	case h.State == api.HostDraining:
		return "draining"
	case h.State != api.HostUp:
		return "off"
	case h.HeldByTask != "":
		return "held"
	case h.HeldByContext != "":
		return "context"
	case h.ReservedFor != "":
		return "reserved"
	}
	return ""
}

// Work counts what runs on the host.
func (h *host) Work() string {
	switch {
	case h.Tasks+h.Replicas == 0:
		return "idle"
	case h.Replicas == 0:
		return groupedCount(h.Tasks, "task")
	case h.Tasks == 0:
		return groupedCount(h.Replicas, "replica")
	}
	return groupedCount(h.Tasks, "task") + ", " + groupedCount(h.Replicas, "replica")
}

// Label says in words all that a tile shows.
func (h *host) Label() string {
	parts := []string{fmt.Sprintf("%s: %s", h.ID, percent(h.Load)), h.Work()}
	if h.State != api.HostUp {
		parts = append(parts, string(h.State))
	}
	if h.HeldByTask != "" {
		parts = append(parts, "held by task "+h.HeldByTask)
	} else if h.HeldByContext != "" {
		parts = append(parts, "held by context "+h.HeldByContext)
	}
	if h.ReservedFor != "" {
		parts = append(parts, "reserved for "+h.ReservedFor)
	}
	return strings.Join(parts, ", ")
}
