package api

import "time"

// Queue is a node of a pool's tree of queues. Tasks enter at the leaves, which they
// name by a path such as "research/vision".
type Queue struct {
	Name string `json:"name"`
	// Percent guarantees a part of the parent's guarantee, and Guarantee amounts in its
	// place. Siblings that all have neither share equally.
	Percent   float64   `json:"percent,omitempty"`
	Guarantee Resources `json:"guarantee,omitempty"`
	// MaxPercent, of the most that the parent may use, and Max limit borrowing.
	MaxPercent float64   `json:"max_percent,omitempty"`
	Max        Resources `json:"max,omitempty"`
	// OwnerMaxPercent, of the most that the leaf may use, and OwnerMax limit each
	// owner in each leaf. A queue that has neither takes its parent's.
	OwnerMaxPercent float64   `json:"owner_max_percent,omitempty"`
	OwnerMax        Resources `json:"owner_max,omitempty"`
	// Priority decides between siblings on the same side of their guarantees. Larger goes first.
	Priority int `json:"priority,omitempty"`
	// Submitters lists the clients that may submit here and beneath, beside the
	// administrators. The nearest list applies, and with none anyone may.
	Submitters []string `json:"submitters,omitempty"`
	// Stopped refuses new tasks here and beneath. Those that are there still run.
	Stopped bool    `json:"stopped,omitempty"`
	Queues  []Queue `json:"queues,omitempty"`
}

// Preemption says whether a queue takes back its guarantee from preemptible tasks.
type Preemption struct {
	Enabled bool `json:"enabled,omitempty"`
	// Grace is the time from the warning to the stop. Nil means DefaultGrace.
	Grace *Duration `json:"grace,omitempty"`
}

// DefaultGrace is the default of Preemption.Grace.
const DefaultGrace = Duration(15 * time.Second)

// ContextStatus is where the retained tasks of a context stand.
type ContextStatus struct {
	Name string `json:"name"`
	// State is final once every task's is: succeeded if all did, and otherwise failed.
	State  TaskState         `json:"state"`
	Counts map[TaskState]int `json:"counts"`
}
