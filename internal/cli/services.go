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

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// serviceFilter is what the flags of "billet services" ask for.
type serviceFilter struct {
	owner, host string
	unsettled   bool
}

func newServices(a *app) *cobra.Command {
	var f serviceFilter
	names := nameFlags{"owner": serviceOwners, "host": hostIDs}
	cmd := &cobra.Command{
		Use:   "services [NAME]",
		Short: "List the pool's services, or show one with its replicas",
		Example: `  billet services --unsettled
  billet services --host h7
  billet services db`,
		Args: cmdline.Takes("", 0, 1),
		PreRunE: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 && (f.owner != "" || f.unsettled) {
				return usage(errors.New("--owner and --unsettled choose among services: give them or NAME, not both"))
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&f.owner, "owner", "", "only services of the client of this `name`")
	cmd.Flags().StringVar(&f.host, "host", "", "only services with a replica on the host with this `id`; with NAME, only those replicas")
	cmd.Flags().BoolVar(&f.unsettled, "unsettled", false, "only services that lack something, or are changing")
	a.completeFlags(cmd, names)
	return a.onNames(cmd, serviceNames, func(ctx context.Context, c *client.Client, args []string) error {
		if len(args) == 1 {
			defer a.noteUnknownNames(ctx, c, cmd, names)
			return a.service(ctx, c, args[0], f)
		}
		services, err := f.services(ctx, c)
		if err != nil {
			return err
		}
		if len(services) == 0 {
			defer a.noteUnknownNames(ctx, c, cmd, names)
		}
		return printList(a, services, printServices)
	})
}

func (f serviceFilter) services(ctx context.Context, c *client.Client) ([]api.ServiceStatus, error) {
	services := []api.ServiceStatus{}
	for s, err := range c.Services(ctx) {
		if err != nil {
			return nil, err
		}
		if !matches(s.Owner, f.owner) || f.unsettled && s.Settled && !s.Deleting {
			continue
		}
		if f.host != "" {
			// A service can be deleted between the two queries.
			if replicas, err := f.replicas(ctx, c, s.Name); err != nil && !errors.Is(err, client.ErrNotFound) {
				return nil, err
			} else if len(replicas) == 0 {
				continue
			}
		}
		services = append(services, s)
	}
	return services, nil
}

func (f serviceFilter) replicas(ctx context.Context, c *client.Client, service string) ([]api.ReplicaStatus, error) {
	replicas, err := collect(c.Replicas(ctx, service))
	return filterList(replicas, func(r api.ReplicaStatus) bool { return matches(r.Host, f.host) }), err
}

func printServices(out *output.Stream, services []api.ServiceStatus) {
	list := output.NewTable("NAME", "READY", "PARTITIONS", "ROLES", "VERSION", "OWNER", "STATE")
	for _, s := range services {
		list.Row(s.Name, fmt.Sprintf("%d/%d", s.Ready, s.Wanted), strconv.Itoa(s.Partitions), roleList(s.Roles),
			strconv.Itoa(s.Version), s.Owner, serviceState(s))
	}
	list.Print(out)
}

func (a *app) service(ctx context.Context, c *client.Client, name string, f serviceFilter) error {
	s, err := c.Service(ctx, name)
	if err != nil {
		return err
	}
	replicas, err := f.replicas(ctx, c, name)
	if err != nil {
		return err
	}
	sortReplicas(s, replicas)
	if a.json() {
		return a.stdout.JSON(struct {
			api.ServiceStatus
			Replicas []api.ReplicaStatus `json:"replicas"`
		}{s, replicas})
	}
	output.PrintFields(a.stdout, [][2]string{
		{"name", s.Name}, {"state", serviceState(s)}, {"ready", fmt.Sprintf("%d of %d", s.Ready, s.Wanted)},
		{"partitions", strconv.Itoa(s.Partitions)}, {"roles", roleList(s.Roles)},
		{"image", s.Image}, {"digest", s.ImageDigest},
		{"command", phrase.Command(s.Command)}, {"version", strconv.Itoa(s.Version)}, {"owner", s.Owner},
	})
	if len(replicas) > 0 {
		a.stdout.Linef("")
		printReplicas(a.stdout, replicas)
	}
	if !s.Settled && !s.Deleting {
		a.stdout.Hintf("To see what it lacks: billet why %s", s.Name)
	}
	return nil
}

func printReplicas(out *output.Stream, replicas []api.ReplicaStatus) {
	list := output.NewTable("PARTITION", "ROLE", "HOST", "STATE", "EPOCH", "VERSION", "RESTARTS", "GPUS", "FROM", "REASON")
	for _, r := range replicas {
		role := r.Role
		if !r.Confirmed {
			role += "?"
		}
		state := string(r.State)
		if r.Behind {
			state += ",behind"
		}
		list.Row(strconv.Itoa(r.Partition), role, r.Host, state, strconv.FormatUint(r.Epoch, 10), strconv.Itoa(r.Version),
			strconv.Itoa(r.Restarts), orDash(numbers(r.GPUs)), orDash(r.From), r.Reason)
	}
	list.Print(out)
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
		{s.Waiting, "waiting for a lost copy"}, {s.Wanted - s.Placed, "unplaced"}, {s.Placed - s.Ready, "not ready"},
		{s.Leaderless, "leaderless"}, {s.Moving, "moving"}, {s.Outdated, "outdated"},
	} {
		if part.n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", part.n, part.what))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "not settled")
}
