package activity

import (
	"strings"

	"github.com/billet-sched/billet/pkg/api"
)

// QueueStatus is where a queue stands, with everything beneath it.
type QueueStatus struct {
	Path    string `json:"path"`
	Leaf    bool   `json:"leaf"`
	Stopped bool   `json:"stopped,omitempty"`
	// Guarantee, Max and OwnerMax are in today's amounts. A resource that is left out of a limit has none.
	Guarantee api.Resources `json:"guarantee"`
	Max       api.Resources `json:"max,omitempty"`
	OwnerMax  api.Resources `json:"owner_max,omitempty"`
	// Share is what is used and reserved, over the guarantee, in the resource where that
	// is highest. It is nil for a queue without a guarantee.
	Share *float64 `json:"share,omitempty"`
	// Active is the assigned and running tasks. Waiting leaves out those with a
	// reservation, and those that wait for other tasks.
	Active   Usage `json:"active"`
	Reserved Usage `json:"reserved"`
	Waiting  Usage `json:"waiting"`
	// LastPass is this queue's part in the latest pass that placed or reserved anything.
	LastPass Tallies `json:"last_pass"`
}

// Usage is a number of tasks and what they ask for together.
type Usage struct {
	Tasks     int           `json:"tasks"`
	Resources api.Resources `json:"resources"`
}

// ByQueue sums the tallies of records up the tree of queues. The key is a queue's
// path, and "" for the whole pool.
func ByQueue(records []*Record) map[string]Tallies {
	sums := map[string]Tallies{"": NewTallies()}
	for _, r := range records {
		for path := r.Queue; ; path = parentQueue(path) {
			sum, known := sums[path]
			if !known {
				sum = NewTallies()
			}
			sum.Add(r.Tallies)
			sums[path] = sum
			if path == "" {
				break
			}
		}
	}
	return sums
}

func parentQueue(path string) string { return path[:max(0, strings.LastIndex(path, "/"))] }
