package cli

import (
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func newLogs(a *app) *cobra.Command {
	var opts client.OutputOptions
	cmd := &cobra.Command{
		Use:   "logs ID",
		Short: "Print a task's output",
		Long: `Print a task's standard output and standard error to the same streams here.

Output stays on the host that ran the task, so that host's agent must be running.`,
		Args: takes("ID", 1, 1),
		PreRunE: func(*cobra.Command, []string) error {
			if opts.Attempt < 0 {
				return usage(errors.New("--attempt: attempts count from 1"))
			}
			return nil
		},
		RunE: a.online(func(ctx context.Context, c *client.Client, args []string) error { return a.logs(ctx, c, args[0], opts) }),
	}
	cmd.Flags().BoolVarP(&opts.Follow, "follow", "f", false, "keep printing, through any retries, until the task ends")
	cmd.Flags().IntVar(&opts.Attempt, "attempt", 0, "`number` of the attempt, from 1 (default the latest)")
	return cmd
}

// outputLine is a line of output under -o json.
type outputLine struct {
	Attempt int    `json:"attempt"`
	Stream  string `json:"stream"`
	Line    string `json:"line"`
}

func (a *app) logs(ctx context.Context, c *client.Client, id string, opts client.OutputOptions) error {
	if opts.Follow {
		defer a.explainWaits(ctx, c, []string{id}, isWaiting)()
	}
	current := 0
	asJSON := func(stream string) *lineWriter {
		// Only the write can fail, and that interrupts the command.
		return &lineWriter{emit: func(line string) { _ = a.stdout.item(outputLine{current, stream, line}) }}
	}
	outLines, errLines := asJSON("stdout"), asJSON("stderr")
	defer errLines.flush()
	defer outLines.flush()
	var stdout, stderr io.Writer = a.stdout, a.stderr
	if a.json() {
		stdout, stderr = outLines, errLines
	}
	opts.OnAttempt = func(attempt int) {
		outLines.flush()
		errLines.flush()
		if current > 0 {
			a.notef("task %s: attempt %d", id, attempt)
		}
		current = attempt
	}
	task, err := c.Output(ctx, id, stdout, stderr, opts)
	switch {
	case err != nil || task.Attempt > 0:
	case task.State == api.Pending:
		a.notef("task %s has not started: add -f to wait for it", id)
	default:
		a.notef("task %s never ran: it %s", id, ending(task.State, task.Reason))
	}
	return err
}
