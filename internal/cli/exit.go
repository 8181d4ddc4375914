package cli

import (
	"context"
	"errors"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

const (
	exitFailure = 1
	exitUsage   = 2
	// exitNoCode is for a run that has no failing code of the task's to pass on.
	// Tools such as env and timeout keep 125 for their own failures too.
	exitNoCode = 125
	// exitSignal plus a signal's number is what a shell reports for it.
	exitSignal = 128
)

const exitCodesHelp = `Exit codes:
  0        success
  1        an error, or a task that was waited for did not succeed
  2        a wrong command line
  125      run and exec: Billet failed, output was lost, or the task failed with no
           code of its own; otherwise they exit with the command's code
  128 + N  ended by signal N: 130 for Ctrl-C, 141 for a closed pipe`

// exitError ends the program with a code. With a nil err, it says nothing.
type exitError struct {
	code int
	err  error
	// remote means that the code is that of a command which was passed the signals, so it stands after one.
	remote bool
}

func (e *exitError) Unwrap() error { return e.err }

func (e *exitError) Error() string {
	if e.err == nil {
		return ""
	}
	return e.err.Error()
}

func withCode(code int, err error) error {
	if _, coded := errors.AsType[*exitError](err); coded || err == nil {
		return err
	}
	return &exitError{code: code, err: err}
}

func usage(err error) error { return withCode(exitUsage, err) }

// exit reports how a command ended, and returns the exit code.
func (a *app) exit(ctx context.Context, cmd *cobra.Command, err error) int {
	cause := context.Cause(ctx)
	sig, bySignal := errors.AsType[signalled](cause)
	coded, hasCode := errors.AsType[*exitError](err)
	switch {
	case errors.Is(cause, syscall.EPIPE):
		return exitSignal + int(syscall.SIGPIPE)
	case cause != nil && !bySignal:
		a.printError(cause)
		if (cmd.Name() == "run" || cmd.Name() == "exec") && cmd.Parent() == cmd.Root() {
			// Any other code could be mistaken for the task's own.
			return exitNoCode
		}
		return exitFailure
	case err == nil:
		return 0
	case bySignal && (!hasCode || !coded.remote):
		if !errors.Is(err, context.Canceled) || errors.Is(err, client.ErrStored) || errors.Is(err, client.ErrUnconfirmed) {
			a.printError(err)
		}
		return exitSignal + int(sig)
	}
	a.printError(err)
	if !a.ready {
		a.notef("see %q", cmd.CommandPath()+" --help")
		return exitUsage
	}
	if hasCode {
		return coded.code
	}
	return exitFailure
}

func (a *app) printError(err error) {
	for _, line := range errorLines(err) {
		line = strings.TrimSpace(line)
		if line != "" {
			a.stderr.RawLine(a.stderr.Paint(output.Red, "billet:") + " " + output.Escape(line))
		}
	}
}

// errorLines splits an error only at the line breaks that Billet wrote: between faults, and after a
// wrapped or joined error. Any other line break comes from a user's text, and stays to be escaped.
func errorLines(err error) []string {
	text := err.Error()
	switch e := err.(type) { //nolint:errorlint // This walks the chain itself.
	case api.Faults, *client.RejectedError:
		return strings.Split(text, "\n")
	case interface{ Unwrap() []error }:
		var lines []string
		for _, part := range e.Unwrap() {
			lines = append(lines, errorLines(part)...)
		}
		if strings.Join(lines, "\n") == text {
			return lines
		}
	}
	inner := errors.Unwrap(err)
	if inner == nil || !strings.Contains(text, inner.Error()) {
		return []string{text}
	}
	before, after, _ := strings.Cut(text, inner.Error())
	lines := errorLines(inner)
	lines[0] = before + lines[0]
	if advice, own := strings.CutPrefix(after, "\n"); own {
		return append(lines, advice)
	}
	lines[len(lines)-1] += after
	return lines
}
