package placement

import (
	"fmt"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Why is the reason that a host won, in a form small enough to store.
type Why struct {
	Code activity.Code `json:"code"`
	// Tasks is how many tasks the host had or, for the planners that go by the owner,
	// how many of the owner's the cluster or the pod had.
	Tasks   int            `json:"tasks,omitempty"`
	Cluster *ClusterChoice `json:"cluster,omitempty"`
	Pack    *PackChoice    `json:"pack,omitempty"`
}

// ClusterChoice is how a topology planner came to a host's cluster.
type ClusterChoice struct {
	Name string `json:"name"`
	// Load is the share of resource By that was in use.
	By    string        `json:"by"`
	Load  float64       `json:"load"`
	Order api.HostOrder `json:"order"`
	// Passed lists the first clusters that came ahead of it.
	Passed []activity.Exclusion `json:"passed,omitempty"`
}

var orderPhrases = map[api.HostOrder]string{
	api.InTurn:    "it was the host's turn",
	api.ByID:      "the host came first by id",
	api.MostFree:  "the host had the most free",
	api.FewestOwn: "the host had the fewest of the owner's tasks",
}

// String gives the reason in words.
func (w Why) String() string {
	switch {
	case w.Code == activity.Reservation:
		return "the host was reserved for it, and had made room"
	case w.Code == activity.Backfilled:
		return "the host was reserved for another task, and this one's timeout ends before that can start"
	case w.Code == activity.Outranked:
		return "the host was reserved for a task of lower priority in the same queue"
	case w.Code == activity.Gang:
		return "the planner found no room for its whole gang, and a search found this arrangement"
	case w.Code == activity.Adopted:
		return "the store went back in time, and the host had started it already"
	case w.Cluster != nil:
		return w.ofCluster()
	case w.Pack != nil:
		return w.Pack.String()
	}
	return fmt.Sprintf("the host had %s, the fewest among the hosts that fitted", counted(w.Tasks, "task", "tasks"))
}

func (w Why) ofCluster() string {
	c := w.Cluster
	text := fmt.Sprintf("cluster %s came first of those that could take it, with %.0f%% of its %s in use", c.Name, 100*c.Load, c.By)
	switch w.Code { //nolint:exhaustive // Load says it all for the rest.
	case activity.Dispersed:
		text += fmt.Sprintf(" and %d of the owner's active tasks", w.Tasks)
	case activity.Concentrated:
		text += fmt.Sprintf(" and %d of the owner's tasks in its pod", w.Tasks)
	}
	text += ", and there " + orderPhrases[c.Order]
	for _, e := range w.Excluded() {
		text += fmt.Sprintf("; %s was passed over, as %s", e.Name, e.Detail)
	}
	return text
}

// Excluded lists the first clusters that were passed over.
func (w Why) Excluded() (list []activity.Exclusion) {
	if w.Cluster != nil {
		for _, e := range w.Cluster.Passed {
			e.Detail = groupPhrases[e.Code]
			list = append(list, e)
		}
	}
	return list
}
