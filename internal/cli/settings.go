package cli

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v4"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func newSettings(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "settings",
		Short: "Show or change the pool's settings",
		Long:  `Show the pool's settings, with the defaults filled in, as a file that "billet settings apply" takes.`,
		Example: `  billet settings > pool.yaml
  billet settings apply pool.yaml`,
		Args: cmdline.Takes("", 0, 0),
		RunE: a.online(func(ctx context.Context, c *client.Client, _ []string) error { return a.settings(ctx, c) }),
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "apply FILE",
		Short: "Replace the pool's settings",
		Long: `Replace the pool's settings with those in a YAML or JSON file, or standard input for "-",
and show the result. What the file leaves out goes back to its default.`,
		Example: "  billet settings apply pool.yaml",
		Args:    cmdline.Takes("FILE", 1, 1),
		RunE:    func(cmd *cobra.Command, args []string) error { return a.applySettings(cmd.Context(), args[0]) },
	})
	return cmd
}

func (a *app) applySettings(ctx context.Context, path string) error {
	name, data, err := a.readFile(ctx, path)
	if err != nil {
		return err
	}
	settings, err := api.ReadSettings(name, data)
	if err != nil {
		return err
	}
	return a.connected(ctx, func(c *client.Client) error {
		if err := c.ApplySettings(ctx, settings); err != nil {
			return err
		}
		if len(settings.Groups) > 0 {
			a.checkGroups(ctx, c, settings.Groups)
		}
		name := c.Name()
		if len(settings.Administrators) > 0 && !slices.Contains(settings.Administrators, name) {
			a.notef("%s is not among the administrators, and so cannot change the settings again", name)
		}
		return a.settings(ctx, c)
	})
}

// checkGroups only warns: the settings are applied, and the hosts may be yet to join.
func (a *app) checkGroups(ctx context.Context, c *client.Client, groups []api.Group) {
	var hosts []api.Host
	for h, err := range c.Hosts(ctx) {
		if err != nil {
			a.notef("the settings are applied, but their groups were not checked against the hosts: %v", err)
			return
		}
		hosts = append(hosts, h.Host)
	}
	a.noteUnmatchedGroups(groups, hosts)
}

func (a *app) noteUnmatchedGroups(groups []api.Group, hosts []api.Host) {
	for i, g := range groups {
		if !slices.ContainsFunc(hosts, func(h api.Host) bool { return g.Matches(&h) }) {
			a.notef("groups[%d] (%s) matches no host, so it has no effect until one does",
				i, place(api.Host{Zone: g.Zone, Pod: g.Pod, Cluster: g.Cluster}))
		}
	}
}

func (a *app) settings(ctx context.Context, c *client.Client) error {
	settings, err := c.Settings(ctx)
	if err != nil {
		return err
	}
	if a.json() {
		return a.stdout.JSON(settings.WithDefaults())
	}
	text, err := asYAML(settings.WithDefaults())
	if err == nil {
		_, err = a.stdout.Write(text)
	}
	return err
}

// asYAML goes by way of JSON, whose tags and marshalers give the names, their order and the values.
func asYAML(v any) ([]byte, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	var root yaml.Node
	if err := yaml.Load(data, &root); err != nil {
		return nil, err
	}
	dropStyles(&root)
	addUnits(&root, "")
	return yaml.Dump(&root)
}

// addUnits rewrites the memory and disk in a queue's amounts, which JSON has in bytes. n is the value of the given key.
func addUnits(n *yaml.Node, key string) {
	for i, child := range n.Content {
		name := ""
		if n.Kind == yaml.MappingNode && i%2 == 1 {
			name = n.Content[i-1].Value
		}
		if (name == api.Memory || name == api.Disk) && (key == "guarantee" || key == "max" || key == "owner_max") {
			if q, err := api.ParseQuantity(name, child.Value); err == nil {
				child.Tag = ""
				child.Value = q.Text(name)
			}
		}
		addUnits(child, name)
	}
}

func dropStyles(n *yaml.Node) {
	n.Style = 0
	for _, child := range n.Content {
		dropStyles(child)
	}
}
