package client

import (
	"context"
	"errors"
	"time"

	"github.com/billet-sched/billet/internal/platform/peek"
	"github.com/billet-sched/billet/internal/platform/peer"
	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/api"
)

const reasonLeft = "its caller has left"

// firstWindow is how much input is sent before the process has read any.
const firstWindow = 64 << 10

// endDelay holds back the end of a pipe. Ctrl-C ends the pipe's writer as it signals this
// program, and must take effect before a process can take half its input for the whole.
const endDelay = 100 * time.Millisecond

// session is the caller's end of one attempt's input, or of one command. Once it has its key, it is safe for concurrent use.
type session struct {
	c *Client
	// task or replica is what it is with, and past the key of an earlier attempt.
	task, replica, past string
	key, caller         string
	exec                bool
}

// ask repeats a request through outages until it is answered. With untilTimeout, a silent agent gets one try.
func (s *session) ask(ctx context.Context, request protocol.SessionRequest, policy retryPolicy) (*protocol.SessionReply, error) {
	if len(request.Data)+len(request.Command) > 0 {
		if err := peer.CheckSecret(s.c.nc, "the input"); err != nil {
			return nil, err
		}
	}
	request.Key = s.key
	request.Caller = s.caller
	request.Exec = s.exec
	query := &protocol.SessionQuery{Task: s.task, Replica: s.replica, Past: s.past, Request: request}
	var retry backoff
	for {
		reply, err := call(ctx, s.c, protocol.OpSession, query, policy)
		switch {
		case err == nil && reply.Unsupported:
			return reply, errorOf("the agent of host "+reply.Host+" is of an earlier release, "+
				"and can neither forward input nor run a command beside a task", errors.ErrUnsupported)
		case err == nil && reply.State.Refusal != "":
			return reply, errors.New(reply.State.Refusal)
		case !errors.Is(err, ErrUnavailable) || policy == untilTimeout:
			return reply, err
		}
		if err := retry.pause(ctx); err != nil {
			return nil, err
		}
	}
}

// lastWord makes a request after ctx may have ended, and gives it a limited time.
func (s *session) lastWord(ctx context.Context, request protocol.SessionRequest) (*protocol.SessionReply, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.c.timeout)
	defer cancel()
	return s.ask(ctx, request, untilCancelled)
}

// leave tells the host at once what it would otherwise conclude from the caller's silence.
func (s *session) leave(ctx context.Context, why string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), protocol.MaxHold)
	defer cancel()
	_, _ = s.ask(ctx, protocol.SessionRequest{Leave: why}, untilTimeout)
}

// maxData is how much data fits in one of the session's messages.
func (s *session) maxData() int {
	return max(1, min(transport.PartSize(s.c.nc), protocol.MaxControlBytes)-protocol.SessionOverhead)
}

// control sends changes of the window and signals in their order, until ctx ends or a signal
// cannot be delivered. Either channel may be nil.
func (s *session) control(ctx context.Context, resized <-chan api.Terminal, signals <-chan string) error {
	for sequence := 1; ; sequence++ {
		request := protocol.SessionRequest{Sequence: sequence}
		select {
		case size, open := <-resized:
			if !open {
				resized = nil
				continue
			}
			request.Resize = &size
			// The session's other requests meet any error that this does.
			_, _ = s.ask(ctx, request, untilCancelled)
		case request.Signal = <-signals:
			if err := s.signal(ctx, request); err != nil {
				return err
			}
		case <-ctx.Done():
			return nil
		}
	}
}

// signal outlasts a takeover, and then gives up, so that Ctrl-C ends the wait for a host that is gone.
func (s *session) signal(ctx context.Context, request protocol.SessionRequest) error {
	ctx, cancel := context.WithTimeout(ctx, 2*s.c.outageLimit())
	defer cancel()
	if _, err := s.ask(ctx, request, untilCancelled); errors.Is(err, context.DeadlineExceeded) {
		return errorOf(request.Signal+" could not be delivered, because the pool or the host does not answer", ErrUnavailable)
	}
	return nil
}

// feeder sends a stream to one process, and consumes as much of it as that has read.
type feeder struct {
	*session
	stream *peek.Stream
	// received is how much the host is known to have. sent is more while a request is unanswered.
	received, sent int64
	// read is how much the process is known to have read.
	read int64
	// answered means that the host has had a request, and ended that it has had the end of the stream.
	answered, ended bool
	// early means that the attempt had not started at the last request, so it is no use to send data yet.
	early bool
	// failure is why the stream cannot be read.
	failure error
}

// step makes one exchange. It waits up to a second for input, or for the process to read.
func (f *feeder) step(ctx context.Context) (*protocol.SessionReply, error) {
	var request protocol.SessionRequest
	if !f.early {
		request = f.next()
	}
	idle := len(request.Data) == 0 && !request.EOF && !request.Wait
	if idle && f.answered && !f.early && f.stream.Await(ctx, time.Second) {
		request = f.next()
	}
	if request.EOF && f.answered && f.stream.Piped() && !wakeup.Sleep(ctx, endDelay) {
		return nil, ctx.Err()
	}
	f.sent = max(f.sent, request.Offset+int64(len(request.Data)))
	reply, err := f.ask(ctx, request, untilCancelled)
	if err != nil {
		return reply, err
	}
	f.early = reply.Key == "" || reply.State.Unstarted
	if f.early && !f.answered {
		// The host has kept nothing, so the input may still change.
		_ = f.stream.Rewind()
	}
	if f.early {
		return reply, nil
	}
	f.answered = true
	f.received = max(f.received, reply.State.Received)
	f.ended = f.ended || request.EOF && f.received == f.sent
	f.consume(reply.State)
	return reply, nil
}

// next returns the request for what the stream has now.
func (f *feeder) next() protocol.SessionRequest {
	consumed := f.stream.Offset()
	request := protocol.SessionRequest{Offset: f.received, Consumed: f.read, Wait: true}
	if f.failure == nil && !f.ended {
		limit := protocol.InputWindow
		if consumed == 0 {
			limit = firstWindow
		}
		var data []byte
		data, request.EOF, f.failure = f.stream.Peek(limit)
		request.Data = data[min(f.received-consumed, int64(len(data))):]
		request.Wait = request.EOF || f.stream.Stuck()
		if len(request.Data) > f.maxData() {
			request.Data = request.Data[:f.maxData()]
			request.EOF = false
			request.Wait = false
		}
	}
	if f.failure != nil {
		request.Wait = true
	}
	// A process that has the whole input, or has yet to read what it has, may need no more.
	if f.failure != nil && !f.ended && f.read >= f.received {
		request.Leave = f.failure.Error()
	}
	return request
}

func (f *feeder) consume(state protocol.SessionState) {
	f.read = max(f.read, state.Consumed)
	if err := f.stream.ConsumeTo(state.Consumed); f.failure == nil {
		f.failure = err
	}
}

// settle is for when the feeding stops before the process's end has been seen. It consumes what that has read by now.
func (f *feeder) settle(ctx context.Context) error {
	if f.sent == f.stream.Offset() && f.answered {
		return nil
	}
	reply, err := f.lastWord(ctx, protocol.SessionRequest{})
	if err == nil {
		f.consume(reply.State)
	}
	return err
}
