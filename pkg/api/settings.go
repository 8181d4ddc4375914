package api

import (
	"cmp"
	"time"
)

// Settings is a pool's configuration. The zero value is every default.
type Settings struct {
	// Planner is for tasks that name none. It defaults to LeastTasks.
	Planner Planner `json:"planner,omitempty"`
	// Administrators are clients. Their tasks may enter what is disabled, and they may
	// change any service. If there are any, only they may change the settings and drain hosts.
	Administrators []string `json:"administrators,omitempty"`
	// Overcommit multiplies each host's capacity. It defaults to 1.
	Overcommit Ratios   `json:"overcommit"`
	Topology   Topology `json:"topology"`
	Groups     []Group  `json:"groups,omitempty"`
	// Queues are the children of the tree's root. Without any there is just DefaultQueue.
	Queues     []Queue    `json:"queues,omitempty"`
	Preemption Preemption `json:"preemption"`
	Rebalance  Rebalance  `json:"rebalance"`
}

// WithDefaults returns s with each default spelled out.
func (s Settings) WithDefaults() Settings {
	s.Planner, s.Overcommit = cmp.Or(s.Planner, LeastTasks), s.Overcommit.or(Ratios{1, 1})
	t := &s.Topology
	t.OrderBy, t.HostOrder = cmp.Or(t.OrderBy, CPU), cmp.Or(t.HostOrder, InTurn)
	t.Thresholds = t.Thresholds.or(Ratios{DefaultThreshold, DefaultThreshold})
	t.Dispersion, t.ScarceTags = cmp.Or(t.Dispersion, new(1.0)), cmp.Or(t.ScarceTags, &[]string{"GPU"})
	s.Preemption.Grace = cmp.Or(s.Preemption.Grace, new(DefaultGrace))
	r := &s.Rebalance
	r.Strategy = cmp.Or(r.Strategy, Search)
	r.Evenness = cmp.Or(r.Evenness, new(1))
	r.LessMovement = cmp.Or(r.LessMovement, new(1))
	r.Tolerance = cmp.Or(r.Tolerance, new(DefaultTolerance))
	r.MovesPerHost = cmp.Or(r.MovesPerHost, DefaultMovesPerHost)
	r.MovesPerPool = cmp.Or(r.MovesPerPool, DefaultMovesPerPool)
	r.MoveTimeout = cmp.Or(r.MoveTimeout, DefaultMoveTimeout)
	return s
}

// Rebalance says how replicas are placed and moved.
type Rebalance struct {
	// Strategy defaults to Search.
	Strategy Strategy `json:"strategy,omitempty"`
	// Evenness and LessMovement weigh balance against staying put. Each runs from
	// 0 to 1000, and nil means 1.
	Evenness     *int `json:"evenness,omitempty"`
	LessMovement *int `json:"less_movement,omitempty"`
	// Tolerance is how many percentage points the fullest host may be above the
	// floor before replicas move for balance alone. Nil means DefaultTolerance.
	Tolerance *float64 `json:"tolerance,omitempty"`
	// MaxMoves limits the moves that one rebalance makes for balance alone. Nil means no limit.
	MaxMoves *int `json:"max_moves,omitempty"`
	// MovesPerHost and MovesPerPool limit the moves in flight. Zero is the default.
	MovesPerHost int `json:"moves_per_host,omitempty"`
	MovesPerPool int `json:"moves_per_pool,omitempty"`
	// MoveTimeout is how long a new replica has to get ready before its move is
	// given up. Zero is the default.
	MoveTimeout Duration `json:"move_timeout,omitempty"`
}

// Defaults for Rebalance.
const (
	DefaultTolerance    = 3.0
	DefaultMovesPerHost = 2
	DefaultMovesPerPool = 32
	DefaultMoveTimeout  = Duration(10 * time.Minute)
)

// Strategy names a way to place replicas.
type Strategy string

// The strategies.
const (
	// Search goes on from a constructive pass to repair and local search.
	Search Strategy = "search"
	// Greedy is one pass that revisits no choice, as in Apache Helix's WAGED.
	Greedy Strategy = "greedy"
)
