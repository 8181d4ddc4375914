package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/internal/text/spelling"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// hostFilter is what the flags of "billet hosts" ask for.
type hostFilter struct {
	states       []api.HostState
	place        api.Group
	labels, tags []string
}

func (f hostFilter) matches(h api.HostStatus) bool {
	lacksTag := func(tag string) bool { return !slices.Contains(h.Tags, strings.TrimSpace(tag)) }
	lacksLabel := func(label string) bool {
		name, values, valued := cutLabel(label)
		value, has := h.Labels[name]
		return !has || valued && !slices.Contains(values, value)
	}
	return inFilter(h.State, f.states) && f.place.Matches(&h.Host) && !slices.ContainsFunc(f.tags, lacksTag) &&
		!slices.ContainsFunc(f.labels, lacksLabel)
}

func newHosts(a *app) *cobra.Command {
	var f hostFilter
	names := nameFlags{"zone": zoneNames, "pod": podNames, "cluster": clusterNames, "tag": hostTags}
	cmd := &cobra.Command{
		Use:   "hosts",
		Short: "List the pool's hosts, with what is taken of each",
		Long: `List the hosts that match every filter, with what their tasks and replicas have asked for against what they offer.

ENFORCES lists the limits that a host enforces, and "separation" if it keeps owners apart.`,
		Example: `  billet hosts
  billet hosts --state lost,quarantined
  billet hosts --zone eu-1 --label gpu_model=A10,T4 --tag ssd`,
		Args: cmdline.Takes("", 0, 0),
	}
	cmd.RunE = a.online(func(ctx context.Context, c *client.Client, _ []string) error {
		hosts, err := collect(c.Hosts(ctx))
		if err != nil {
			return err
		}
		if len(hosts) == 0 && !a.json() {
			defer a.notef(`pool %s has no hosts: run "runtime-agent" on each machine that should take work`, a.pool)
		}
		defer a.noteUnknownLabels(labelValues(hosts), f.labels)
		hosts = filterList(hosts, f.matches)
		if len(hosts) == 0 {
			defer a.noteUnknownNames(ctx, c, cmd, names)
		}
		return printList(a, hosts, printHosts)
	})
	set := cmd.Flags()
	set.SortFlags = false
	set.Var(cmdline.SomeOf(&f.states, hostStates...), "state",
		"only hosts in one of these `states`: "+spelling.Alternatives(cmdline.Strings(hostStates)))
	set.StringVar(&f.place.Zone, "zone", "", "only hosts in the zone of this `name`")
	set.StringVar(&f.place.Pod, "pod", "", "only hosts in a pod of this `name`")
	set.StringVar(&f.place.Cluster, "cluster", "", "only hosts in a cluster of this `name`")
	set.StringArrayVar(&f.labels, "label", nil, "only hosts with a label, as `NAME[=V[,V]]`; repeat for more")
	set.StringSliceVar(&f.tags, "tag", nil, "only hosts with this `tag`; repeat for more")
	a.completeFlags(cmd, names)
	a.completeFlags(cmd, nameFlags{"label": hostLabels})
	return cmd
}

// labelValues returns the values that each label has on any of the hosts.
func labelValues(hosts []api.HostStatus) map[string][]string {
	values := map[string][]string{}
	for _, h := range hosts {
		for name, value := range h.Labels {
			values[name] = append(values[name], value)
		}
	}
	return values
}

// noteUnknownLabels is noteUnknownNames for the names and the values in --label.
func (a *app) noteUnknownLabels(known map[string][]string, filters []string) {
	for _, filter := range filters {
		name, values, valued := cutLabel(filter)
		if known[name] == nil {
			a.notef("--label: no host has the label %q%s", name, didYouMean(name, slices.Sorted(maps.Keys(known))))
			continue
		}
		for _, value := range values {
			if valued && !slices.Contains(known[name], value) {
				a.notef("--label: no host has %q as its %s%s", value, name, didYouMean(value, known[name]))
			}
		}
	}
}

// didYouMean ends a sentence with a suggestion, if there is a likely one.
func didYouMean(typed string, names []string) string {
	if meant := spelling.Nearest(typed, names); meant != "" {
		return fmt.Sprintf(": did you mean %q?", meant)
	}
	return ""
}

func printHosts(out *output.Stream, hosts []api.HostStatus) {
	resources := resourceColumns(hosts)
	heading := []string{"ID", "STATE", "TASKS", "REPLICAS"}
	for _, name := range resources {
		heading = append(heading, strings.ToUpper(name))
	}
	list := output.NewTable(append(heading, "HOLD", "PLACE", "TAGS", "LABELS", "ENFORCES")...)
	for _, h := range hosts {
		row := []string{h.ID, string(h.State), strconv.Itoa(h.Tasks), strconv.Itoa(h.Replicas)}
		if h.MaxTasks > 0 {
			// Replicas count against the limit too.
			row[2] += "/" + strconv.Itoa(max(0, h.MaxTasks-h.Replicas))
		}
		for _, name := range resources {
			row = append(row, usageCell(h, name))
		}
		row = append(row, orDash(hold(h)), orDash(place(h.Host)), orDash(strings.Join(h.Tags, ",")), orDash(pairs(h.Labels)))
		list.Row(append(row, orDash(strings.Join(slices.Sorted(slices.Values(h.Enforces)), ",")))...)
	}
	list.Print(out)
	for _, h := range hosts {
		if h.Reason != "" {
			out.Linef("%s is %s: %s", h.ID, h.State, h.Reason)
		}
	}
}

// usageCell writes how much of a resource is used, over what the host offers.
func usageCell(h api.HostStatus, name string) string {
	used := amount(name, h.Used[name])
	capacity := amount(name, h.Capacity[name])
	if h.Effective == nil || h.Effective[name] == h.Capacity[name] {
		return used + "/" + capacity
	}
	return fmt.Sprintf("%s/%s (%s real)", used, amount(name, h.Effective[name]), capacity)
}

// resourceColumns lists cpu, memory, and whatever else any host offers.
func resourceColumns(hosts []api.HostStatus) []string {
	others := map[string]bool{}
	for _, h := range hosts {
		for name, q := range h.Capacity {
			if q > 0 && name != api.CPU && name != api.Memory {
				others[name] = true
			}
		}
	}
	return append([]string{api.CPU, api.Memory}, slices.Sorted(maps.Keys(others))...)
}

func hold(h api.HostStatus) string {
	return strings.Join(keyValues([][2]string{
		{"context", h.HeldByContext}, {"reserved", h.ReservedFor}, {"serves", strings.Join(h.Serves, "+")}, {"task", h.HeldByTask},
	}), ",")
}

func place(h api.Host) string {
	return strings.Join(keyValues([][2]string{{"cluster", h.Cluster}, {"pod", h.Pod}, {"zone", h.Zone}}), ",")
}
