package supervisor

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/stdio"
	"github.com/billet-sched/billet/internal/protocol"
)

const (
	// MaxExecs is how many commands may run beside a host's attempts at once.
	MaxExecs = 64
	// hangUpGrace is the time from SIGHUP to SIGKILL for a command whose caller has gone.
	hangUpGrace = 2 * time.Second
	// reasonNoCaller kills an attempt that cannot go on without its caller. Its input gives the reason.
	reasonNoCaller = "killed for want of its caller"
)

// sessions is the server's state for requests of callers.
type sessions struct {
	// excusedUntil is the time before which no caller counts as gone, since none could be heard.
	excusedUntil atomic.Pointer[time.Time]
	// open counts the commands that start or run, or whose callers have yet to take their output.
	open atomic.Int32
	mu   sync.Mutex
	// execs has a command from before its start, so that a repeated request finds it.
	execs map[execKey]*execSession
}

type execKey struct{ key, caller string }

// execSession is a command that runs beside an attempt.
type execSession struct {
	input  *stdio.Input
	output stdio.Output
	// process, or else failure, is set before started closes.
	process driver.Process
	failure error
	started chan struct{}
	// result is set before ended closes.
	result driver.ExecResult
	ended  chan struct{}
	// abandoned, unless nil, is why its caller counts as gone. Its output is then lost.
	abandoned atomic.Pointer[string]
}

// excuse gives every caller its whole timeout again, and extra.
func (x *sessions) excuse(extra time.Duration) {
	x.excusedUntil.Store(new(time.Now().Add(protocol.CallerTimeout + extra)))
}

func (x *sessions) expired(seen time.Time) bool {
	return time.Since(seen) > protocol.CallerTimeout && time.Now().After(*x.excusedUntil.Load())
}

// answerCall sends the agent the answer to a caller's request.
func (s *server) answerCall(call sessionCall) {
	ctx, cancel := context.WithTimeout(context.Background(), protocol.MaxHold)
	defer cancel()
	serve := s.serveInput
	if call.Request.Exec {
		serve = s.serveExec
	}
	answer := sessionAnswer{ID: call.ID, State: serve(ctx, call.Request)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.agent != nil {
		s.agent.put(event{Answer: &answer})
	}
}

func (s *server) serveInput(ctx context.Context, request protocol.SessionRequest) protocol.SessionState {
	a := s.find(request.Key)
	if a != nil && a.input != nil && a.caller == request.Caller {
		a.input.Heard(request)
		return a.input.Serve(ctx, request)
	}
	r := lastRecord(s.dir, request.Key)
	switch {
	case r.Over() && r.Caller == request.Caller:
		return protocol.SessionState{Ended: true, Consumed: r.Consumed}
	case r.Over():
		return protocol.SessionState{Ended: true}
	case a == nil:
		return protocol.SessionState{Unstarted: true}
	case a.input == nil:
		return protocol.SessionState{Refusal: "it was submitted with no standard input"}
	}
	return protocol.SessionState{Refusal: "its standard input belongs to the caller that submitted it first"}
}

func (s *server) serveExec(ctx context.Context, request protocol.SessionRequest) protocol.SessionState {
	e, err := s.findExec(request)
	if err == nil {
		<-e.started
		err = e.failure
	}
	if bad, ok := errors.AsType[*driver.CommandError](err); ok {
		return protocol.SessionState{Ended: true, ExitCode: bad.Code, Reason: bad.Reason}
	}
	if err != nil {
		return protocol.SessionState{Refusal: err.Error()}
	}
	if e.input.Heard(request) {
		e.process.Signal(unix.SignalNum(request.Signal))
	}
	if request.Read == 0 {
		state := e.input.Serve(ctx, request)
		// Only a read says how the command ended.
		state.Ended = state.Ended && len(request.Command) == 0
		return state
	}
	var state protocol.SessionState
	state.Output, state.Ended = e.output.Read(ctx, request.Offset, request.Read)
	if why := e.abandoned.Load(); why != nil {
		return protocol.SessionState{Refusal: "the host ended the command: " + *why}
	}
	if state.Ended {
		state.ExitCode = e.result.ExitCode
		state.Reason = e.result.Reason
	}
	return state
}

// findExec returns a request's command, and begins its start if that is asked for and has not been done.
func (s *server) findExec(request protocol.SessionRequest) (*execSession, error) {
	x := &s.sessions
	key := execKey{request.Key, request.Caller}
	x.mu.Lock()
	defer x.mu.Unlock()
	if e := x.execs[key]; e != nil {
		return e, nil
	}
	if len(request.Command) == 0 {
		return nil, errors.New("the host no longer has the command")
	}
	instance := s.runningInstance(request.Key)
	if instance == nil {
		return nil, errors.New("it has no running process")
	}
	if x.open.Load() >= MaxExecs {
		return nil, fmt.Errorf("the host already runs %d such commands, which is the limit", MaxExecs)
	}
	e := &execSession{input: stdio.NewInput(request.Terminal), started: make(chan struct{}), ended: make(chan struct{})}
	x.execs[key] = e
	x.open.Add(1)
	// A container can hold up the start, for which no other command must wait.
	go x.start(key, e, instance, request.Command)
	return e, nil
}

func (x *sessions) start(key execKey, e *execSession, instance driver.Instance, command []string) {
	e.process, e.failure = instance.Exec(driver.Exec{Name: key.caller, Command: command, Input: e.input, Output: &e.output})
	if e.failure == nil {
		close(e.started)
		x.run(key, e)
		return
	}
	e.input.Close()
	x.open.Add(-1)
	x.forget(key)
	close(e.started)
}

func (x *sessions) forget(key execKey) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.execs, key)
}

// runningInstance returns that of a task's attempt, or of the process of the replica with that log.
// A replica's process has started before any of its hooks.
func (s *server) runningInstance(key string) driver.Instance {
	s.mu.Lock()
	var first *attempt
	for _, a := range s.attempts {
		runs := (a.status.Key == key || a.log == key) && a.status.PID != 0 && !a.status.Over()
		if runs && (first == nil || a.status.Started.Before(first.status.Started)) {
			first = a
		}
	}
	s.mu.Unlock()
	if first == nil || key == "" {
		return nil
	}
	first.mu.Lock()
	defer first.mu.Unlock()
	return first.instance
}

// run keeps a command's session until its caller has gone, and ends the command then if it still runs.
func (x *sessions) run(key execKey, e *execSession) {
	go func() {
		e.result = e.process.Wait()
		e.input.Close()
		close(e.ended)
		e.output.End()
	}()
	why := e.input.AwaitAbsence(x.expired, nil)
	e.abandoned.Store(&why)
	e.output.Discard()
	if !e.input.HangUp(why) {
		e.process.Signal(syscall.SIGHUP)
	}
	select {
	case <-e.ended:
	case <-time.After(hangUpGrace):
		e.process.Signal(syscall.SIGKILL)
		<-e.ended
	}
	x.open.Add(-1)
	// Until then, a request to start it may still be on its way.
	time.AfterFunc(protocol.CallerTimeout, func() { x.forget(key) })
}
