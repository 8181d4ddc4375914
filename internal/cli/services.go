package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func newServices(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "services [NAME]",
		Short: "List the pool's services, or show one with its replicas",
		Args:  takes("", 0, 1),
		RunE: a.online(func(ctx context.Context, c *client.Client, args []string) error {
			if len(args) == 1 {
				return a.service(ctx, c, args[0])
			}
			services, err := collect(c.Services(ctx))
			if err != nil {
				return err
			}
			if a.json() {
				return a.stdout.object(services)
			}
			printServices(a.stdout, services)
			return nil
		}),
	}
}

func printServices(out *sink, services []api.ServiceStatus) {
	list := newTable("NAME", "READY", "PARTITIONS", "ROLES", "VERSION", "OWNER", "STATE")
	for _, s := range services {
		list.row(s.Name, fmt.Sprintf("%d/%d", s.Ready, s.Wanted), strconv.Itoa(s.Partitions), roleList(s.Roles),
			strconv.Itoa(s.Version), s.Owner, serviceState(s))
	}
	list.print(out)
}

func (a *app) service(ctx context.Context, c *client.Client, name string) error {
	s, err := c.Service(ctx, name)
	if err != nil {
		return err
	}
	replicas, err := collect(c.Replicas(ctx, name))
	if err != nil {
		return err
	}
	sortReplicas(s, replicas)
	if a.json() {
		return a.stdout.object(struct {
			api.ServiceStatus
			Replicas []api.ReplicaStatus `json:"replicas"`
		}{s, replicas})
	}
	printFields(a.stdout, [][2]string{
		{"name", s.Name}, {"state", serviceState(s)}, {"ready", fmt.Sprintf("%d of %d", s.Ready, s.Wanted)},
		{"partitions", strconv.Itoa(s.Partitions)}, {"roles", roleList(s.Roles)},
		{"command", commandLine(s.Command)}, {"version", strconv.Itoa(s.Version)}, {"owner", s.Owner},
	})
	if len(replicas) > 0 {
		a.stdout.linef("")
		printReplicas(a.stdout, replicas)
	}
	if !s.Settled && !s.Deleting {
		section(a.stdout, "To see what it lacks: billet why "+s.Name)
	}
	return nil
}

func printReplicas(out *sink, replicas []api.ReplicaStatus) {
	list := newTable("PARTITION", "ROLE", "HOST", "STATE", "EPOCH", "VERSION", "RESTARTS", "GPUS", "FROM", "REASON")
	for _, r := range replicas {
		role := r.Role
		if !r.Confirmed {
			role += "?"
		}
		list.row(strconv.Itoa(r.Partition), role, r.Host, string(r.State), strconv.FormatUint(r.Epoch, 10), strconv.Itoa(r.Version),
			strconv.Itoa(r.Restarts), orDash(numbers(r.GPUs)), orDash(r.From), r.Reason)
	}
	list.print(out)
}

// sortReplicas orders by partition, and then from the highest role down.
func sortReplicas(s api.ServiceStatus, replicas []api.ReplicaStatus) {
	rank := map[string]int{} // A role that the service does not list, such as standby, is lowest.
	for i, role := range s.Roles {
		rank[role.Name] = len(s.Roles) - i
	}
	slices.SortFunc(replicas, func(a, b api.ReplicaStatus) int {
		return cmp.Or(a.Partition-b.Partition, rank[b.Role]-rank[a.Role], cmp.Compare(a.Host, b.Host))
	})
}

func partitionName(service string, partition int) string {
	return service + "/" + strconv.Itoa(partition)
}

func roleList(roles []api.Role) string {
	words := make([]string, len(roles))
	for i, role := range roles {
		words[i] = role.Name + "=" + strconv.Itoa(role.Count)
	}
	return strings.Join(words, ",")
}

// serviceState says "settled", or what keeps a service from that.
func serviceState(s api.ServiceStatus) string {
	switch {
	case s.Deleting:
		return "deleting"
	case s.Settled:
		return "settled"
	}
	var parts []string
	for _, part := range []struct {
		n    int
		what string
	}{
		{s.Wanted - s.Placed, "unplaced"}, {s.Placed - s.Ready, "not ready"}, {s.Leaderless, "leaderless"},
		{s.Moving, "moving"}, {s.Outdated, "outdated"},
	} {
		if part.n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", part.n, part.what))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "not settled")
}

func newScale(a *app) *cobra.Command {
	var scale api.Scale
	cmd := &cobra.Command{
		Use:   "scale NAME",
		Short: "Change how many partitions or replicas a service has",
		Long: `Change the size of one of your services. Partitions are added or removed at the
end, and the service's last role makes up the difference in replicas.

Submitting the service's document again restores the size that it gives.`,
		Example: `  billet scale db --replicas 5
  billet scale cache --partitions 64`,
		Args: takes("NAME", 1, 1),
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
		RunE: a.online(func(ctx context.Context, c *client.Client, args []string) error {
			scale.Service = args[0]
			return a.scale(ctx, c, scale)
		}),
	}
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
		return a.stdout.object(s)
	}
	a.stdout.linef("%s now has %s, each with %s", s.Name, counted(s.Partitions, "partition"), roleList(s.Roles))
	return nil
}

func newDelete(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "delete NAME",
		Short: "Delete a service and stop its replicas",
		Long:  `Delete one of your services. It is listed as deleting until its last replica has stopped.`,
		Args:  takes("NAME", 1, 1),
		RunE:  a.online(a.delete),
	}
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
		return a.stdout.object(map[string]any{"name": name, "deleting": !gone})
	case gone:
		a.stdout.linef("%s is deleted", name)
	default:
		a.stdout.linef("%s is deleted, and its replicas are being stopped", name)
	}
	return nil
}
