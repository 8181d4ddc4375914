package schema

import "github.com/billet-sched/billet/pkg/api"

// Settings returns the schema of a file for "billet settings apply".
func Settings() Schema {
	return settings().root("Billet settings", fields{"resources": resources(), "queue": queue()})
}

func settings() Schema {
	defaults := api.Settings{}.WithDefaults()
	return object(fields{
		"planner":        oneOf(api.Planners()...).or(defaults.Planner).about("How to choose a host for tasks that name no planner."),
		"administrators": listOf(word()).about("Clients who may act on anyone's work. If there are any, only they may change the settings and drain hosts."),
		"overcommit":     overcommit(),
		"topology":       topology(defaults.Topology).about("Tunes the planners that go by zones, pods and clusters."),
		"groups":         listOf(group()).about("Settings for single zones, pods and clusters."),
		"queues":         listOf(defined("queue")).about("The tree of queues. Without any, there is just default."),
		"preemption": object(fields{
			"enabled": boolean().about("Queues take back their guarantees from preemptible tasks."),
			"grace":   duration().or(defaults.Preemption.Grace).about("The time from a task's warning to its stop."),
		}).about("Whether borrowed capacity is taken back."),
		"rebalance": rebalance(defaults.Rebalance).about("How replicas are placed and moved."),
	})
}

func ratios(factor Schema, what string) Schema {
	return object(fields{api.CPU: factor.about(what + " cpu."), api.Memory: factor.about(what + " memory.")})
}

func overcommit() Schema {
	return ratios(number(0.01, 100), "The factor for").about("Factors on each host's capacity. 1 is no overcommit.")
}

func thresholds() Schema {
	return ratios(number(1e-6, 1), "The share of").about("The load, such as 0.85, that a task may bring a cluster up to.")
}

func topology(defaults api.Topology) Schema {
	return object(fields{
		"order_by":                oneOf(api.CPU, api.Memory).or(defaults.OrderBy).about("The load that orders zones, pods and clusters."),
		"pods_first":              boolean().about("Order a zone's pods, and then each pod's clusters."),
		"host_order":              oneOf(api.InTurn, api.ByID, api.MostFree, api.FewestOwn).or(defaults.HostOrder).about("How to choose within a cluster."),
		"thresholds":              thresholds(),
		"retries_skip_thresholds": boolean().about("Exempt a task that has run before."),
		"dispersion":              number(0, 1).or(defaults.Dispersion).about("For user-dispersing: from 0, for load alone, to 1, for the owner's tasks alone."),
		"scarce_tags":             listOf(word()).or(defaults.ScarceTags).about("Tags or resources whose hosts are used last by other tasks."),
	})
}

func group() Schema {
	return object(fields{
		"zone":       groupName().about("The zone that this is about."),
		"pod":        groupName().about("The pod that this is about."),
		"cluster":    groupName().about("The cluster that this is about."),
		"disabled":   boolean().about("Keeps out new work, except for administrators' tasks."),
		"thresholds": thresholds(),
		"overcommit": overcommit(),
	})
}

func queue() Schema {
	percent := Schema{Type: []string{"number", "string"}, Maximum: new(100.0)}.matching(`^`+decimal+` ?%?$`, "Write a percentage such as 60.")
	share, limit := percent, percent
	share.Minimum, limit.Above = new(0.0), new(0.0)
	return object(fields{
		"name":              text().matching(`^[A-Za-z0-9_-]+$`, `Use ASCII letters, digits, "-" and "_".`).about("The last part of the queue's path."),
		"percent":           share.about("The guarantee, as a part of the parent's. Siblings' sum to 100."),
		"guarantee":         defined("resources").about("Amounts in place of percent, such as {gpu: 8}. Siblings use one kind."),
		"max_percent":       limit.about("The most that the queue may use, as a part of the most that its parent may."),
		"max":               defined("resources").about("The most that the queue may use, as amounts."),
		"owner_max_percent": limit.about("The most that one client may use in each leaf, as a part of the most that the leaf may."),
		"owner_max":         defined("resources").about("The most that one client may use in each leaf, as amounts."),
		"priority":          integer(-maxCount, maxCount).about("Decides between siblings on the same side of their guarantees. Larger goes first."),
		"submitters":        filledListOf(word()).about("Who may submit, beside the administrators. By default the parent's, else anyone."),
		"stopped":           boolean().about("Refuses new tasks here and beneath. Those that are there still run."),
		"queues":            listOf(defined("queue")).about("The queues beneath this one."),
	}, "name")
}

func rebalance(defaults api.Rebalance) Schema {
	return object(fields{
		"strategy":      oneOf(api.Search, api.Greedy).or(defaults.Strategy).about("search improves on a first placement, and greedy revisits no choice."),
		"evenness":      integer(0, 1000).or(defaults.Evenness).about("The weight of balance, against less_movement."),
		"less_movement": integer(0, 1000).or(defaults.LessMovement).about("The weight of staying put, against evenness."),
		"tolerance": number(0, 100).or(defaults.Tolerance).
			about("Percentage points that the fullest host may be above the floor before replicas move for balance alone."),
		"max_moves":      integer(0, maxCount).about("The most moves that one rebalance makes for balance alone. By default there is no limit."),
		"moves_per_host": integer(1, maxCount).or(defaults.MovesPerHost).about("The most moves in flight on one host."),
		"moves_per_pool": integer(1, maxCount).or(defaults.MovesPerPool).about("The most moves in flight in the pool."),
		"move_timeout":   duration().or(defaults.MoveTimeout).about("How long a new replica has to get ready before its move is undone."),
	})
}
