package rpc

import (
	"cmp"
	"strconv"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

func (s *Server) status(c *Call, req *protocol.StatusRequest) (*protocol.StatusReply, error) {
	if req.Wait && s.State.TaskState(req.Task) == api.Pending && c.mayHold() {
		return nil, errHold
	}
	status, ok := s.State.Task(req.Task)
	if !ok {
		return nil, s.notFound("task", req.Task)
	}
	return &protocol.StatusReply{Tasks: []api.TaskStatus{status}}, nil
}

func (s *Server) wait(c *Call, req *protocol.WaitRequest) (*protocol.StatusReply, error) {
	hold := len(req.Tasks) > 0 && !s.State.TaskState(req.Tasks[0]).Final() && c.mayHold()
	// A held query is tried after every step, which is too often to look up all its tasks.
	if hold && c.held {
		return nil, errHold
	}
	for _, id := range req.Tasks {
		if s.State.TaskState(id) == "" {
			return nil, s.notFound("task", id)
		}
	}
	if hold {
		return nil, errHold
	}
	reply := new(protocol.StatusReply)
	page := s.newPage()
	for _, id := range req.Tasks {
		if !s.State.TaskState(id).Final() {
			break
		}
		status, _ := s.State.Task(id)
		if !page.fits(status) {
			break
		}
		reply.Tasks = append(reply.Tasks, status)
	}
	return reply, nil
}

func (s *Server) known(_ *Call, req *protocol.KnownRequest) (*protocol.KnownReply, error) {
	reply := new(protocol.KnownReply)
	page := s.newPage()
	for _, id := range req.Tasks {
		if status, ok := s.State.Task(id); ok {
			if !page.fits(status) {
				break
			}
			reply.Tasks = append(reply.Tasks, status)
		}
		reply.Next++
	}
	return reply, nil
}

func (s *Server) tasks(_ *Call, req *protocol.TasksRequest) (*protocol.TasksReply, error) {
	after, err := strconv.ParseUint(cmp.Or(req.Page, "0"), 10, 63)
	if err != nil {
		return nil, badPage(req.Page, "tasks")
	}
	reply := new(protocol.TasksReply)
	page := s.newPage()
	for position, status := range s.State.Tasks(after, req.Filter) {
		if !page.fits(status) {
			reply.Page = strconv.FormatUint(after, 10)
			break
		}
		reply.Tasks = append(reply.Tasks, status)
		after = position
	}
	return reply, nil
}

func (s *Server) why(_ *Call, req *protocol.WhyRequest) (*protocol.WhyReply, error) {
	why, ok := s.State.Why(req.Task)
	if !ok {
		return nil, s.notFound("task", req.Task)
	}
	return &protocol.WhyReply{Why: &why}, nil
}

func (s *Server) context(c *Call, req *protocol.ContextRequest) (*protocol.ContextReply, error) {
	if req.Wait && s.State.ContextOpen(req.Context, c.client) {
		if c.mayHold() {
			return nil, errHold
		}
		return &protocol.ContextReply{}, nil
	}
	status, ok := s.State.Context(req.Context, c.client)
	if !ok {
		return nil, s.notFound("context", req.Context)
	}
	return &protocol.ContextReply{Context: &status}, nil
}
