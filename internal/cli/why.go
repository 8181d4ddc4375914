package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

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
		Args: takes("ID or SERVICE", 1, 1),
	}, either(serviceNames, taskIDs), a.why)
}

func (a *app) why(ctx context.Context, c *client.Client, args []string) error {
	why, err := c.Why(ctx, args[0])
	if err != nil {
		return err
	}
	if a.json() {
		return a.stdout.object(why)
	}
	out := a.stdout
	out.linef("%s", why.Summary)
	if len(why.Reasons) > 0 {
		out.section("Reasons:")
		printReasons(out, why.Reasons)
	}
	if len(why.Excluded) > 0 {
		out.section("Excluded:")
		printExcluded(out, "  ", why.Excluded)
	}
	if len(why.Nearest) > 0 {
		out.section("Nearest hosts:")
		for _, near := range why.Nearest {
			printNearHost(out, near)
		}
	}
	if len(why.Waited) > 0 {
		out.section("Earlier it waited because:")
		printReasons(out, why.Waited)
	}
	return nil
}

func printReasons(out *sink, reasons []activity.Reason) {
	for _, r := range reasons {
		out.linef("  %s%s", r.Code, onHosts(r))
		out.linef("    %s", r.Detail)
	}
}

func printExcluded(out *sink, indent string, excluded []activity.Exclusion) {
	for _, e := range excluded {
		out.linef("%s%s %s, %s: %s", indent, e.Level, e.Name, e.Code, e.Detail)
	}
}

func onHosts(r activity.Reason) string {
	if len(r.Hosts) == 0 {
		return ""
	}
	names := strings.Join(r.Hosts, ", ")
	if more := r.Count - len(r.Hosts); more > 0 {
		names += fmt.Sprintf(" and %d more", more)
	}
	return fmt.Sprintf(", on %s: %s", phrase.Counted(r.Count, "host"), names)
}

func printNearHost(out *sink, near activity.NearHost) {
	out.linef("  %s", near.Host)
	if len(near.Blockers) == 0 {
		out.linef("    nothing keeps the task off this host")
	}
	for _, b := range near.Blockers {
		out.linef("    %s: %s", b.Code, b.Detail)
	}
	for _, h := range near.Holders {
		holds := "context " + h.Context
		if len(h.Resources) > 0 {
			holds += "; " + h.Resources.String()
		}
		out.linef("    in the way: task %s (%s)", h.Task, holds)
	}
}
