package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func newRun(a *app) *cobra.Command {
	var f taskFlags
	var stdin stdinFlags
	var doc api.Document
	var detach, reuse bool
	var logins registryLogins
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run one command in the pool, as if it ran here",
		Long: `Run one command in the pool, copy its output here, and exit with its code.

The command runs in a directory of its own on the host that takes it, with none of your
environment. No shell reads the command; for one, use sh -c.

That directory holds what --in sends: a file, or a directory's contents without .git and
what .gitignore and .billetignore name. PATH:TO puts it at TO. What --out names is written
beneath the current directory when the task ends, even if it failed.

Standard input is forwarded from a pipe or a file, and only what the task reads of it is
consumed. For a terminal, add --stdin, or --tty for a shell or an editor.

Ctrl-C cancels the task, and a second one leaves without waiting for it to stop; the
exit code is then 130. It is 125 if Billet fails or the task has no code to give, and
126 or 127 if the command cannot be started.`,
		Example: `  billet run -- uname -a
  billet run --in . --out report.xml -- ./run-tests
  billet run --image golang:1.26 --in . -- go test ./...
  billet run -- sort < names.txt
  billet run --tty --gpu 1 -- bash
  billet run --cpu 4 --memory 8Gi --gpu 1 --require gpu_model=A10,T4 -- /opt/ml/train --fast
  billet run --exclusivity exclusive --timeout 30m --detach -- sh -c 'cd /srv/app && make bench'`,
		Args: func(cmd *cobra.Command, args []string) error {
			if f.task.Image != "" {
				return nil // The image has a command of its own.
			}
			return cmdline.Takes("COMMAND, as in: billet run -- echo hello", 1, -1)(cmd, args)
		},
		ValidArgsFunction: cmdline.CompletePath("file"),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			doc, err = f.document(args)
			return usage(errors.Join(err, stdin.check(detach)))
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			if err := a.checkUserFlag(); err != nil {
				return withCode(exitNoCode, err)
			}
			if err := logins.addTo(ctx, &doc); err != nil {
				return withCode(exitNoCode, err)
			}
			input, err := stdin.input()
			if err != nil {
				return err
			}
			return withCode(exitNoCode, a.connected(ctx, func(c *client.Client) error {
				if detach {
					a.noteUnsentInput(input)
					return a.runDetached(ctx, c, doc)
				}
				return a.run(ctx, c, doc, input, reuse)
			}))
		},
	}
	// Whatever follows the command's name is the command's, even without "--".
	cmd.Flags().SetInterspersed(false)
	f.register(cmd)
	logins.register(cmd)
	stdin.register(cmd, "")
	a.completeFlags(cmd, nameFlags{
		"context":       contextNames,
		"queue":         queuePaths,
		"require":       hostLabels,
		"tag":           hostTags,
		"zone":          zoneNames,
		"pod":           podNames,
		"cluster":       clusterNames,
		"avoid-zone":    zoneNames,
		"avoid-pod":     podNames,
		"avoid-cluster": clusterNames,
		"avoid-host":    hostIDs,
	})
	cmd.Flags().BoolVar(&detach, "detach", false, "print the task's id once it is accepted, and leave it running")
	cmd.Flags().BoolVar(&reuse, "reuse", false,
		"if the task with this --id has ended already, give its output and exit code instead of an error")
	return cmd
}

func (a *app) runDetached(ctx context.Context, c *client.Client, doc api.Document) error {
	sent, err := sendDocument(ctx, c, doc)
	if err != nil {
		return withTaskIDs(err, sent.Receipt)
	}
	a.noteLocalFile(doc.Tasks[0])
	a.noteDuplicates(sent)
	if a.json() {
		return a.stdout.JSON(map[string]any{"id": sent.IDs[0], "sequence": sent.Sequence, "repeated": len(sent.Repeated) > 0})
	}
	a.stdout.Linef("%s", sent.IDs[0])
	return nil
}

func (a *app) run(ctx context.Context, c *client.Client, doc api.Document, input localInput, reuse bool) error {
	doc.Tasks[0].Stdin = input.forTask()
	sent, err := sendDocument(ctx, c, doc)
	// An interrupted submission that may have arrived goes on to be cancelled.
	if err != nil && (ctx.Err() == nil || len(sent.IDs) == 0) {
		return withTaskIDs(err, sent.Receipt)
	}
	if errors.Is(err, client.ErrUnconfirmed) {
		// The submission may still be in flight, and a cancellation could overtake it.
		// Submitting it again makes sure that it has arrived.
		doc.Tasks[0].ID = sent.IDs[0]
		if _, err := c.Submit(context.WithoutCancel(ctx), doc); err != nil && !errors.Is(err, client.ErrStored) {
			return withTaskIDs(fmt.Errorf("the task may have been submitted, and is not cancelled: %w", err), sent.Receipt)
		}
	}
	if err := sent.errIfAllEnded("add --reuse"); err != nil && !reuse {
		return err
	}
	a.noteDuplicates(sent)
	feeding := a.feed(ctx, c, doc.Tasks[0], sent, input)
	task, err := a.attach(ctx, c, sent.IDs[0], feeding.placed)
	if err := feeding.finish(); err != nil {
		return err
	}
	if !task.State.Final() {
		return err
	}
	fetchErr := a.fetchAfterRun(ctx, c, task)
	err = a.finishRun(task, err)
	if task.State == api.Failed {
		a.noteLocalFile(doc.Tasks[0])
	}
	return cmp.Or(fetchErr, err)
}

// finishRun reports how a task ended, and returns the error that gives its exit code.
func (a *app) finishRun(task api.TaskStatus, copyErr error) error {
	if copyErr != nil {
		a.notef("some output is missing: %v", copyErr)
	}
	if a.json() {
		if err := a.stdout.JSON(task); err != nil {
			return err
		}
	}
	if task.State == api.Succeeded && copyErr != nil {
		return &exitError{code: exitNoCode}
	}
	if task.State == api.Succeeded {
		if task.Reason != "" {
			a.notef("task %s %s", task.ID, outcomeText(task.State, task.Reason))
		}
		return nil
	}
	code := exitNoCode
	if task.ExitCode != nil && *task.ExitCode != 0 {
		code = *task.ExitCode
	}
	// A plain non-zero exit gets no message, as in a shell.
	if task.Reason != fmt.Sprintf("exited with code %d", code) {
		a.notef("task %s %s", task.ID, outcomeText(task.State, task.Reason))
	}
	return &exitError{code: code}
}
