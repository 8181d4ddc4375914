package rpc

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

func (s *Server) services(_ *Call, req *protocol.ServicesRequest) (*protocol.ServicesReply, error) {
	if req.Service != "" {
		status, ok := s.State.Service(req.Service)
		if !ok {
			return nil, s.notFound("service", req.Service)
		}
		return &protocol.ServicesReply{Services: []api.ServiceStatus{status}}, nil
	}
	services, more := fill(s.newPage(), s.State.Services(req.Page))
	reply := &protocol.ServicesReply{Services: services}
	if more {
		reply.Page = services[len(services)-1].Name
	}
	return reply, nil
}

// replicas never splits a partition between pages, so that each is shown as it was at one moment.
func (s *Server) replicas(_ *Call, req *protocol.ReplicasRequest) (*protocol.ReplicasReply, error) {
	from, ok := pageIndex(req.Page)
	if !ok {
		return nil, badPage(req.Page, "replicas")
	}
	if from == 0 {
		if _, ok := s.State.Service(req.Service); !ok {
			return nil, s.notFound("service", req.Service)
		}
	}
	reply := new(protocol.ReplicasReply)
	page := s.newPage()
	for partition, replicas := range s.State.Replicas(req.Service, from) {
		if !page.fits(replicas) {
			reply.Page = strconv.Itoa(partition)
			break
		}
		reply.Replicas = append(reply.Replicas, replicas...)
	}
	return reply, nil
}

func (s *Server) rebalance(c *Call, req *protocol.RebalanceRequest) (*protocol.RebalanceReply, error) {
	if req.Preview != "" {
		return s.awaitPreview(c, req.Preview)
	}
	plan, err := s.State.Rebalance()
	if err != nil {
		return nil, noPlan(err)
	}
	return s.planReply(plan), nil
}

// preview is a dry run of a rebalance. Its reply and err may be read once done is closed.
type preview struct {
	name  string
	done  chan struct{}
	reply *protocol.RebalanceReply
	err   error
}

func (p *preview) running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// awaitPreview runs one dry run at a time. An empty reply tells a client to ask again,
// because its own has not finished or another is in the way.
func (s *Server) awaitPreview(c *Call, name string) (*protocol.RebalanceReply, error) {
	p := s.preview
	if p == nil || p.name != name && !p.running() {
		p = s.startPreview(name)
		if p == nil {
			return &protocol.RebalanceReply{}, nil
		}
		s.preview = p
	}
	return inBackground(s, c, func(ctx context.Context) (*protocol.RebalanceReply, error) {
		select {
		case <-p.done:
			if p.name == name {
				return p.reply, p.err
			}
		case <-time.After(time.Until(c.deadline)):
		case <-ctx.Done():
		}
		return &protocol.RebalanceReply{}, nil
	})
}

// startPreview returns nil if the worker is too busy.
func (s *Server) startPreview(name string) *preview {
	p := &preview{name: name, done: make(chan struct{})}
	job := s.State.Preview()
	queued := s.enqueue(func(ctx context.Context) {
		defer close(p.done)
		result, err := job.Solve(ctx)
		if err != nil {
			p.err = noPlan(err)
			return
		}
		p.reply = s.planReply(job.Report(result))
	})
	if !queued {
		return nil
	}
	return p
}

func noPlan(err error) error {
	return failure(protocol.Unavailable, "no plan could be made: %v", err)
}

// planReply cuts a plan's unplaced replicas, whose reasons may be long, to what fits a message.
func (s *Server) planReply(plan activity.Rebalance) *protocol.RebalanceReply {
	fitting, _ := fill(s.newPage(), slices.Values(plan.Unplaced))
	plan.Unplaced = plan.Unplaced[:len(fitting)]
	return &protocol.RebalanceReply{Rebalance: &plan}
}
