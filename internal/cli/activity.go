package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/client"
)

// maxShownRequests is how many requests of one record are printed as text.
const maxShownRequests = 20

func newActivity(a *app) *cobra.Command {
	var q activity.Query
	var limit int
	var window string
	var cmd *cobra.Command
	names := nameFlags{"request": taskIDs}
	cmd = a.onNames(&cobra.Command{
		Use:   "activity CONTEXT",
		Short: "Show the scheduler's recent looks at a context, newest first",
		Long: `Show the scheduler's recent looks at a context, newest first, also for a while after
its tasks have ended. Records are filtered, then summarised, then limited.

A request is a task or an array. A service's context is "service NAME".`,
		Example: `  billet activity nightly --request train --limit 5
  billet activity nightly --summarise --window 1m --group-by-reason
  billet activity 'service db'`,
		Args: cmdline.Takes("CONTEXT", 1, 1),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("limit") {
				q.Limit = &limit
			}
			if cmd.Flags().Changed("window") {
				if err := q.Window.UnmarshalText([]byte(window)); err != nil {
					return usage(fmt.Errorf("--window: %w", err))
				}
				if q.Window == 0 {
					return usage(errors.New("--window 0: use a positive time"))
				}
			}
			if err := q.Validate(); err != nil {
				return usage(fmt.Errorf("--%w", err))
			}
			return nil
		},
	}, contextNames, func(ctx context.Context, c *client.Client, args []string) error {
		defer a.noteUnknownNames(ctx, c, cmd, names)
		return a.activity(ctx, c, args[0], q)
	})
	set := cmd.Flags()
	set.SortFlags = false
	set.IntSliceVar(&q.Priorities, "priority", nil, "only requests of this `priority`; repeat for more")
	set.StringArrayVar(&q.Requests, "request", nil, "only the task or the array with this `id`; repeat for more")
	set.BoolVar(&q.Summarise, "summarise", false, "make one record of the latest attempt for each request and host")
	set.StringVar(&window, "window", "",
		"`time` that a summary reaches back from the newest record (default "+activity.DefaultWindow.String()+")")
	set.IntVar(&limit, "limit", 0, "only this `number` of the newest records (default all)")
	set.BoolVar(&q.GroupByReason, "group-by-reason", false, "fold a request's attempts on hosts by their state and reason")
	a.completeFlags(cmd, names)
	return cmd
}

func (a *app) activity(ctx context.Context, c *client.Client, name string, q activity.Query) error {
	views, err := collect(c.Records(ctx, name, q))
	if errors.Is(err, client.ErrNotFound) {
		if t, lookUp := c.Status(ctx, name); lookUp == nil {
			return fmt.Errorf("%s is a task: try %s", name, phrase.Command([]string{"billet", "activity", t.Context, "--request", name}))
		}
		if _, lookUp := c.Service(ctx, name); lookUp == nil {
			return fmt.Errorf("%s is a service: try billet activity 'service %[1]s'", name)
		}
	}
	if err != nil {
		return err
	}
	if a.json() {
		return a.stdout.JSON(views)
	}
	for _, v := range views {
		printView(a.stdout, v)
	}
	if len(views) == 0 {
		a.notef("the pool keeps no record of context %s that matches", name)
	}
	return nil
}

func printView(out *output.Stream, v activity.View) {
	head := fmt.Sprintf("%s %s pass=%d", v.Time.Local().Format(time.DateOnly+" "+clockLayout), v.State, v.Pass)
	counts := keyValues([][2]string{
		{"queue", v.Queue},
		{"allocated", nonZeroText(v.Allocations.Count)},
		{"reserved", nonZeroText(v.Reservations.Count)},
		{"renewed", nonZeroText(v.Renewals)},
	})
	out.Linef("%s", strings.Join(append([]string{head}, counts...), " "))
	for _, step := range v.Attempts {
		printAttempt(out, "  ", step)
	}
	for _, r := range v.Requests[:min(len(v.Requests), maxShownRequests)] {
		priority := ""
		if r.Priority != nil && *r.Priority != 0 {
			priority = fmt.Sprintf(" (priority %d)", *r.Priority)
		}
		out.Linef("  %s%s: %s", r.ID, priority, r.State)
		for _, step := range r.Attempts[:min(len(r.Attempts), maxShownRequests)] {
			printAttempt(out, "    ", step)
		}
		if more := len(r.Attempts) - maxShownRequests; more > 0 {
			out.Linef("    and %s; --group-by-reason folds them", phrase.Counted(more, "more attempt"))
		}
		for _, g := range r.Groups {
			hosts := hostsSuffix(activity.Reason{Count: len(g.Hosts), Hosts: g.Hosts[:min(len(g.Hosts), activity.MaxNamedHosts)]})
			out.Linef("    %s, %s%s", stateAndCode(g.State, g.Code), phrase.Counted(g.Count, "attempt"), hosts)
		}
	}
	if more := len(v.Requests) - maxShownRequests; more > 0 {
		out.Linef("  and %s; -o json lists everything", phrase.Counted(more, "more request"))
	}
}

func stateAndCode(state activity.State, code activity.Code) string {
	return strings.TrimSpace(string(state) + " " + string(code))
}

func printAttempt(out *output.Stream, indent string, step activity.Attempt) {
	about := stateAndCode(step.State, step.Code)
	if step.Task != "" && step.Task != step.RequestID {
		about += " for " + step.Task
	}
	if step.Host != "" {
		about += " on " + step.Host
	}
	if len(step.Alike) > 0 {
		about += fmt.Sprintf(", with %d alike", len(step.Alike))
	}
	out.Linef("%s%s%s", indent, about, reasonSuffix(strings.ReplaceAll(step.Diagnostic, "\n", "; ")))
	for _, r := range step.Reasons {
		out.Linef("%s  %s%s", indent, r.Code, hostsSuffix(r))
	}
	printExcluded(out, indent+"  excluded ", step.Excluded)
}
