package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/internal/platform/peek"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// stdinFlags say what becomes of standard input.
type stdinFlags struct{ always, never, tty bool }

func (f *stdinFlags) register(cmd *cobra.Command, ttyDefault string) {
	set := cmd.Flags()
	set.BoolVarP(&f.always, "stdin", "i", false, "forward standard input even from a terminal, or from a pipe on macOS")
	set.BoolVarP(&f.never, "no-stdin", "n", false, "give the command no standard input")
	set.BoolVarP(&f.tty, "tty", "t", false, "run the command on a pseudo-terminal that is joined to this one"+ttyDefault)
}

func (f *stdinFlags) check(detach bool) error {
	switch {
	case f.tty && detach:
		return errors.New("--tty needs this command to stay, and --detach leaves: give one")
	case f.always && detach:
		return errors.New("--stdin needs this command to stay, and --detach leaves: give one, or send a file with --in")
	case f.never && (f.always || f.tty):
		return errors.New("--no-stdin rules out --stdin and --tty: give one")
	}
	return nil
}

// localInput is the standard input here, as a remote command is to have it.
type localInput struct {
	// reader is nil if the command gets none.
	reader io.Reader
	kind   peek.Kind
	// terminal is set with --tty.
	terminal *api.Terminal
	// asked means that a flag has asked for it.
	asked bool
}

// input takes nothing from a terminal unless it is asked to, since what is typed may be meant for the shell.
func (f *stdinFlags) input() (localInput, error) {
	if f.never {
		return localInput{}, nil
	}
	in := localInput{reader: os.Stdin, kind: peek.Probe(os.Stdin), asked: f.always || f.tty}
	switch {
	case f.tty && in.kind != peek.Terminal:
		return in, usage(errors.New("--tty needs a terminal, and standard input is none: leave it out to pass a pipe or a file"))
	case f.tty:
		in.terminal = describeTerminal()
	case in.kind == peek.Terminal && f.always:
		in.reader = foregroundReader{os.Stdin}
	case in.kind == peek.Terminal, in.kind == peek.Empty:
		in.reader = nil
	}
	return in, nil
}

// foregroundReader reads a terminal only while the program is its foreground job. Otherwise SIGTTIN would stop the program.
type foregroundReader struct{ terminal *os.File }

func (r foregroundReader) Read(p []byte) (int, error) {
	const pause = 100 * time.Millisecond
	for {
		// A job may be put in the background while it waits, so it reads only once there is a line.
		typed := peek.Readable(r.terminal, pause)
		if !output.InForeground(r.terminal) {
			time.Sleep(pause)
		} else if typed {
			return r.terminal.Read(p)
		}
	}
}

// unpeekable stands for a pipe that could be forwarded only by taking data which the task may not want.
type unpeekable struct{}

func (unpeekable) Read([]byte) (int, error) {
	return 0, errors.New("on this system, billet run forwards a pipe only with --stdin; --no-stdin gives the task none")
}

// forTask returns the field for a task that is to have the input, or nil.
func (in localInput) forTask() *api.Stdin {
	if in.reader == nil {
		return nil
	}
	// A pipe with no data is often only inherited, and must not keep a task from the hosts that cannot forward it.
	optional := !in.asked && (in.kind == peek.Idle || in.kind == peek.Unpeekable) && !peek.Readable(os.Stdin, 0)
	return &api.Stdin{From: rand.Text(), Optional: optional, Terminal: in.terminal}
}

// noteUnsentInput is for a task that is left to run by itself.
func (a *app) noteUnsentInput(in localInput) {
	if in.kind == peek.Ready || in.kind == peek.Idle || in.kind == peek.Unpeekable && peek.Readable(os.Stdin, 0) {
		a.notef("a detached task gets no standard input, and none is read here: send a file with --in, or add -n to hide this note")
	}
}

// feeding forwards standard input to a task. A nil one forwards nothing.
type feeding struct {
	app *app
	// terminal is nil without --tty.
	terminal *localTerminal
	stop     func()
	err      error
}

// feed starts to forward the input of a task that has been sent. It stops when ctx ends, and must be finished.
func (a *app) feed(ctx context.Context, c *client.Client, task api.Task, sent submission, in localInput) *feeding {
	if task.Stdin == nil {
		return nil
	}
	if len(sent.Repeated) > 0 {
		if in.kind == peek.Ready || in.asked {
			a.notef("a repeat takes no standard input from here")
		}
		return nil
	}
	if in.kind == peek.Unpeekable && !in.asked {
		in.reader = unpeekable{}
	}
	f := &feeding{app: a}
	var resized <-chan api.Terminal
	if in.terminal != nil {
		f.terminal = a.watchTerminal()
		resized = f.terminal.resized
		// A second signal ends the program at once, so the first must restore the terminal.
		context.AfterFunc(ctx, f.terminal.restore)
	}
	task.ID = sent.IDs[0]
	f.stop = inBackground(ctx, func(ctx context.Context) {
		f.err = c.Feed(ctx, task, in.reader, resized)
		if f.err != nil && !errors.Is(f.err, errors.ErrUnsupported) {
			a.printError(f.err)
			f.err = nil
		}
	})
	return f
}

// placed is for when the task has a host. Until then, Ctrl-C cancels it.
func (f *feeding) placed() {
	if f != nil && f.terminal != nil {
		f.terminal.makeRaw()
	}
}

// finish returns an error if input has arrived for a task whose host could not take any.
func (f *feeding) finish() error {
	if f == nil {
		return nil
	}
	if f.terminal != nil {
		f.terminal.restore()
	}
	f.stop()
	switch {
	case f.err == nil:
	case peek.Readable(os.Stdin, 0) && peek.Probe(os.Stdin) != peek.Empty:
		return fmt.Errorf("the task did not get its standard input: %w", f.err)
	default:
		f.app.notef("the task had no standard input: %v", f.err)
	}
	return nil
}
