package dashboard

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// find leads from the search box to the page that suits a name best.
func (p *pool) find(w http.ResponseWriter, r *http.Request) {
	text := clip(maxQuery/16, strings.TrimSpace(r.URL.Query().Get("q")))
	// http.Redirect would make the address absolute, and so lose the pool and a proxy's prefix.
	w.Header().Set("Location", p.destination(text)+url.QueryEscape(text))
	w.WriteHeader(http.StatusSeeOther)
}

// destination returns the page to show for a search. It ignores errors, which that page will report.
func (p *pool) destination(text string) string {
	if text == "" {
		return "tasks?q="
	}
	if _, err := p.task(text); err == nil {
		return "task?id="
	}
	if _, err := p.service(text); err == nil {
		return "service?id="
	}
	if _, err := p.host(text); err == nil {
		return "host?id="
	}
	lower := strings.ToLower(text)
	tasks, _ := p.tasks(client.TaskFilter{}, maxTasks)
	hosts, _ := p.hosts()
	if !slices.ContainsFunc(tasks, func(t api.TaskStatus) bool { return contains(t.ID, lower) }) &&
		slices.ContainsFunc(hosts, func(h api.HostStatus) bool { return matchesSearch(&h, lower) }) {
		return "./?q="
	}
	return "tasks?q="
}

// contains ignores letter case, given a part that is in lower case.
func contains(text, lower string) bool { return strings.Contains(strings.ToLower(text), lower) }
