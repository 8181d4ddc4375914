package client

import (
	"context"
	"errors"
	"iter"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// noName keeps an empty name from reaching the wire, where it means every service.
func noName() error { return errorOf("the name of a service cannot be empty", ErrNotFound) }

// Services yields the pool's services in order of name, as Tasks does tasks.
func (c *Client) Services(ctx context.Context) iter.Seq2[api.ServiceStatus, error] {
	return pages(ctx, c, protocol.OpServices,
		func(page string) *protocol.ServicesRequest { return &protocol.ServicesRequest{Page: page} },
		func(r *protocol.ServicesReply) ([]api.ServiceStatus, string) { return r.Services, r.Page })
}

// Service returns where a service stands, or ErrNotFound.
func (c *Client) Service(ctx context.Context, name string) (api.ServiceStatus, error) {
	return c.service(ctx, name, untilTimeout)
}

func (c *Client) service(ctx context.Context, name string, policy retryPolicy) (api.ServiceStatus, error) {
	if name == "" {
		return api.ServiceStatus{}, noName()
	}
	reply, err := call(ctx, c, protocol.OpServices, &protocol.ServicesRequest{Service: name}, policy)
	if err != nil {
		return api.ServiceStatus{}, err
	}
	return first(protocol.OpServices, reply.Services)
}

// WaitService returns once a service is settled. If it is deleted first, the error
// matches ErrNotFound. Progress, if not nil, is told each status on the way.
func (c *Client) WaitService(ctx context.Context, name string, progress func(api.ServiceStatus)) (api.ServiceStatus, error) {
	get := func() (api.ServiceStatus, error) { return c.service(ctx, name, untilCancelled) }
	done := func(s api.ServiceStatus) bool { return s.Settled && !s.Deleting }
	return poll(ctx, get, done, progress)
}

// Replicas yields a service's replicas in order of partition, as Tasks does tasks.
// One that moves is there twice.
func (c *Client) Replicas(ctx context.Context, service string) iter.Seq2[api.ReplicaStatus, error] {
	return pages(ctx, c, protocol.OpReplicas,
		func(page string) *protocol.ReplicasRequest {
			return &protocol.ReplicasRequest{Service: service, Page: page}
		},
		func(r *protocol.ReplicasReply) ([]api.ReplicaStatus, string) { return r.Replicas, r.Page })
}

// Scale changes the size of one of this client's services, and returns once a
// worker has recorded that. Replicas follow later: see WaitService.
func (c *Client) Scale(ctx context.Context, scale api.Scale) error {
	switch {
	case scale.Service == "":
		return noName()
	case scale.Partitions < 0 || scale.Replicas < 0 || scale.Partitions == 0 && scale.Replicas == 0:
		return errors.New("give a positive number of partitions, of replicas, or of both")
	}
	return c.tracedControl(ctx, "scale", protocol.ControlRequest{Scale: &scale})
}

// AcceptLoss gives up the copies that some partitions of one of this client's services
// wait for, or without partitions those of all that wait. Each goes on with older data
// or none. The request is rejected if a partition that it names does not wait, or none does.
func (c *Client) AcceptLoss(ctx context.Context, service string, partitions ...int) error {
	if service == "" {
		return noName()
	}
	request := protocol.ControlRequest{AcceptLoss: &protocol.AcceptLoss{Service: service, Partitions: partitions}}
	return c.tracedControl(ctx, "accept loss", request)
}

// Delete removes one of this client's services, and returns once a worker has
// recorded that. The service is listed as Deleting until its replicas have stopped.
func (c *Client) Delete(ctx context.Context, service string) error {
	if service == "" {
		return noName()
	}
	return c.tracedControl(ctx, "delete", protocol.ControlRequest{Delete: service})
}
