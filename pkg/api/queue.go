package api

import "time"

// Queue is a node of a pool's tree of queues. Tasks enter at the leaves, which they
// name by a path such as "research/vision".
type Queue struct {
	// Name is the last part of the queue's path.
	//schema:queue-name required
	Name string `json:"name"`
	// Percent is the guarantee, as a part of the parent's. Siblings' percentages sum to 100.
	// Siblings that all have neither a percentage nor amounts share equally.
	//schema:percent range=0..100
	Percent float64 `json:"percent,omitempty"`
	// Guarantee gives amounts in place of percent, such as {gpu: 8}. Siblings use one kind.
	Guarantee Resources `json:"guarantee,omitempty"`
	// MaxPercent is the most that the queue may use, as a part of the most that its parent may.
	//schema:percent positive
	MaxPercent float64 `json:"max_percent,omitempty"`
	// Max is the most that the queue may use, as amounts.
	Max Resources `json:"max,omitempty"`
	// OwnerMaxPercent is the most that one client may use in each leaf, as a part of the
	// most that the leaf may. A queue with no limit for owners takes its parent's.
	//schema:percent positive
	OwnerMaxPercent float64 `json:"owner_max_percent,omitempty"`
	// OwnerMax is the most that one client may use in each leaf, as amounts.
	OwnerMax Resources `json:"owner_max,omitempty"`
	// Priority decides between siblings on the same side of their guarantees. Larger goes first.
	//schema:range=-1000000000..1000000000
	Priority int `json:"priority,omitempty"`
	// Submitters lists the clients that may submit here and beneath, beside the
	// administrators. The nearest list applies, and with none anyone may.
	//schema:word not-empty
	Submitters []string `json:"submitters,omitempty"`
	// Stopped refuses new tasks here and beneath. Those that are there still run.
	Stopped bool `json:"stopped,omitempty"`
	// Queues are the queues beneath this one.
	Queues []Queue `json:"queues,omitempty"`
}

func (Queue) fieldOptions() optionsByName {
	const admitsNothing = "0 would admit no task: omit this for no limit, or set stopped: true"
	percent := reads(readPercent)
	return optionsByName{
		"percent":           {read: percent},
		"guarantee":         {read: amountsReader("percent")},
		"max_percent":       {read: percent, ifZero: admitsNothing},
		"max":               {read: amountsReader("max_percent")},
		"owner_max_percent": {read: percent, ifZero: admitsNothing},
		"owner_max":         {read: amountsReader("owner_max_percent")},
		"submitters":        {read: reads(readSubmitters)},
		"queues":            {maxItems: maxQueues},
	}
}

// Preemption says whether a queue takes back its guarantee from preemptible tasks.
type Preemption struct {
	// Enabled lets queues take back their guarantees from preemptible tasks.
	Enabled bool `json:"enabled,omitempty"`
	// Grace is the time from a task's warning to its stop, by default 15s.
	Grace *Duration `json:"grace,omitempty"`
}

// DefaultGrace is the default of Preemption.Grace.
const DefaultGrace = Duration(15 * time.Second)

// ContextStatus is where the tasks of a context stand.
type ContextStatus struct {
	Name string `json:"name"`
	// Owner is the client that asked, if it shares the name with others, whose tasks are then left out.
	Owner string `json:"owner,omitempty"`
	// State is final once every task's is: succeeded if all did, and otherwise failed.
	State  TaskState         `json:"state"`
	Counts map[TaskState]int `json:"counts"`
}
