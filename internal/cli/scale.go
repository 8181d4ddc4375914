package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func newScale(a *app) *cobra.Command {
	var scale api.Scale
	cmd := a.onNames(&cobra.Command{
		Use:   "scale NAME",
		Short: "Change how many partitions or replicas a service has",
		Long: `Change the size of one of your services. Partitions are added or removed at the
end, and the service's last role makes up the difference in replicas.

Submitting the service's document again restores the size that it gives.`,
		Example: `  billet scale db --replicas 5
  billet scale cache --partitions 64`,
		Args: cmdline.Takes("NAME", 1, 1),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			var faults flagFaults
			check := func(flag string, n int) {
				if cmd.Flags().Changed(flag) && n < 1 {
					faults.check(flag, errors.New(`use 1 or more, or stop the service with "billet delete"`))
				}
			}
			check("partitions", scale.Partitions)
			check("replicas", scale.Replicas)
			if len(faults) == 0 && scale == (api.Scale{}) {
				return usage(errors.New("give --partitions, --replicas or both"))
			}
			return usage(errors.Join(faults...))
		},
	}, serviceNames, func(ctx context.Context, c *client.Client, args []string) error {
		scale.Service = args[0]
		return a.scale(ctx, c, scale)
	})
	cmd.Flags().IntVar(&scale.Partitions, "partitions", 0, "`number` of partitions")
	cmd.Flags().IntVar(&scale.Replicas, "replicas", 0, "`number` of replicas in each partition, in all roles together")
	return cmd
}

func (a *app) scale(ctx context.Context, c *client.Client, scale api.Scale) error {
	if err := c.Scale(ctx, scale); err != nil {
		return err
	}
	s, err := c.Service(ctx, scale.Service)
	if err != nil {
		return fmt.Errorf("the service was scaled, but: %w", err)
	}
	if a.json() {
		return a.stdout.JSON(s)
	}
	a.stdout.Linef("%s now has %s, each with %s", s.Name, phrase.Counted(s.Partitions, "partition"), roleList(s.Roles))
	return nil
}

func newDelete(a *app) *cobra.Command {
	return a.onNames(&cobra.Command{
		Use:     "delete NAME",
		Short:   "Delete a service and stop its replicas",
		Long:    `Delete one of your services. It is listed as deleting until its last replica has stopped.`,
		Example: "  billet delete cache",
		Args:    cmdline.Takes("NAME", 1, 1),
	}, serviceNames, a.delete)
}

func (a *app) delete(ctx context.Context, c *client.Client, args []string) error {
	name := args[0]
	if err := c.Delete(ctx, name); err != nil {
		return err
	}
	_, err := c.Service(ctx, name)
	gone := errors.Is(err, client.ErrNotFound)
	switch {
	case err != nil && !gone:
		return fmt.Errorf("the deletion was accepted, but: %w", err)
	case a.json():
		return a.stdout.JSON(map[string]any{"name": name, "deleting": !gone})
	case gone:
		a.stdout.Linef("%s is deleted", name)
	default:
		a.stdout.Linef("%s is deleted, and its replicas are being stopped", name)
	}
	return nil
}
