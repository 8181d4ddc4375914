package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func newDrain(a *app) *cobra.Command {
	var deadline string
	var opts client.DrainOptions
	var detach, undo bool
	cmd := a.onNames(&cobra.Command{
		Use:   "drain HOST",
		Short: "Empty a host, or put it back in service",
		Long: `Empty a host, and show what is left until nothing is. The host takes no more work,
its tasks run to their end, and each replica stops once another is ready elsewhere.

At the deadline, if there is one, what is left is stopped, except a partition's last
copy. Draining a host that is lost ends the wait for its tasks. The host stays out of
service, through restarts, until --undo. Ctrl-C leaves the drain on. The exit code is
1 if the drain is undone before the host is empty.`,
		Example: `  billet drain h7 --deadline 30m
  billet drain h7 --undo`,
		Args: cmdline.Takes("HOST", 1, 1),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("deadline") {
				return nil
			}
			var within api.Duration
			err := within.UnmarshalText([]byte(deadline))
			switch {
			case undo:
				err = errors.New("--undo ends a drain, so it takes none")
			case err == nil && within < 0:
				err = fmt.Errorf("%s is in the past: use 0s for now", within)
			}
			opts.Within = new(time.Duration(within))
			if err != nil {
				return usage(fmt.Errorf("--deadline: %w", err))
			}
			return nil
		},
	}, hostIDs, func(ctx context.Context, c *client.Client, args []string) error {
		if undo {
			return a.undrain(ctx, c, args[0])
		}
		return a.drain(ctx, c, args[0], opts, detach)
	})
	cmd.Flags().StringVar(&deadline, "deadline", "", "`time` from now, such as 30m, at which to stop what is left (default never)")
	cmd.Flags().BoolVar(&detach, "detach", false, "show what is left now, and do not wait")
	cmd.Flags().BoolVar(&undo, "undo", false, "put the host back in service, after a drain or a quarantine")
	return cmd
}

func (a *app) drain(ctx context.Context, c *client.Client, host string, opts client.DrainOptions, detach bool) error {
	err := c.Drain(ctx, host, opts)
	if err != nil {
		return err
	}
	var status api.DrainStatus
	printStatus := drainPrinter(a.progressStream())
	if detach {
		status, err = c.DrainStatus(ctx, host)
		if err == nil {
			printStatus(status)
		}
	} else {
		stop := a.showProgress(ctx, drainProgress(c, host))
		status, err = c.WaitDrain(ctx, host, printStatus)
		stop()
	}
	switch {
	case err != nil:
		a.notef(`no longer waiting; the drain stays on until "billet drain %s --undo"`, host)
		return err
	case !status.Draining:
		return fmt.Errorf("%s was put back in service before the drain ended", host)
	case a.json():
		return a.stdout.JSON(status)
	}
	return nil
}

func drainProgress(c *client.Client, host string) output.ProgressFunc {
	return func(ctx context.Context) string {
		s, err := c.DrainStatus(ctx, host)
		if err != nil || !s.Draining {
			return ""
		}
		return drainHeadline(s)
	}
}

// drainPrinter returns a function that prints what is new in each status of a drain.
func drainPrinter(out *output.Stream) func(api.DrainStatus) {
	headline := ""
	printed := map[api.Leftover]bool{}
	return func(s api.DrainStatus) {
		if !s.Draining {
			return
		}
		midway := headline != "" && s.Tasks+s.Replicas > 0
		if line := drainHeadline(s); line != headline && (!midway || !out.ShowsProgress()) {
			headline = line
			out.Linef("%s", line)
		}
		for _, left := range s.Left {
			if printed[left] {
				continue
			}
			printed[left] = true
			kind := "task"
			detail := left.Detail
			if left.Replica {
				kind = "replica"
			}
			if left.Blocked {
				detail = "is blocked: " + detail
			}
			out.Linef("  %s %s %s", kind, left.Name, detail)
		}
	}
}

func drainHeadline(s api.DrainStatus) string {
	if s.Tasks+s.Replicas == 0 {
		return fmt.Sprintf(`%s is empty, and takes no work until "billet drain %[1]s --undo"`, s.Host)
	}
	line := fmt.Sprintf("%s is draining: %s and %s left", s.Host, phrase.Counted(s.Tasks, "task"), phrase.Counted(s.Replicas, "replica"))
	if s.Deadline != nil {
		line += ", until " + timeText(s.Deadline) + " at the latest"
	}
	return line
}

func (a *app) undrain(ctx context.Context, c *client.Client, host string) error {
	if err := c.Undrain(ctx, host); err != nil {
		return err
	}
	if !a.json() {
		return a.printUndrained(ctx, c, host)
	}
	status, err := c.DrainStatus(ctx, host)
	if err != nil {
		return fmt.Errorf("the drain was undone, but: %w", err)
	}
	return a.stdout.JSON(status)
}

// printUndrained says whether a host takes work now that its drain is undone.
func (a *app) printUndrained(ctx context.Context, c *client.Client, host string) error {
	for h, err := range c.Hosts(ctx) {
		if err != nil {
			return fmt.Errorf("the drain was undone, but: %w", err)
		}
		if h.ID == host && h.State != api.HostUp {
			a.stdout.Linef("%s is not drained, but takes no work while it is %s%s", host, h.State, reasonSuffix(h.Reason))
			return nil
		}
	}
	a.stdout.Linef("%s is back in service", host)
	return nil
}
