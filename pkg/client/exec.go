package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/platform/peek"
	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// ExecOptions describes a command to run beside a task or a replica.
type ExecOptions struct {
	// Task is the id of a running task. Replica, the id of an api.ReplicaStatus, may stand in for it.
	Task, Replica string
	// Command is the program and its arguments. No shell reads it.
	Command []string
	// Stdin is consumed as Feed consumes its input. Without it the input is empty,
	// and without Stdout or Stderr that stream is dropped.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Terminal, if set, gives the command a pseudo-terminal, all of whose output goes
	// to Stdout. Resized gives its window's new sizes.
	Terminal *api.Terminal
	Resized  <-chan api.Terminal
	// Signals go to the command's process group. One that cannot be delivered ends the call.
	Signals <-chan os.Signal
}

// Exec runs a command as a task or a replica runs: on its host, as its user, and with its working directory,
// environment and cgroup. Only the owner or an administrator may. The command and all that it
// has started are killed when it exits, when the task ends, and when ctx does.
//
// It returns the exit code as a shell would give it, and -1 if there is none. A command that could not be
// started, or was killed for a reason other than one of Signals, has both a code and an error.
func (c *Client) Exec(ctx context.Context, opts ExecOptions) (exitCode int, err error) {
	if (opts.Task == "") == (opts.Replica == "") {
		return -1, errors.New("name either a task or a replica to run the command beside")
	}
	s := &session{c: c, task: opts.Task, replica: opts.Replica, caller: rand.Text(), exec: true}
	asTask := api.Task{Command: opts.Command, Stdin: &api.Stdin{From: s.caller, Terminal: opts.Terminal}}
	if err := (api.Document{Tasks: []api.Task{asTask}}).Validate(api.ForSubmit); err != nil {
		return -1, err
	}
	reply, err := s.startExec(ctx, opts)
	if err == nil && reply.Key == "" {
		err = emptyReply(protocol.OpSession)
	}
	if err != nil && reply != nil {
		err = fmt.Errorf("run a command beside %s: %w", cmp.Or(opts.Task, "the replica"), err)
	}
	if err != nil {
		return -1, err
	}
	if reply.State.Ended {
		return resultOf(reply.State)
	}
	s.key = reply.Key
	defer s.leave(ctx, reasonLeft)
	return s.runExec(ctx, opts)
}

// startExec waits for an agent that may be restarting.
func (s *session) startExec(ctx context.Context, opts ExecOptions) (*protocol.SessionReply, error) {
	var retry backoff
	began := time.Now()
	for {
		reply, err := s.ask(ctx, protocol.SessionRequest{Command: opts.Command, Terminal: opts.Terminal}, untilTimeout)
		failure, failed := errors.AsType[*protocol.Failure](err)
		switch {
		case !failed || time.Since(began) > agentRestartTimeouts*s.c.timeout:
			return reply, err
		case failure.Code == protocol.Unannounced:
			err = s.c.control(ctx, protocol.ControlRequest{Announce: true}, "request", "the command was not run")
		case failure.Code == protocol.Unavailable:
			err = retry.pause(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
}

func resultOf(end protocol.SessionState) (int, error) {
	if end.Reason != "" {
		return end.ExitCode, errors.New(end.Reason)
	}
	return end.ExitCode, nil
}

// runExec carries the streams of a command that has started.
func (s *session) runExec(ctx context.Context, opts ExecOptions) (int, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	var beside sync.WaitGroup
	defer beside.Wait()
	defer cancel(nil)
	beside.Go(func() { s.feedExec(ctx, opts.Stdin) })
	signals := make(chan string)
	beside.Go(func() { nameSignals(ctx, opts.Signals, signals) })
	beside.Go(func() {
		if err := s.control(ctx, opts.Resized, signals); err != nil {
			cancel(err)
		}
	})

	request := protocol.SessionRequest{Read: s.maxData()}
	for {
		reply, err := s.ask(ctx, request, untilCancelled)
		if err != nil {
			return -1, fmt.Errorf("the command's result is unknown: %w", cmp.Or(context.Cause(ctx), err))
		}
		for _, piece := range reply.State.Output {
			to := opts.Stdout
			if piece.Stderr {
				to = opts.Stderr
			}
			if to == nil {
				to = io.Discard
			}
			if _, err := to.Write(piece.Data); err != nil {
				return -1, fmt.Errorf("write the command's output: %w", err)
			}
			request.Offset += int64(len(piece.Data))
		}
		if reply.State.Ended {
			return resultOf(reply.State)
		}
	}
}

// feedExec goes on after the command's end, since its requests show that the caller lives while a write of output blocks.
func (s *session) feedExec(ctx context.Context, input io.Reader) {
	if input == nil {
		input = strings.NewReader("")
	}
	f := &feeder{session: s, stream: peek.New(input, 0)}
	defer f.stream.Close()
	for {
		reply, err := f.step(ctx)
		if ctx.Err() != nil {
			_ = f.settle(ctx)
			return
		}
		if err != nil {
			s.leave(ctx, err.Error())
			return
		}
		if reply.State.Ended {
			break
		}
	}
	for wakeup.Sleep(ctx, renewEvery) {
		_, _ = s.ask(ctx, protocol.SessionRequest{}, untilCancelled)
	}
}

// nameSignals passes signals on by name, since their numbers differ between systems.
func nameSignals(ctx context.Context, signals <-chan os.Signal, names chan<- string) {
	for {
		select {
		case signal, open := <-signals:
			if !open {
				return
			}
			select {
			case names <- signalName(signal):
			case <-ctx.Done():
			}
		case <-ctx.Done():
			return
		}
	}
}
