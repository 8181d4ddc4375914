package api

import (
	"cmp"
	"time"
)

// Settings is a pool's configuration. The zero value is every default.
type Settings struct {
	// Planner is how to choose a host for tasks that name no planner, by default least-tasks.
	Planner Planner `json:"planner,omitempty"`
	// Administrators are clients who may act on anyone's work, and whose tasks may enter what
	// is disabled. If there are any, only they may change the settings and drain hosts.
	//schema:word
	Administrators []string `json:"administrators,omitempty"`
	// Overcommit multiplies each host's capacity. The default, 1, is no overcommit.
	//schema:range=0.01..100
	Overcommit Ratios `json:"overcommit"`
	// Topology tunes the planners that go by zones, pods and clusters.
	Topology Topology `json:"topology"`
	// Groups are settings for single zones, pods and clusters.
	Groups []Group `json:"groups,omitempty"`
	// Queues are the top level of the tree of queues. Without any, there is just the queue named default.
	Queues []Queue `json:"queues,omitempty"`
	// Preemption says whether borrowed capacity is taken back.
	Preemption Preemption `json:"preemption"`
	// Rebalance says how replicas are placed and moved.
	Rebalance Rebalance `json:"rebalance"`
}

func (Settings) fieldOptions() optionsByName {
	return optionsByName{
		"overcommit": overcommitOptions(),
		"groups":     {maxItems: maxGroups},
		"queues":     {maxItems: maxQueues},
		"preemption": {example: "{enabled: true, grace: 15s}"},
	}
}

// WithDefaults returns s with each default spelled out.
func (s Settings) WithDefaults() Settings {
	s.Planner = cmp.Or(s.Planner, LeastTasks)
	s.Overcommit = s.Overcommit.or(Ratios{1, 1})
	t := &s.Topology
	t.OrderBy = cmp.Or(t.OrderBy, CPU)
	t.HostOrder = cmp.Or(t.HostOrder, InTurn)
	t.Thresholds = t.Thresholds.or(Ratios{DefaultThreshold, DefaultThreshold})
	t.Dispersion = cmp.Or(t.Dispersion, new(1.0))
	t.ScarceTags = cmp.Or(t.ScarceTags, &[]string{"GPU"})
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

// Rebalance says how replicas are placed and moved. A field left at zero takes its default.
type Rebalance struct {
	// Strategy is search, the default, which improves on a first placement, or greedy,
	// which revisits no choice.
	Strategy Strategy `json:"strategy,omitempty"`
	// Evenness is the weight of balance against staying put, from 0 to 1000. The default is 1.
	//schema:range=0..1000
	Evenness *int `json:"evenness,omitempty"`
	// LessMovement is the weight of staying put against balance, from 0 to 1000. The default is 1.
	//schema:range=0..1000
	LessMovement *int `json:"less_movement,omitempty"`
	// Tolerance is how many percentage points the fullest host may be above the
	// floor before replicas move for balance alone. The default is 3.
	//schema:range=0..100
	Tolerance *float64 `json:"tolerance,omitempty"`
	// MaxMoves is the most moves that one rebalance makes for balance alone. By default there is no limit.
	//schema:range=0..1000000000
	MaxMoves *int `json:"max_moves,omitempty"`
	// MovesPerHost is the most moves in flight on one host, by default 2.
	//schema:range=1..1000000000
	MovesPerHost int `json:"moves_per_host,omitempty"`
	// MovesPerPool is the most moves in flight in the pool, by default 32.
	//schema:range=1..1000000000
	MovesPerPool int `json:"moves_per_pool,omitempty"`
	// MoveTimeout is how long a new replica has to get ready before its move is undone, by default 10m.
	MoveTimeout Duration `json:"move_timeout,omitempty"`
}

func (Rebalance) fieldOptions() optionsByName {
	const stopsMoves = "0 would stop every move: use 1 or more, or max_moves: 0 for no moves that only balance"
	return optionsByName{
		"moves_per_host": {ifZero: stopsMoves},
		"moves_per_pool": {ifZero: stopsMoves},
		"move_timeout":   {ifZero: "no replica gets ready in no time: omit move_timeout for " + DefaultMoveTimeout.String()},
	}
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
