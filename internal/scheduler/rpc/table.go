package rpc

import (
	"errors"
	"fmt"

	"github.com/billet-sched/billet/internal/protocol"
)

// handlers returns the handler of each row in protocol's table, by the row's name.
//
// A handler runs in the writer's loop, between steps, so it may read the state and must not
// block. It returns a reply, a failure, errHold, or whatever inBackground returns.
func handlers() table {
	t := table{}
	handle(t, protocol.OpPing, (*Server).ping)
	handle(t, protocol.OpOutcome, (*Server).outcome)
	handle(t, protocol.OpStatus, (*Server).status)
	handle(t, protocol.OpWait, (*Server).wait)
	handle(t, protocol.OpKnown, (*Server).known)
	handle(t, protocol.OpTasks, (*Server).tasks)
	handle(t, protocol.OpWhy, (*Server).why)
	handle(t, protocol.OpContext, (*Server).context)
	handle(t, protocol.OpRecords, (*Server).records)
	handle(t, protocol.OpOutput, (*Server).output)
	handle(t, protocol.OpSession, (*Server).session)
	handle(t, protocol.OpHosts, (*Server).hosts)
	handle(t, protocol.OpDrain, (*Server).drain)
	handle(t, protocol.OpQueues, (*Server).queues)
	handle(t, protocol.OpSettings, (*Server).settings)
	handle(t, protocol.OpServices, (*Server).services)
	handle(t, protocol.OpReplicas, (*Server).replicas)
	handle(t, protocol.OpRebalance, (*Server).rebalance)
	handle(t, protocol.OpEvents, (*Server).events)
	handle(t, protocol.OpActivity, (*Server).activity)
	return t
}

type table map[string]handler

// handler is a typed handler in the form that all share.
type handler struct {
	newRequest func() protocol.Query
	run        func(*Server, *Call) (reply any, err error)
}

// pointerTo is the type of a query's request, whose struct is T.
type pointerTo[T any] interface {
	*T
	protocol.Query
}

// handle adds a handler, which must take the request and return the reply that op names.
func handle[T any, Request pointerTo[T], Reply any](
	t table, op protocol.Op[Request, Reply], run func(*Server, *Call, Request) (*Reply, error),
) {
	t[op.Name()] = handler{
		newRequest: func() protocol.Query { return Request(new(T)) },
		run:        func(s *Server, c *Call) (any, error) { return run(s, c, c.request.(Request)) },
	}
}

var (
	// errHold has the handler run again after each step. Return it only while Call.mayHold is true.
	errHold = errors.New("the query waits for a change")
	// errAnswered means that the reply is sent by other means.
	errAnswered = errors.New("the query is answered elsewhere")
)

func failure(code protocol.FailureCode, format string, args ...any) *protocol.Failure {
	return &protocol.Failure{Code: code, Message: fmt.Sprintf(format, args...)}
}

// notFound is the failure for a task, a host or the like that the pool does not have.
func (s *Server) notFound(kind, name string) error {
	return failure(protocol.NotFound, "pool %s has no %s %q", s.Pool, kind, name)
}
