package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/client"
)

func newWhy(a *app) *cobra.Command {
	return a.onNames(&cobra.Command{
		Use:   "why ID|SERVICE",
		Short: "Explain why a task waits or went where it did, or what a service lacks",
		Example: `  billet why train
  billet why db -o json`,
		Args: cmdline.Takes("ID or SERVICE", 1, 1),
	}, either(serviceNames, taskIDs), a.why)
}

func (a *app) why(ctx context.Context, c *client.Client, args []string) error {
	why, err := c.Why(ctx, args[0])
	if err != nil {
		return err
	}
	if a.json() {
		return a.stdout.JSON(why)
	}
	out := a.stdout
	out.Linef("%s", why.Summary)
	if len(why.Reasons) > 0 {
		out.Section("Reasons:")
		printReasons(out, why.Reasons)
	}
	if len(why.Excluded) > 0 {
		out.Section("Excluded:")
		printExcluded(out, "  ", why.Excluded)
	}
	if len(why.Nearest) > 0 {
		out.Section("Nearest hosts:")
		for _, near := range why.Nearest {
			printNearHost(out, near)
		}
	}
	if len(why.Waited) > 0 {
		out.Section("Earlier it waited because:")
		printReasons(out, why.Waited)
	}
	return nil
}

func printReasons(out *output.Stream, reasons []activity.Reason) {
	for _, r := range reasons {
		out.Linef("  %s%s", r.Code, hostsSuffix(r))
		out.Linef("    %s", r.Detail)
	}
}

func printExcluded(out *output.Stream, indent string, excluded []activity.Exclusion) {
	for _, e := range excluded {
		out.Linef("%s%s %s, %s: %s", indent, e.Level, e.Name, e.Code, e.Detail)
	}
}

func hostsSuffix(r activity.Reason) string {
	if len(r.Hosts) == 0 {
		return ""
	}
	names := strings.Join(r.Hosts, ", ")
	if more := r.Count - len(r.Hosts); more > 0 {
		names += fmt.Sprintf(" and %d more", more)
	}
	return fmt.Sprintf(", on %s: %s", phrase.Counted(r.Count, "host"), names)
}

func printNearHost(out *output.Stream, near activity.NearHost) {
	out.Linef("  %s", near.Host)
	if len(near.Blockers) == 0 {
		out.Linef("    nothing keeps the task off this host")
	}
	for _, b := range near.Blockers {
		out.Linef("    %s: %s", b.Code, b.Detail)
	}
	for _, h := range near.Holders {
		holds := "context " + h.Context
		if len(h.Resources) > 0 {
			holds += "; " + h.Resources.String()
		}
		out.Linef("    in the way: task %s (%s)", h.Task, holds)
	}
}
