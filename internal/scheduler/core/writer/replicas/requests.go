package replicas

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// maxPoolDemand keeps what a pool's services ask within what the solver can count.
const maxPoolDemand = 1 << 60

// Put creates or updates a service, which has been checked.
func (c *Controller) Put(spec *api.Service, client, trace string) {
	verb, version, repartitioned := "created", 1, false
	if v := c.Services.Get(spec.Name); v != nil {
		if !v.Deleting() && v.Spec().Equal(*spec) {
			return
		}
		spec = withCurrentInputs(v, spec)
		verb = "updated"
		version = v.Version()
		repartitioned = v.Spec().PartitionCount() != spec.PartitionCount()
		if !sameProcess(v.Spec(), spec) {
			version++
		}
	}
	trace = c.Rebalance(fmt.Sprintf("service %s was %s", spec.Name, verb), trace)
	c.Decide(&change.ServiceUpdated{
		ServiceRef: change.ServiceRef{Service: spec.Name, Trace: trace}, Client: client, Definition: spec, Version: version,
	})
	v := c.Services.Get(spec.Name)
	c.ofService(v).trace = trace
	for _, p := range v.Partitions() {
		for _, r := range p.Replicas() {
			c.OrderReplica(r)
		}
	}
	c.serviceChanged(v, trace, "the service has fewer partitions now")
	if repartitioned {
		c.announcePartitions(v)
	}
}

// announcePartitions gives Go programs' replicas their roles again, so that ChangeRole tells them the new number of
// partitions. Commands are left alone: if their hook refused a role that they have, all copies would restart at once.
func (c *Controller) announcePartitions(v *service.Service) {
	reason := "the service has " + phrase.Counted(len(v.Wanted()), "partition") + " now"
	for _, p := range v.Wanted() {
		for _, r := range p.Members() {
			// A leader whose role was renamed or removed is about to get another anyway.
			if r.Host().IsProgram() && r.Top() == v.IsTop(r.Role()) {
				c.giveRoleAs(activity.Rebalanced, r, r.Role(), reason)
			}
		}
	}
}

func sameProcess(a, b *api.Service) bool {
	return slices.Equal(a.Command, b.Command) && maps.Equal(a.Env, b.Env) && sameInputs(a, b) && sameContainer(a, b) &&
		slices.Equal(a.Ready, b.Ready) && slices.Equal(a.OnRoleChange, b.OnRoleChange)
}

// serviceChanged has every partition reconciled, and stops those that are no longer wanted, for a reason.
func (c *Controller) serviceChanged(v *service.Service, trace, reason string) {
	for _, p := range v.Partitions() {
		if len(p.Replicas()) == 0 {
			continue
		}
		c.setTrace(p, trace)
		c.clearTargets(p)
		c.markDirty(p)
		if !p.Wanted() {
			for _, r := range p.Members() {
				c.stop(r, reason)
			}
		}
	}
}

// Delete stops a service's replicas, and removes it once they have.
func (c *Controller) Delete(name, client, trace string) error {
	v, err := c.ownService(name, client)
	if err != nil || v.Deleting() {
		return err
	}
	trace = c.Rebalance("service "+name+" was deleted", trace)
	c.Decide(&change.ServiceDeleted{ServiceRef: change.ServiceRef{Service: name, Trace: trace}, Client: client})
	c.serviceChanged(v, trace, "the service was deleted")
	return nil
}

// Scale changes a service's number of partitions or replicas.
func (c *Controller) Scale(to *api.Scale, client, trace string) error {
	v, err := c.ownService(to.Service, client)
	if err != nil {
		return err
	}
	if v.Deleting() {
		return step.Refuse(protocol.CodeConflict, "service %q is being deleted: submit it again", to.Service)
	}
	spec := *v.Spec()
	if to.Partitions != 0 {
		spec.Partitions = to.Partitions
		spec.PartitionResources = below(spec.PartitionResources, to.Partitions)
		spec.Barred = below(spec.Barred, to.Partitions)
	}
	if to.Replicas != 0 {
		if err := setReplicas(&spec, to.Replicas); err != nil {
			return err
		}
	}
	if err := spec.Validate(); err != nil {
		return err
	}
	if err := cmp.Or(checkKeepsWaiting(v, &spec), c.CheckTotals([]api.Service{spec})); err != nil {
		return err
	}
	c.Put(&spec, client, trace)
	return nil
}

