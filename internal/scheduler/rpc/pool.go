package rpc

import (
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/activity"
)

func (*Server) ping(*Call, *protocol.EmptyRequest) (*protocol.EmptyReply, error) {
	return &protocol.EmptyReply{}, nil
}

func (s *Server) outcome(c *Call, req *protocol.OutcomeRequest) (*protocol.OutcomeReply, error) {
	if err := s.awaitInbox(c, req.Of); err != nil {
		return nil, err
	}
	if s.State.Deciding(req.Of) {
		if c.mayHold() {
			return nil, errHold
		}
		return nil, failure(protocol.Behind, "the worker is still carrying out that request")
	}
	rejections, known := s.State.Rejections(req.Of)
	if !known {
		return nil, failure(protocol.NotFound, "the outcome of that message is no longer kept: look for it in the events stream")
	}
	return &protocol.OutcomeReply{Rejections: rejections}, nil
}

func (s *Server) hosts(_ *Call, req *protocol.ListRequest) (*protocol.HostsReply, error) {
	hosts, more := fill(s.newPage(), s.State.Hosts(req.Page))
	reply := &protocol.HostsReply{Hosts: hosts}
	if more {
		reply.Page = hosts[len(hosts)-1].ID
	}
	return reply, nil
}

func (s *Server) drain(_ *Call, req *protocol.DrainRequest) (*protocol.DrainReply, error) {
	status, ok := s.State.Drain(req.Host)
	if !ok {
		return nil, s.notFound("host", req.Host)
	}
	return &protocol.DrainReply{Drain: &status}, nil
}

// maxEntries is how many tasks a queue's status names in each tally. The count includes the rest.
const maxEntries = 100

func (s *Server) queues(_ *Call, req *protocol.ListRequest) (*protocol.QueuesReply, error) {
	from, ok := pageIndex(req.Page)
	if !ok {
		return nil, badPage(req.Page, "queues")
	}
	all := s.State.Queues()
	for i := range all {
		pass := &all[i].LastPass
		for _, tally := range []*activity.Tally{&pass.Allocations, &pass.Reservations} {
			tally.Entries = tally.Entries[:min(len(tally.Entries), maxEntries)]
		}
	}
	queues, next := fillFrom(s.newPage(), all, from)
	return &protocol.QueuesReply{Queues: queues, Page: next}, nil
}

func (s *Server) settings(*Call, *protocol.EmptyRequest) (*protocol.SettingsReply, error) {
	return &protocol.SettingsReply{Settings: new(s.State.Settings())}, nil
}
