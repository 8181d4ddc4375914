package activity

import "github.com/billet-sched/billet/pkg/api"

// Shortfall is a replica that has no valid place.
type Shortfall struct {
	Service   string `json:"service"`
	Partition int    `json:"partition"`
	Role      string `json:"role"`
	// Stays is the host where it is left, against a rule, for want of another.
	Stays string `json:"stays,omitempty"`
	// Summary is the cause in words. Reasons sums up the refusals of every host, and
	// names any dimension in which the whole pool is short.
	Summary string   `json:"summary"`
	Reasons []Reason `json:"reasons"`
}

// MaxListed is how many moves, and how many shortfalls, a Rebalance lists.
const MaxListed = 200

// Rebalance is a pool's latest plan for its replicas, or a preview of the next.
type Rebalance struct {
	// Cause is what set it off.
	Cause  string      `json:"cause"`
	Before api.Balance `json:"before"`
	After  api.Balance `json:"after"`
	// Summary says what the plan does, and why any imbalance remains.
	Summary string `json:"summary"`
	// Planned counts the steps, and Moves lists the first of them.
	Planned  int         `json:"planned"`
	Moves    []api.Move  `json:"moves"`
	Unplaced []Shortfall `json:"unplaced"`
	// Pending counts the steps that have not begun, and InFlight the replicas and
	// roles that are on their way.
	Pending  int `json:"pending"`
	InFlight int `json:"in_flight"`
	// Solving means that a newer plan is being worked out.
	Solving bool   `json:"solving,omitempty"`
	TraceID string `json:"trace_id,omitempty"`
}
