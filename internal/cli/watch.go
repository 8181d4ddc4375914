package cli

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

const clockLayout = "15:04:05.000"

func newWatch(a *app) *cobra.Command {
	var from string
	var count uint
	cmd := &cobra.Command{
		Use:   "watch events|activity",
		Short: "Follow what happens (events), or why (activity)",
		Long: `Follow one of the pool's streams until interrupted. Each item starts with its
sequence; to resume after one, give --from the next.`,
		ValidArgs: []string{"events", "activity"},
		Args: cobra.MatchAll(takes("a stream: events or activity", 1, 1), func(_ *cobra.Command, args []string) error {
			if args[0] != "events" && args[0] != "activity" {
				return fmt.Errorf("unknown stream %q: use events or activity", args[0])
			}
			return nil
		}),
		RunE: func(cmd *cobra.Command, args []string) error {
			position, err := parsePosition(from)
			if err != nil {
				return usage(err)
			}
			ctx := cmd.Context()
			return a.connected(ctx, func(c *client.Client) error {
				if args[0] == "events" {
					return watch(ctx, a, c.Events(ctx, position), count, printEvent)
				}
				return watch(ctx, a, c.Activity(ctx, position), count, printRecord)
			})
		},
	}
	cmd.Flags().StringVar(&from, "from", "now", "`position` to start at: now, start, or a sequence")
	cmd.Flags().UintVarP(&count, "count", "n", 0, "exit after this `number` of items")
	return cmd
}

func parsePosition(text string) (client.Position, error) {
	switch text {
	case "now":
		return client.Now, nil
	case "start":
		return client.Beginning, nil
	}
	seq, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("--from %q: use now, start, or a sequence such as 42", text)
	}
	return max(client.Position(seq), client.Beginning), nil
}

func watch[T any](ctx context.Context, a *app, items iter.Seq2[T, error], count uint, show func(*sink, T)) error {
	var shown uint
	for item, err := range items {
		switch {
		case ctx.Err() != nil:
			return nil // An interrupt is how a watch is meant to end.
		case err != nil:
			return err
		case !a.json():
			show(a.stdout, item)
		default:
			if err := a.stdout.item(item); err != nil {
				return err
			}
		}
		if shown++; shown == count {
			break
		}
	}
	return nil
}

func stamp(seq uint64, t time.Time) string {
	return fmt.Sprintf("%-5d %s", seq, t.Local().Format(clockLayout))
}

func printEvent(out *sink, e api.Event) {
	var about []string
	for _, field := range [][2]string{
		{"task", e.Task}, {"service", e.Service}, {"partition", optionalText(e.Partition)}, {"role", e.Role},
		{"epoch", unlessZero(e.Epoch)}, {"host", e.Host}, {"from", e.From}, {"attempt", unlessZero(e.Attempt)}, {"gpus", numbers(e.GPUs)},
		{"exit", optionalText(e.ExitCode)}, {"client", e.Client},
	} {
		if field[1] != "" {
			about = append(about, field[0]+"="+field[1])
		}
	}
	if e.Reason != "" {
		about = append(about, "("+e.Reason+")")
	}
	out.linef("%s %-9s %s", stamp(e.Seq, e.Time), e.Kind, strings.Join(about, " "))
}

func printRecord(out *sink, r activity.Record) {
	out.linef("%s %-9s context=%s queue=%s", stamp(r.Seq, r.Time), r.State, r.Context, r.Queue)
	for _, step := range r.Attempts {
		about := cmp.Or(step.Task, step.RequestID, r.Context)
		if step.Level == activity.LevelQueue {
			about = "queue " + r.Queue
		}
		if len(step.Alike) > 0 {
			about += fmt.Sprintf(" and %d alike", len(step.Alike))
		}
		if step.Host != "" {
			about += " on " + step.Host
		}
		out.linef("      %-11s %s: %s", step.State, about, strings.ReplaceAll(step.Diagnostic, "\n", "; "))
		printExcluded(out, "        excluded  ", step.Excluded)
	}
}
