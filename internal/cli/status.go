package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func newStatus(a *app) *cobra.Command {
	return a.onNames(&cobra.Command{
		Use:   "status ID",
		Short: "Show one task with its earlier attempts, or an array",
		Example: `  billet status build-7
  billet status build-7 -o json`,
		Args: cmdline.Takes("ID", 1, 1),
	}, taskIDs, a.status)
}

func (a *app) status(ctx context.Context, c *client.Client, args []string) error {
	t, err := c.Status(ctx, args[0])
	if errors.Is(err, client.ErrNotFound) {
		if _, lookUp := c.Service(ctx, args[0]); lookUp == nil {
			return fmt.Errorf("%s is a service: try billet services %[1]s", args[0])
		}
	}
	if err != nil {
		return err
	}
	if a.json() {
		return a.stdout.JSON(t)
	}
	output.PrintFields(a.stdout, [][2]string{
		{"id", t.ID},
		{"state", string(t.State)},
		{"tasks", stateCounts(t.Counts)},
		{"reason", t.Reason},
		{"exit code", optionalText(t.ExitCode)},
		{"reserved", t.Reserved},
		{"expected start", timeText(t.ExpectedStart)},
		{"host", t.Host},
		{"attempt", nonZeroText(t.Attempt)},
		{"gpus", numbers(t.GPUs)},
		{"image", t.Image},
		{"digest", t.ImageDigest},
		{"command", phrase.Command(t.Command)},
		{"resources", t.Resources.String()},
		{"exclusivity", string(t.Exclusivity)},
		{"priority", nonZeroText(t.Priority)},
		{"context", t.Context},
		{"queue", t.Queue},
		{"array", t.Array},
		{"gang", t.Gang},
		{"owner", t.Owner},
		{"submitted", timeText(&t.Submitted)},
		{"started", timeText(t.Started)},
		{"ended", timeText(t.Ended)},
		{"trace", t.TraceID},
	})
	if len(t.Retried) > 0 {
		printRetried(a.stdout, t)
	}
	if t.State == api.Pending || t.Counts[api.Pending] > 0 {
		a.stdout.Hintf("To see why it waits: %s", phrase.Command([]string{"billet", "why", t.ID}))
	}
	return nil
}

func printRetried(out *output.Stream, t api.TaskStatus) {
	out.Section("Earlier attempts:")
	list := output.NewTable("ATTEMPT", "HOST", "STARTED", "TIME", "EXIT", "REASON")
	ran := 0
	for _, try := range t.Retried {
		took := ""
		if try.Started != nil {
			took = timeBetween(*try.Started, try.Ended)
			ran = try.Number
		}
		list.Row(strconv.Itoa(try.Number), try.Host, orDash(timeText(try.Started)), orDash(took),
			orDash(optionalText(try.ExitCode)), try.Reason)
	}
	list.Print(out)
	if ran > 0 {
		out.Hintf("To see what one printed: %s", phrase.Command([]string{"billet", "logs", t.ID, "--attempt", strconv.Itoa(ran)}))
	}
}
