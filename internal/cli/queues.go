package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func newQueues(a *app) *cobra.Command {
	var busy bool
	cmd := a.onNames(&cobra.Command{
		Use:   "queues [PATH]",
		Short: "Show the tree of queues, with what each is due, uses and waits for",
		Long: `Show the tree of queues, or its part from PATH down. A queue's numbers include those
of the queues beneath it.

SHARE is what is used and reserved over the guarantee, in the resource where that is
highest. The sibling with the lowest share goes first, and one over 100% is borrowing.
WAITING leaves out tasks that have reserved a host, or that wait for other tasks.`,
		Example: `  billet queues
  billet queues research --busy`,
		Args: cmdline.Takes("", 0, 1),
	}, queuePaths, func(ctx context.Context, c *client.Client, args []string) error {
		queues, err := collect(c.Queues(ctx))
		if err != nil {
			return err
		}
		for _, path := range args {
			queues = filterList(queues, func(q activity.QueueStatus) bool { return withinQueue(q.Path, path) })
			if len(queues) == 0 {
				return fmt.Errorf("queue %q %w in pool %s", path, client.ErrNotFound, a.pool)
			}
		}
		if busy {
			queues = filterList(queues, func(q activity.QueueStatus) bool { return q.Active.Tasks+q.Reserved.Tasks+q.Waiting.Tasks > 0 })
		}
		return printList(a, queues, printQueues)
	})
	cmd.Flags().BoolVar(&busy, "busy", false, "only queues with tasks that run or wait")
	return cmd
}

func printQueues(out *output.Stream, queues []activity.QueueStatus) {
	list := output.NewTable("QUEUE", "STATE", "GUARANTEE", "MAX", "OWNER-MAX", "SHARE", "USED", "RESERVED", "WAITING")
	for _, q := range queues {
		state := "open"
		share := ""
		if q.Stopped {
			state = "stopped"
		}
		if q.Share != nil {
			share = fmt.Sprintf("%.0f%%", *q.Share*100)
		}
		list.Row(strings.Repeat("  ", strings.Count(q.Path, "/"))+q.Path, state,
			orDash(amounts(nonZero(q.Guarantee))), orDash(amounts(q.Max)), orDash(amounts(q.OwnerMax)), orDash(share),
			load(q.Active), load(q.Reserved), load(q.Waiting))
	}
	list.Print(out)
}

// load writes a number of tasks and what they ask for, as one word.
func load(u activity.Usage) string {
	if u.Tasks == 0 {
		return "-"
	}
	return strings.TrimSuffix("tasks="+strconv.Itoa(u.Tasks)+","+amounts(nonZero(u.Resources)), ",")
}

func nonZero(r api.Resources) api.Resources {
	kept := api.Resources{}
	for name, q := range r {
		if q != 0 {
			kept[name] = q
		}
	}
	return kept
}

func amounts(r api.Resources) string {
	shown := make(map[string]string, len(r))
	for name, q := range r {
		shown[name] = amount(name, q)
	}
	return pairs(shown)
}
