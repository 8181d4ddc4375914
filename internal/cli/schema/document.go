package schema

import "github.com/billet-sched/billet/pkg/api"

// Document returns the schema of a file for submit, dev, plan or bench.
func Document() Schema {
	s := object(fields{
		"tasks":       listOf(task()).about("Commands that run to an end, each on one host."),
		"services":    listOf(service()).about("Sets of replicas that are kept running, spread and balanced."),
		"hosts":       listOf(host()).about("Machines for billet plan and billet bench. A submission may not list any."),
		"current":     listOf(replica()).about("For billet plan only: where replicas are."),
		"settings":    settings().about("For billet plan and billet bench: the pool's settings."),
		"traceparent": text().about("A W3C trace context, which overrides the message's header."),
	})
	// Only a document with hosts can be for a plan, where nothing runs.
	s.If = &Schema{Required: []string{"hosts"}}
	s.Else = &Schema{Properties: fields{"tasks": {Items: &Schema{Required: []string{"command"}}}}}
	return s.root("Billet document", fields{"resources": resources(), "require": requirements(), "env": env(), "queue": queue()})
}

func task() Schema {
	return object(fields{
		"id":      word().about("Names the task in its pool, and is generated if left out. While it is retained, the same task again adds nothing."),
		"command": command().about(`The program and its arguments. No shell reads it; for one, write [sh, -c, "..."].`),
		"env":     defined("env").about("Variables for the process. BILLET_*, CUDA_VISIBLE_DEVICES and TRACEPARENT are reserved."),
		"context": word().about("The application that the task belongs to. By default each document is one."),
		"exclusivity": oneOf(api.Shared, api.ContextExclusive, api.Exclusive).or(api.Shared).
			about("context-exclusive shares a host only with its own context. exclusive runs alone."),
		"resources": defined("resources").about("What the task asks for: by default 1 cpu and nothing else."),
		"require":   defined("require").about("What the host's labels must be, as in {gpu_model: [A10, T4]}."),
		"tags":      listOf(word()).about("Tags that the host must have."),
		"zone":      groupName().about("The zone to run in."),
		"pod":       groupName().about("The pod to run in."),
		"cluster":   groupName().about("The cluster to run in."),
		"avoid": object(fields{
			"zones":    listOf(groupName()).about("Zones to stay out of."),
			"pods":     listOf(groupName()).about("Pods to stay out of."),
			"clusters": listOf(groupName()).about("Clusters to stay out of."),
			"hosts":    listOf(hostID()).about("Hosts to stay off."),
		}).about("Where the task must not run. It overrides zone, pod and cluster."),
		"planner": oneOf(api.Planners()...).about("How to choose among the hosts that fit. By default, the pool's way."),
		"queue": text().matching(`^[A-Za-z0-9_/-]+$`, `Use ASCII letters, digits, "-", "_" and "/".`).or(api.DefaultQueue).
			about("The path of a leaf queue, such as research/vision."),
		"priority":      integer(-maxCount, maxCount).about("Larger is more urgent. The default is 0."),
		"retries":       integer(0, maxCount).about("Further attempts allowed. A non-zero exit, a timeout and a lost host each use one up."),
		"retry_delay":   duration().about("The pause before the first retry, by default 1s. It doubles with each failure, up to a minute."),
		"lost_after":    duration().about("How long an attempt is waited for once its host is lost. By default 30m, or at most 10m if a retry would replace it."),
		"timeout":       duration().about("The limit for each attempt, such as 30m."),
		"after":         listOf(word()).about("Ids that must succeed first, from this document or already in the pool."),
		"after_failure": boolean().about("Run once the tasks in after have ended in any way."),
		"count":         integer(1, 1e6).about("Makes an array of so many tasks, named ID.0, ID.1 and so on."),
		"gang":          Schema{Type: []string{"string", "number"}}.about("Names tasks of this document that start together or not at all."),
		"preemptible":   boolean().about("Another queue may stop the task to take back its guarantee. It then runs again."),
	})
}

