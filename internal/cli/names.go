package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/billet-sched/billet/internal/text/spelling"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// A nameSource lists the names of one kind that a pool has, perhaps with repeats. It serves
// completion and suggestions, so an error only ends the list.
type nameSource func(context.Context, *client.Client) iter.Seq[string]

// maxRecent is how many of the newest tasks, or of a service's partitions, give names. It is one page.
const maxRecent = 1000

// namesIn yields the names that each item has.
func namesIn[T any](items iter.Seq2[T, error], names func(T) []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for item, err := range items {
			if err != nil {
				return
			}
			for _, name := range names(item) {
				if name != "" && !yield(name) {
					return
				}
			}
		}
	}
}

func fromTasks(names func(api.TaskStatus) []string) nameSource {
	return func(ctx context.Context, c *client.Client) iter.Seq[string] {
		return namesIn(func(yield func(api.TaskStatus, error) bool) {
			n := 0
			for t, err := range c.Tasks(ctx, client.TaskFilter{Newest: true}) {
				n++
				if !yield(t, err) || n == maxRecent {
					return
				}
			}
		}, names)
	}
}

func fromHosts(names func(api.HostStatus) []string) nameSource {
	return func(ctx context.Context, c *client.Client) iter.Seq[string] { return namesIn(c.Hosts(ctx), names) }
}

func fromServices(names func(api.ServiceStatus) []string) nameSource {
	return func(ctx context.Context, c *client.Client) iter.Seq[string] { return namesIn(c.Services(ctx), names) }
}

func noNames(context.Context, *client.Client) iter.Seq[string] { return slices.Values([]string{}) }

func queuePaths(ctx context.Context, c *client.Client) iter.Seq[string] {
	return namesIn(c.Queues(ctx), func(q activity.QueueStatus) []string { return []string{q.Path} })
}

var (
	// taskIDs includes arrays.
	taskIDs      = fromTasks(func(t api.TaskStatus) []string { return []string{t.Array, t.ID} })
	arrayIDs     = fromTasks(func(t api.TaskStatus) []string { return []string{t.Array} })
	contextNames = fromTasks(func(t api.TaskStatus) []string { return []string{t.Context} })
	taskOwners   = fromTasks(func(t api.TaskStatus) []string { return []string{t.Owner} })

	hostIDs      = fromHosts(func(h api.HostStatus) []string { return []string{h.ID} })
	zoneNames    = fromHosts(func(h api.HostStatus) []string { return []string{cmp.Or(h.Zone, api.DefaultGroup)} })
	podNames     = fromHosts(func(h api.HostStatus) []string { return []string{cmp.Or(h.Pod, api.DefaultGroup)} })
	clusterNames = fromHosts(func(h api.HostStatus) []string { return []string{cmp.Or(h.Cluster, api.DefaultGroup)} })
	hostTags     = fromHosts(func(h api.HostStatus) []string { return h.Tags })
	hostLabels   = fromHosts(func(h api.HostStatus) (labels []string) {
		for _, name := range slices.Sorted(maps.Keys(h.Labels)) {
			labels = append(labels, name+"="+h.Labels[name])
		}
		return labels
	})

	serviceNames   = fromServices(func(s api.ServiceStatus) []string { return []string{s.Name} })
	serviceOwners  = fromServices(func(s api.ServiceStatus) []string { return []string{s.Owner} })
	partitionNames = fromServices(func(s api.ServiceStatus) (names []string) {
		for p := range min(s.Partitions, maxRecent) {
			names = append(names, partitionName(s.Name, p))
		}
		return names
	})
)

func either(first, second nameSource) nameSource {
	return func(ctx context.Context, c *client.Client) iter.Seq[string] {
		return slices.Values(slices.AppendSeq(slices.Collect(first(ctx, c)), second(ctx, c)))
	}
}

// meant returns the name that typed is a misspelling of, or "" if it is correct or resembles none.
func (known nameSource) meant(ctx context.Context, c *client.Client, typed string) string {
	names := slices.Collect(known(ctx, c))
	if slices.Contains(names, typed) {
		return ""
	}
	return spelling.Nearest(typed, names)
}

// addSuggestion adds a suggestion to an error that quotes one of the typed names as unknown.
func (known nameSource) addSuggestion(ctx context.Context, c *client.Client, err error, typed ...string) error {
	if !errors.Is(err, client.ErrNotFound) {
		return err
	}
	text := err.Error()
	if i := slices.IndexFunc(typed, func(name string) bool { return strings.Contains(text, strconv.Quote(name)) }); i >= 0 {
		if meant := known.meant(ctx, c, typed[i]); meant != "" {
			return fmt.Errorf("%w\ndid you mean %q?", err, meant)
		}
	}
	return err
}

// onNames finishes a command whose arguments are names in the pool: the shell completes them,
// and a wrong one gets a suggestion.
func (a *app) onNames(cmd *cobra.Command, known nameSource, do action) *cobra.Command {
	cmd.ValidArgsFunction = a.completeArgs(known)
	cmd.RunE = a.online(func(ctx context.Context, c *client.Client, args []string) error {
		return known.addSuggestion(ctx, c, do(ctx, c, args), args...)
	})
	return cmd
}

// nameFlags has the source of each of a command's flags that take a name in the pool.
type nameFlags map[string]nameSource

// noteUnknownNames warns about each of a command's filters that names something the pool lacks.
// That is not an error: it may have gone or be yet to come, and scripts poll for it.
func (a *app) noteUnknownNames(ctx context.Context, c *client.Client, cmd *cobra.Command, flags nameFlags) {
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		flag := cmd.Flag(name)
		if !flag.Changed {
			continue
		}
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		known := slices.Collect(flags[name](ctx, c))
		for _, typed := range values {
			if typed == "" || slices.Contains(known, strings.TrimSpace(typed)) || !confirmMissing(ctx, c, cmd, name, typed) {
				continue
			}
			if meant := spelling.Nearest(typed, known); meant != "" {
				a.notef("--%s %q: did you mean %q?", name, typed, meant)
			} else {
				a.notef("--%s %q: pool %s has no such %s at present", name, typed, a.pool, name)
			}
		}
	}
}

// confirmMissing reports whether a name that a source did not list is really absent. A source
// lists only the newest tasks' names, and none if the pool does not answer.
func confirmMissing(ctx context.Context, c *client.Client, cmd *cobra.Command, flag, name string) bool {
	switch {
	case flag == "task" || flag == "request" || flag == "array":
		_, err := c.Status(ctx, name)
		return errors.Is(err, client.ErrNotFound)
	case flag == "context":
		_, err := c.Context(ctx, name)
		return errors.Is(err, client.ErrNotFound)
	case flag == "owner" && cmd.Name() == "tasks":
		for range c.Tasks(ctx, client.TaskFilter{Owner: name}) {
			return false
		}
	}
	return c.Ping(ctx) == nil
}
