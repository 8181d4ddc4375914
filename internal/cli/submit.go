package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func newSubmit(a *app) *cobra.Command {
	var wait, reuse bool
	var logins registryLogins
	cmd := &cobra.Command{
		Use:   "submit FILE",
		Short: "Submit a document of tasks and services",
		Long: `Submit a YAML or JSON document, or standard input for "-", and print its tasks' ids
and its services' names. A service that the pool has already is updated.

The document is accepted or refused whole. Each task runs in a directory of its own
on its host, which holds only its inputs. Their paths are relative to the document,
and the files are sent before this returns. "billet fetch" gets a task's outputs.

A task that the pool has already under its id is not run again, and standard error says so.

With --wait, the exit code is 1 unless every task succeeds, and also if all had ended
before they were sent. Ctrl-C leaves the work going.`,
		Example: `  billet submit job.yaml
  billet submit job.yaml --wait
  echo '{"tasks": [{"command": ["uname", "-a"]}]}' | billet submit -`,
		Args: cmdline.Takes("FILE", 1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			doc, err := a.readDocument(ctx, args[0], api.ForSubmit)
			if err != nil {
				return err
			}
			if err := logins.addTo(ctx, &doc); err != nil {
				return err
			}
			return a.connected(ctx, func(c *client.Client) error { return a.submit(ctx, c, doc, wait, reuse) })
		},
	}
	cmd.Flags().BoolVar(&wait, "wait", false,
		"wait until the services are settled and the tasks have ended, and exit 0 only if all succeed")
	cmd.Flags().BoolVar(&reuse, "reuse", false, "with --wait, if every task had ended already, give those results instead of an error")
	logins.register(cmd)
	return cmd
}

func (a *app) submit(ctx context.Context, c *client.Client, doc api.Document, wait, reuse bool) error {
	sent, err := sendDocument(ctx, c, doc)
	receipt := sent.Receipt
	if err != nil {
		return withTaskIDs(err, receipt)
	}
	if err := sent.errIfAllEnded("add --reuse"); err != nil && wait && !reuse {
		return err
	}
	a.noteDuplicates(sent)
	switch {
	case wait && len(receipt.Services) > 0:
		return a.waitForBoth(ctx, c, receipt)
	case wait:
		return a.wait(ctx, c, receipt.IDs)
	case a.json():
		return a.stdout.JSON(sent)
	}
	for _, id := range slices.Concat(receipt.IDs, receipt.Services) {
		a.stdout.Linef("%s", id)
	}
	return nil
}

// submission is a document that has been sent.
type submission struct {
	client.Receipt
	// Repeated lists the ids that the pool had already, and so does not run again.
	Repeated []string `json:"repeated,omitempty"`
	// earlier has their statuses from just before the document was sent.
	earlier map[string]api.TaskStatus
}

// sendDocument submits a document, and finds which of its tasks the pool already had. It asks before
// it submits, because afterwards a task that has just ended looks like one that ended earlier.
func sendDocument(ctx context.Context, c *client.Client, doc api.Document) (s submission, err error) {
	var ids []string
	for _, t := range doc.Tasks {
		if t.ID != "" {
			ids = append(ids, t.ID)
		}
	}
	s.earlier, err = c.Statuses(ctx, ids...)
	if err != nil {
		return s, fmt.Errorf("nothing was submitted: %w", err)
	}
	for _, id := range ids {
		if _, known := s.earlier[id]; known {
			s.Repeated = append(s.Repeated, id)
		}
	}
	s.Receipt, err = c.Submit(ctx, doc)
	return s, err
}

// withTaskIDs names the tasks that a failed submission may have left in the pool.
func withTaskIDs(err error, receipt client.Receipt) error {
	if len(receipt.IDs) == 0 {
		return err
	}
	return errors.Join(err, fmt.Errorf("its tasks: %s", strings.Join(receipt.IDs, " ")))
}