func below[V any](byPartition map[int]V, count int) map[int]V {
	kept := maps.Clone(byPartition)
	maps.DeleteFunc(kept, func(partition int, _ V) bool { return partition >= count })
	return kept
}

// setReplicas has the last role make up the difference.
func setReplicas(spec *api.Service, replicas int) error {
	if len(spec.Roles) == 0 {
		spec.Replicas = replicas
		return nil
	}
	spec.Roles = slices.Clone(spec.Roles)
	last := &spec.Roles[len(spec.Roles)-1]
	others := spec.ReplicaCount() - last.Count
	if replicas < others {
		return step.Refuse(protocol.CodeInvalid,
			"the roles above %s need %d replicas: use at least that many, or submit the service with other roles", last.Name, others)
	}
	last.Count = replicas - others
	return nil
}

func (c *Controller) ownService(name, client string) (*service.Service, error) {
	v := c.Services.Get(name)
	switch {
	case v == nil:
		return nil, step.Refuse(protocol.CodeNotFound, "the pool has no service %q", name)
	case !c.MayTouch(client, v.Owner()):
		return nil, step.Refuse(protocol.CodeForbidden,
			"service %q belongs to %s, and only its owner or an administrator may change it", name, v.Owner())
	}
	return v, nil
}

// CheckUpdate finds what only the pool can find wrong with a valid service, and the field at fault.
func (c *Controller) CheckUpdate(spec *api.Service, client string) (field string, err error) {
	if c.Services.Get(spec.Name) == nil {
		return "", nil
	}
	v, err := c.ownService(spec.Name, client)
	if err != nil {
		return "name", err
	}
	if err := checkKeepsWaiting(v, spec); err != nil {
		return "on_total_loss", err
	}
	if err := checkInputs(v, spec, client); err != nil {
		return "inputs", err
	}
	if err := checkImage(v, spec); err != nil {
		return "image", err
	}
	becomesTop := func(role api.Role) bool { return len(spec.Roles) > 0 && role.Name == spec.Roles[0].Name }
	if v.ReplicaCount() > 0 && slices.ContainsFunc(v.LowerRoles(), becomesTop) {
		return "roles", step.Refuse(protocol.CodeConflict,
			"replicas act as %s without a lease now, so it cannot become the top role: give that another name", spec.Roles[0].Name)
	}
	for n := range min(len(v.Wanted()), spec.PartitionCount()) {
		if spec.Request(n)[api.GPU] != v.Spec().Request(n)[api.GPU] {
			return "resources.gpu", step.Refuse(protocol.CodeConflict,
				"running replicas cannot change their devices: delete the service first, or choose another name")
		}
	}
	return "", nil
}

// checkKeepsWaiting refuses an update that would end a wait only by changing the default of on_total_loss.
func checkKeepsWaiting(v *service.Service, spec *api.Service) error {
	if spec.OnTotalLoss != "" || spec.TotalLossPolicy() == api.WaitForCopy || v.WaitingCount() == 0 {
		return nil
	}
	return step.Refuse(protocol.CodeConflict, `%s has partitions that wait for a copy of their data, which this change would give up: `+
		`set on_total_loss, or run "billet accept-loss %[1]s" first`, spec.Name)
}

// CheckTotals refuses new or changed services that would take the pool past what the solver can count.
func (c *Controller) CheckTotals(changed []api.Service) error {
	if len(changed) == 0 {
		return nil
	}
	specs := map[string]*api.Service{}
	for _, v := range c.Services.All() {
		specs[v.Name()] = v.Spec()
	}
	for i := range changed {
		specs[changed[i].Name] = &changed[i]
	}
	count, demand := 0, map[string]float64{}
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		spec := specs[name]
		count += spec.PartitionCount() * spec.ReplicaCount()
		for resource, q := range spec.Resources {
			demand[resource] += float64(q) * float64(spec.PartitionCount())
		}
		for _, own := range spec.PartitionResources {
			for resource, q := range own {
				demand[resource] += float64(q)
			}
		}
	}
	for _, resource := range slices.Sorted(maps.Keys(demand)) {
		if demand[resource] > maxPoolDemand {
			return step.Refuse(protocol.CodeLimit,
				"the pool's services would ask for more %s than can be counted: check the amount, which is for one replica", resource)
		}
	}
	if count > service.MaxReplicas {
		return step.Refuse(protocol.CodeLimit, "the pool's services would have %d replicas, and the most is %d", count, service.MaxReplicas)
	}
	return nil
}
