package rpc

import (
	"cmp"
	"context"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/pkg/api"
)

// session passes a caller's request to the host of a task's latest attempt or of a replica. It keeps no
// state, so a session goes on under the next writer.
func (s *Server) session(c *Call, query *protocol.SessionQuery) (*protocol.SessionReply, error) {
	request := query.Request
	what := cmp.Or(query.Task, "the replica")
	where, found, err := s.locateSession(query)
	if err != nil {
		return nil, err
	}
	if found && !s.State.MayTouch(c.client, where.Owner) {
		return nil, failure(protocol.Forbidden,
			"%s belongs to %s, and only its owner or an administrator may run a command beside it or give it input", what, where.Owner)
	}
	starts := len(request.Command) > 0
	if starts && query.Replica == "" {
		if err := s.checkRunning(c, query.Task); err != nil {
			return nil, err
		}
	}
	final := s.State.TaskState(query.Task).Final()
	switch {
	case request.Key != "" && request.Key != where.Key:
		return &protocol.SessionReply{Key: request.Key, State: cutOff(request, "its attempt has been replaced")}, nil
	case found && where.Key != query.Past:
	case !final && c.mayHold():
		return nil, errHold
	default:
		return &protocol.SessionReply{Final: final}, nil
	}

	reply := &protocol.SessionReply{Key: where.Key, Host: where.Host}
	if !s.State.HostHas(where.Host, protocol.FeatureSessions) {
		reply.Unsupported = true
		return reply, nil
	}
	if starts && !s.MaySubmit(c.client) {
		// A reader may have the name of an owner or an administrator, as after a change of role.
		return nil, failure(protocol.Unannounced, "%s has not shown that it may submit", c.client)
	}
	if starts {
		// The arguments are left out, since they may hold secrets.
		s.Log.Info().Str("client", c.client).Str("owner", where.Owner).Str("host", where.Host).
			Str("beside", cmp.Or(query.Task, query.Replica)).Str("program", request.Command[0]).
			Bool("tty", request.Terminal != nil).Msg("exec")
	}
	request.Key = where.Key
	return inBackground(s, c, func(ctx context.Context) (*protocol.SessionReply, error) {
		answer, err := s.askHost(ctx, where.Host, protocol.OutputRequest{Key: where.Key, Ended: where.Ended, Session: &request})
		switch {
		case err == nil:
			return reply, codec.Unmarshal(answer, &reply.State)
		case !where.Ended:
			return nil, failure(protocol.Unavailable, "%s is on host %s, whose agent does not answer", what, where.Host)
		}
		reply.State = cutOff(request, "its attempt has ended, and host "+where.Host+" does not answer")
		return reply, nil
	})
}

// locateSession reports false for a task that has had no attempt.
func (s *Server) locateSession(query *protocol.SessionQuery) (where core.Whereabouts, found bool, _ error) {
	if query.Replica != "" {
		where, found = s.State.Replica(query.Replica)
		if !found {
			return where, false, s.notFound("replica", query.Replica)
		}
		return where, true, nil
	}
	if s.State.TaskState(query.Task) == "" {
		return where, false, s.notFound("task", query.Task)
	}
	where, found = s.State.Attempt(query.Task, 0)
	return where, found, nil
}

// checkRunning refuses a task that no command can run beside. It holds the query for one that is about to start.
func (s *Server) checkRunning(c *Call, id string) error {
	task, _ := s.State.Task(id)
	switch {
	case task.Counts != nil:
		return failure(protocol.BadQuery, "%s is an array: pick one of its tasks, as in %s", id, api.MemberID(id, 0))
	case task.State == api.Running:
		return nil
	case task.State.Final():
		return failure(protocol.BadQuery, "task %s has ended (%s), and a command can run only beside a running task", id, task.State)
	case task.State == api.Assigned && c.mayHold():
		return errHold
	}
	return failure(protocol.BadQuery, `task %s is %s and has not started: see "billet why %[1]s"`, id, task.State)
}

// cutOff is the answer for an attempt that is over, when its host cannot give one.
func cutOff(request protocol.SessionRequest, why string) protocol.SessionState {
	if request.Exec {
		return protocol.SessionState{Refusal: why}
	}
	return protocol.SessionState{Ended: true}
}
