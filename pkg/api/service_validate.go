package api

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const (
	maxPartitions        = 100_000
	maxPartitionReplicas = 1000
	maxRoles             = 1000
	// maxReplicas bounds a service, a document's services together, and current.
	maxReplicas = 1_000_000
)

const spreadForms = "use host, zone, pod, cluster, or label:NAME as in label:rack"

// Validate applies the rules for a submitted service to s. The error is a Faults.
func (s Service) Validate() error {
	v := validator{report: new(newReport(maxFaults))}
	v.service(&s, ForSubmit)
	return v.err()
}

func (v *validator) services(services []Service, p Purpose) {
	v.enter("services")
	var total int64
	checkList(v, services, "name", func(s *Service) string {
		total += v.service(s, p)
		return s.Name
	})
	if total > maxReplicas {
		v.fail("the services have %d replicas together: a document takes at most %d", total, maxReplicas)
	}
	v.leave()
}

// service returns how many replicas s has, or 0 if that is at fault.
func (v *validator) service(s *Service, p Purpose) int64 {
	v.check("name", checkServiceName(s.Name))
	perPartition := v.replicas(s)
	partitions := s.PartitionCount()
	if s.Partitions < 0 || s.Partitions > maxPartitions || v.refused("partitions") {
		v.between("partitions", s.Partitions, 1, maxPartitions)
		partitions = 0
	}
	total := int64(perPartition) * int64(partitions)
	if total > maxReplicas {
		v.fail("%d partitions of %d replicas are too many: a service takes at most %d replicas", partitions, perPartition, maxReplicas)
		total = 0
	}
	v.resources("resources", s.Resources, checkWholeGPUs)
	v.partitionResources(s, partitions)
	checkEntries(v, "require", s.Require, v.requirement)
	v.place("", "", "", s.Tags)
	v.check("spread", checkSpread(s.Spread))
	v.optional("max_per_host", s.MaxPerHost, 1, maxCount)
	checkPartitions(v, "barred", s.Barred, partitions, func(key string, hosts []string) {
		v.checkItems(key, hosts, CheckHostID)
	})
	v.process(s, p)
	v.serviceFiles(s)
	if s.Delay < 0 {
		v.failField("delay", "%s is negative: omit delay to replace lost replicas at once", s.Delay)
	}
	if perPartition > 0 && (s.MinLive < 0 || s.MinLive > perPartition) {
		v.failField("min_live", "%d is out of range: use 0 to %d, which is a partition's count of replicas", s.MinLive, perPartition)
	}
	if s.OnTotalLoss != "" {
		v.check("on_total_loss", checkChoice("policy", s.OnTotalLoss, []TotalLossPolicy{WaitForCopy, ReplaceCopies}))
	}
	v.optional("rollout", s.Rollout, 1, maxCount)
	v.serviceSize(s)
	return total
}

// replicas returns how many replicas a partition has, or 0 if that is at fault.
func (v *validator) replicas(s *Service) int {
	if len(s.Roles) > maxRoles {
		v.failField("roles", tooManyItems, len(s.Roles), maxRoles)
		return 0
	}
	before := v.total
	readable := !v.refused("roles") && !v.refused("replicas")
	v.refuse("replicas", len(s.Roles) > 0 && s.Replicas != 0, "roles already counts the replicas: keep one of the two")
	v.optional("replicas", s.Replicas, 1, maxPartitionReplicas)
	v.enter("roles")
	checkList(v, s.Roles, "name", func(r *Role) string {
		v.check("name", checkRoleName(r.Name))
		least := 0
		if r == &s.Roles[0] {
			least = 1
			v.refuse("name", r.Name == StandbyRole, `"standby" is for replicas that must not lead: give the top role another name`)
		}
		v.between("count", r.Count, least, maxPartitionReplicas)
		readable = readable && !v.refused("count")
		return r.Name
	})
	if n := s.ReplicaCount(); v.total == before && n > maxPartitionReplicas {
		v.fail("the counts add up to %d: a partition takes at most %d replicas", n, maxPartitionReplicas)
	}
	v.leave()
	if !readable || v.total > before {
		return 0
	}
	return s.ReplicaCount()
}

func (v *validator) partitionResources(s *Service, partitions int) {
	named := map[string]bool{}
	checkPartitions(v, "partition_resources", s.PartitionResources, partitions, func(key string, r Resources) {
		v.resources(key, r, checkWholeGPUs)
		for name := range r {
			named[name] = true
		}
	})
	// Each name is a dimension in which every host is accounted.
	if len(named) > maxDemands {
		v.failField("partition_resources", "%d different resources are named, and the most is %d", len(named), maxDemands)
	}
}

// checkPartitions visits m in order. A count of 0 is unknown, and refuses no key for being too high.
func checkPartitions[V any](v *validator, field string, m map[int]V, count int, visit func(key string, value V)) {
	v.enter(field)
	for _, p := range slices.Sorted(maps.Keys(m)) {
		if v.full() {
			break
		}
		key := strconv.Itoa(p)
		if count > 0 && (p < 0 || p >= count) {
			v.checkKey(key, fmt.Errorf("there is no partition %d: they run from 0 to %d", p, count-1))
		}
		visit(key, m[p])
	}
	v.leave()
}

func checkSpread(s Spread) error {
	if label, ok := strings.CutPrefix(string(s), spreadLabel); ok {
		return checkWord("label name", label, "=")
	}
	if !slices.Contains([]Spread{"", SpreadHost, SpreadZone, SpreadPod, SpreadCluster}, s) {
		return fmt.Errorf("unknown fault domain %s: %s", quote(string(s)), spreadForms)
	}
	return nil
}

// process checks what agents run for a service.
func (v *validator) process(s *Service, p Purpose) {
	v.command("command", s.Command)
	checkEntries(v, "env", s.Env, v.variable)
	v.command("ready", s.Ready)
	v.command("on_role_change", s.OnRoleChange)
	v.container(s.Image, s.Entrypoint, s.Command, s.Mounts)
	if p != ForPlan && !s.runsOnAgents() && !v.refused("command") {
		const needsCommand = "this is for a service with a command: add one, or remove this if Go programs serve the replicas"
		v.refuse("env", len(s.Env) > 0, needsCommand)
		v.refuse("ready", len(s.Ready) > 0, needsCommand)
		v.refuse("on_role_change", len(s.OnRoleChange) > 0, needsCommand)
	}
}

// current checks only that each entry names a replica and a host. Neither has to
// exist: the host may be lost, and the service changed or deleted.
func (v *validator) current(replicas []Replica) {
	v.enter("current")
	defer v.leave()
	if len(replicas) > maxReplicas {
		v.fail(tooManyItems, len(replicas), maxReplicas)
		return
	}
	for i, r := range replicas {
		if v.full() {
			break
		}
		v.enterItem(i)
		v.check("service", checkServiceName(r.Service))
		v.between("partition", r.Partition, 0, maxPartitions-1)
		if r.Role == "" {
			v.failField("role", "name the replica's role, which is %q in a service without roles", PlainRole)
		} else {
			v.check("role", checkRoleName(r.Role))
		}
		v.check("host", CheckHostID(r.Host))
		v.leave()
	}
}
