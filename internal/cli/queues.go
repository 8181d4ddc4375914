package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func newQueues(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "queues",
		Short: "Show the tree of queues, with what each is due, uses and waits for",
		Long: `Show the tree of queues. A queue's numbers include those of the queues beneath it.

SHARE is what is used and reserved over the guarantee, in the resource where that is
highest. The sibling with the lowest share goes first, and one over 100% is borrowing.
WAITING leaves out tasks that have reserved a host, or that wait for other tasks.`,
		Args: takes("", 0, 0),
		RunE: a.online(a.queues),
	}
}

func (a *app) queues(ctx context.Context, c *client.Client, _ []string) error {
	queues, err := collect(c.Queues(ctx))
	if err != nil {
		return err
	}
	if a.json() {
		return a.stdout.object(queues)
	}
	list := newTable("QUEUE", "STATE", "GUARANTEE", "MAX", "OWNER-MAX", "SHARE", "USED", "RESERVED", "WAITING")
	for _, q := range queues {
		state, share := "open", ""
		if q.Stopped {
			state = "stopped"
		}
		if q.Share != nil {
			share = fmt.Sprintf("%.0f%%", *q.Share*100)
		}
		list.row(strings.Repeat("  ", strings.Count(q.Path, "/"))+q.Path, state,
			orDash(amounts(nonZero(q.Guarantee))), orDash(amounts(q.Max)), orDash(amounts(q.OwnerMax)), orDash(share),
			load(q.Active), load(q.Reserved), load(q.Waiting))
	}
	list.print(a.stdout)
	return nil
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
