package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// These bound the queries. A page says so when it meets one of them.
const (
	maxTasks         = 1000
	maxSearchedTasks = 10_000
	maxReplicas      = 100_000
	// allReplicas takes those services that fit within these two.
	maxReplicaServices = 100
	maxAllReplicas     = 20_000
	unlimited          = -1
)

func collect[T any](items iter.Seq2[T, error], limit int) (list []T, _ error) {
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		list = append(list, item)
		if len(list) == limit {
			break
		}
	}
	return list, nil
}

// hosts is in order of id.
func (p *pool) hosts() ([]api.HostStatus, error) {
	return read(p, "hosts", func(ctx context.Context, c *client.Client) ([]api.HostStatus, error) {
		return collect(c.Hosts(ctx), unlimited)
	})
}

func (p *pool) host(id string) (*api.HostStatus, error) {
	hosts, err := p.hosts()
	if err != nil {
		return nil, err
	}
	at, found := slices.BinarySearchFunc(hosts, id, func(h api.HostStatus, id string) int { return cmp.Compare(h.ID, id) })
	if !found {
		return nil, fmt.Errorf("host %q: %w", id, client.ErrNotFound)
	}
	return &hosts[at], nil
}

func (p *pool) drain(host string) (api.DrainStatus, error) {
	return read(p, "drain "+host, func(ctx context.Context, c *client.Client) (api.DrainStatus, error) { return c.DrainStatus(ctx, host) })
}

// tasks returns the newest that match, newest first.
func (p *pool) tasks(filter client.TaskFilter, limit int) ([]api.TaskStatus, error) {
	filter.Newest = true
	return read(p, fmt.Sprintf("tasks %d %#v", limit, filter), func(ctx context.Context, c *client.Client) ([]api.TaskStatus, error) {
		return collect(c.Tasks(ctx, filter), limit)
	})
}

func (p *pool) task(id string) (api.TaskStatus, error) {
	return read(p, "task "+id, func(ctx context.Context, c *client.Client) (api.TaskStatus, error) { return c.Status(ctx, id) })
}

func (p *pool) why(id string) (activity.Explanation, error) {
	return read(p, "why "+id, func(ctx context.Context, c *client.Client) (activity.Explanation, error) { return c.Why(ctx, id) })
}

func (p *pool) queues() ([]activity.QueueStatus, error) {
	return read(p, "queues", func(ctx context.Context, c *client.Client) ([]activity.QueueStatus, error) {
		return collect(c.Queues(ctx), unlimited)
	})
}

func (p *pool) services() ([]api.ServiceStatus, error) {
	return read(p, "services", func(ctx context.Context, c *client.Client) ([]api.ServiceStatus, error) {
		return collect(c.Services(ctx), unlimited)
	})
}

func (p *pool) service(name string) (api.ServiceStatus, error) {
	return read(p, "service "+name, func(ctx context.Context, c *client.Client) (api.ServiceStatus, error) { return c.Service(ctx, name) })
}

func (p *pool) replicas(service string) ([]api.ReplicaStatus, error) {
	return read(p, "replicas "+service, func(ctx context.Context, c *client.Client) ([]api.ReplicaStatus, error) {
		return collect(c.Replicas(ctx, service), maxReplicas)
	})
}

// allReplicas returns replicas by service. If not all fit, services with moves in flight come first.
func (p *pool) allReplicas() (map[string][]api.ReplicaStatus, error) {
	services, err := p.services()
	if err != nil {
		return nil, err
	}
	return read(p, "all replicas", func(ctx context.Context, c *client.Client) (map[string][]api.ReplicaStatus, error) {
		found := map[string][]api.ReplicaStatus{}
		room := maxAllReplicas
		movingFirst := func(a, b api.ServiceStatus) int { return b.Moving - a.Moving }
		for _, s := range slices.SortedStableFunc(slices.Values(services), movingFirst) {
			if s.Placed > room || len(found) == maxReplicaServices {
				continue
			}
			replicas, err := collect(c.Replicas(ctx, s.Name), maxAllReplicas)
			if err != nil && !errors.Is(err, client.ErrNotFound) {
				return nil, err
			}
			found[s.Name] = replicas
			room -= len(replicas)
		}
		return found, nil
	})
}

func (p *pool) plan() (activity.Rebalance, error) {
	return read(p, "plan", func(ctx context.Context, c *client.Client) (activity.Rebalance, error) { return c.RebalanceStatus(ctx) })
}
