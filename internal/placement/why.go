package placement

import (
	"fmt"

	"github.com/billet-sched/billet/internal/placement/pack"
	"github.com/billet-sched/billet/internal/placement/topology"
	"github.com/billet-sched/billet/pkg/activity"
)

// Why is the reason that a host won, in a form small enough to store.
type Why struct {
	Code activity.Code `json:"code"`
	// Tasks is how many tasks the host had or, for the planners that go by the owner,
	// how many of the owner's the cluster or the pod had.
	Tasks   int              `json:"tasks,omitempty"`
	Cluster *topology.Reason `json:"cluster,omitempty"`
	Pack    *pack.Reason     `json:"pack,omitempty"`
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
		return w.Cluster.Text(w.Code, w.Tasks)
	case w.Pack != nil:
		return w.Pack.String()
	}
	return fmt.Sprintf("the host had %s, the fewest among the hosts that fitted", tasksText(w.Tasks))
}

// Excluded lists the first clusters that were passed over.
func (w Why) Excluded() []activity.Exclusion {
	if w.Cluster == nil {
		return nil
	}
	return w.Cluster.Excluded()
}
