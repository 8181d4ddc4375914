package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/pkg/client"
)

func newAcceptLoss(a *app) *cobra.Command {
	return a.onNames(&cobra.Command{
		Use:   "accept-loss SERVICE[/PARTITION]",
		Short: "Give up the data that a service's partitions wait for",
		Long: `Give up the lost copies of one partition that waits for them, or of every such
partition of one of your services. "billet why SERVICE" says where the copies are.
A partition that you name need not wait, if all its copies are failing.

The partition goes on from the best replica that it has left, which may have older
data or none. This cannot be undone: a copy that comes back later is stopped.`,
		Example: `  billet accept-loss db/3
  billet accept-loss db`,
		Args: cmdline.Takes("SERVICE[/PARTITION]", 1, 1),
	}, serviceNames, a.acceptLoss)
}

func (a *app) acceptLoss(ctx context.Context, c *client.Client, args []string) error {
	name, number, onePartition := strings.Cut(args[0], "/")
	var partitions []int
	if onePartition {
		partition, err := strconv.Atoi(number)
		if err != nil || partition < 0 {
			return usage(fmt.Errorf("%q is not a partition's number: write %s/0, or %[2]s for all that wait", number, name))
		}
		partitions = []int{partition}
	}
	if err := c.AcceptLoss(ctx, name, partitions...); err != nil {
		return err
	}
	if !a.json() {
		a.stdout.Linef("%s goes on without the copies that it waited for", args[0])
		return nil
	}
	s, err := c.Service(ctx, name)
	if err != nil {
		return fmt.Errorf("the loss was accepted, but: %w", err)
	}
	return a.stdout.JSON(s)
}
