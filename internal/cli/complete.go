package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/client"
)

// completionTimeout is how long a shell is kept waiting for a pool.
const completionTimeout = time.Second

func (a *app) completeFlags(cmd *cobra.Command, flags nameFlags) {
	for name, known := range flags {
		cmdline.CompleteFlag(cmd, name, a.completeNames(known))
	}
}

// completeArgs offers the names that are not on the line yet, while the command takes one more.
func (a *app) completeArgs(known nameSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, start string) ([]string, cobra.ShellCompDirective) {
		if cmd.ValidateArgs(append(slices.Clone(args), start)) != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		names, directive := a.completeNames(known)(cmd, args, start)
		return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(args, name) }), directive
	}
}

// completeNames offers the names that the pool returns within completionTimeout. It ignores errors.
func (a *app) completeNames(known nameSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, start string) (names []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		// Cobra parses the flags of the line being completed only after PersistentPreRunE has run.
		a.poolNamed = cmd.Flags().Changed("pool")
		c, err := a.dial(ctx, client.Config{})
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer c.Close()
		for name := range known(ctx, c) {
			// Other users choose these names, so skip any that a shell or a terminal would interpret.
			if strings.HasPrefix(name, start) && output.Escape(phrase.Command([]string{name})) == name {
				names = append(names, name)
			}
		}
		slices.Sort(names)
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
}