const (
	maxPartitions = 100_000
	maxReplicas   = 1000
)

func service() Schema {
	role := object(fields{
		"name":  plainName().about("Names the role."),
		"count": integer(0, maxReplicas).or(1).about("How many replicas of each partition have the role."),
	}, "name")
	spread := Schema{AnyOf: []Schema{
		oneOf(api.SpreadHost, api.SpreadZone, api.SpreadPod, api.SpreadCluster),
		Schema{Type: "string"}.matching(`^label:\S+$`, "Use host, zone, pod, cluster, or label:NAME."),
	}}
	return object(fields{
		"name":       plainName().about("Names the service in its pool. Submitting it again updates the service."),
		"partitions": integer(1, maxPartitions).or(1).about("How many partitions there are. They are numbered from 0."),
		"roles":      listOf(role).about("Each partition's replicas, in order of priority. The first is the top role."),
		"replicas":   integer(1, maxReplicas).or(1).about("Replicas in each partition, in place of roles where none leads."),
		"resources":  defined("resources").about("The size of one replica."),
		"partition_resources": byPartition(defined("resources")).
			about("By partition, amounts that replace those in resources, as in {3: {memory: 8Gi}}."),
		"require":        defined("require").about("What each host's labels must be, as in {disk: nvme}."),
		"tags":           listOf(word()).about("Tags that each host must have."),
		"spread":         spread.or(api.SpreadHost).about("What two replicas of a partition never share: a host, a zone, a pod, a cluster, or label:NAME."),
		"max_per_host":   integer(1, maxCount).about("The most replicas of this service on one host."),
		"barred":         byPartition(oneOrMore(hostID())).about("By partition, the hosts that must not hold it, as in {3: [h1, h2]}."),
		"command":        command().about("What agents keep running. Without one, replicas go to Go programs that serve the service."),
		"env":            defined("env").about("Variables for the command and its hooks."),
		"ready":          command().about("A command that exits 0 while the replica can do its work."),
		"on_role_change": command().about("A command that exits 0 once the replica has taken a new role. Without one, it is restarted."),
		"delay":          duration().about("How long a lost host keeps its replicas."),
		"min_live":       integer(0, maxReplicas).about("Ends the delay as far as needed to have so many replicas of a partition on hosts that are not lost."),
		"on_total_loss": oneOf(api.WaitForCopy, api.ReplaceCopies).
			about("What a partition does when every copy of its data is out of reach. The default is wait with roles and two or more replicas, and otherwise replace."),
		"rollout": integer(1, maxCount).or(api.DefaultRollout).about("How many replicas take a changed command at a time."),
	}, "name")
}

func byPartition(values Schema) Schema {
	s := mapOf(values)
	s.Names = new(Schema{}.matching(`^[0-9]+$`, "Use a partition's number."))
	return s
}

func host() Schema {
	return object(fields{
		"id":        hostID().about("Unique in the document."),
		"capacity":  defined("resources").about("What the host offers."),
		"labels":    mapOf(text()).about("What require is matched against."),
		"tags":      listOf(word()).about("What tags is matched against."),
		"zone":      groupName().or(api.DefaultGroup).about("The host's zone."),
		"pod":       groupName().or(api.DefaultGroup).about("The host's pod, within its zone."),
		"cluster":   groupName().or(api.DefaultGroup).about("The host's cluster, within its pod."),
		"max_tasks": integer(1, maxCount).about("The most tasks and replicas at once. By default there is no limit."),
		"memory_threshold": integer(20, 100).or(api.DefaultMemoryThreshold).
			about("The measured memory use, in percent, at which the host takes no more work."),
		"disabled": boolean().about("The host takes no work."),
	}, "id")
}

func replica() Schema {
	return object(fields{
		"service":   plainName().about("The replica's service."),
		"partition": integer(0, maxPartitions-1).about("The replica's partition."),
		"role":      plainName().about(`The replica's role, which is "replica" in a service without roles.`),
		"host":      hostID().about("Where it is. A host that the document lacks counts as lost."),
	}, "service", "role", "host")
}
