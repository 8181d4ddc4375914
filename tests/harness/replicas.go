package harness

import (
	"fmt"
	"slices"
	"strings"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
)

// Replicas are in the order in which the pool lists them.
type Replicas []api.ReplicaStatus

// Replicas returns a service's replicas as they are now.
func (c *Cluster) Replicas(service string) (all Replicas) {
	c.T.Helper()
	c.Retry(func() error {
		all = nil
		for r, err := range c.Client.Replicas(c.Context(), service) {
			if err != nil {
				return err
			}
			all = append(all, r)
		}
		return nil
	})
	return all
}

// AwaitReplicas returns a service's replicas once they meet a condition, which want describes.
func (c *Cluster) AwaitReplicas(service, want string, condition func(Replicas) bool) (all Replicas) {
	c.T.Helper()
	expect.Eventually(c.T, func() error {
		all = c.Replicas(service)
		return expect.That(condition(all), "want %s, but the replicas are\n%s", want, all)
	})
	return all
}

// AwaitSettled returns a service's replicas once the pool has nothing left to do for it.
func (c *Cluster) AwaitSettled(service string) Replicas {
	c.T.Helper()
	status, err := c.Client.WaitService(c.Context(), service, nil)
	if err != nil {
		c.T.Fatalf("%s does not settle: %v\n%+v\n%s", service, err, status, c.Replicas(service))
	}
	return c.Replicas(service)
}

// Where returns the replicas for which keep is true.
func (all Replicas) Where(keep func(api.ReplicaStatus) bool) Replicas { return filter(all, keep) }

// OnHost returns the replicas on a host.
func (all Replicas) OnHost(host string) Replicas {
	return all.Where(func(r api.ReplicaStatus) bool { return r.Host == host })
}

// InState returns the replicas in a state.
func (all Replicas) InState(state api.ReplicaState) Replicas {
	return all.Where(func(r api.ReplicaStatus) bool { return r.State == state })
}

// Leaders returns the replicas that have confirmed the role Leader.
func (all Replicas) Leaders() Replicas {
	return all.Where(func(r api.ReplicaStatus) bool { return r.Role == Leader && r.Confirmed })
}

// Placement is equal for two lists only if no replica has been added, moved or dropped.
func (all Replicas) Placement() string {
	var places []string
	for _, r := range all {
		places = append(places, r.ID+"@"+r.Host)
	}
	slices.Sort(places)
	return strings.Join(places, " ")
}

func (all Replicas) String() string {
	var text strings.Builder
	for _, r := range all {
		fmt.Fprintf(&text, "%+v\n", r)
	}
	return text.String()
}
