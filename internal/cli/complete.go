package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/client"
)

// completePatience is how long a shell is kept waiting for a pool.
const completePatience = time.Second

// completeOffline gives cmd the completions that need no pool: fixed words, and paths
// where its help asks for a file or a directory.
func completeOffline(cmd *cobra.Command) {
	cmd.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	_, arguments, _ := strings.Cut(cmd.Use, " ")
	if first, _, _ := strings.Cut(arguments, " "); cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = firstArgument(completePath(strings.Trim(first, "[]")))
	}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		placeholder, _ := pflag.UnquoteUsage(flag)
		if words, fixed := flag.Value.(*choice); fixed {
			completeFlag(cmd, flag.Name, completeWords(words.valid...))
		} else if complete := completePath(placeholder); complete != nil {
			completeFlag(cmd, flag.Name, complete)
		}
	})
}

// completePath returns nil for a placeholder that stands for no path.
func completePath(placeholder string) cobra.CompletionFunc {
	switch strings.ToLower(placeholder) {
	case "file":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	case "dir", "directory":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	}
	return nil
}

func firstArgument(complete cobra.CompletionFunc) cobra.CompletionFunc {
	if complete == nil {
		return nil
	}
	return func(cmd *cobra.Command, args []string, start string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, start)
	}
}

func completeWords[T ~string](words ...T) cobra.CompletionFunc {
	return cobra.FixedCompletions(texts(words), cobra.ShellCompDirectiveNoFileComp)
}

func completeFlag(cmd *cobra.Command, name string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(name, complete); err != nil {
		panic(err) // The flag is missing, or is completed twice.
	}
}

func (a *app) completeFlags(cmd *cobra.Command, flags nameFlags) {
	for name, known := range flags {
		completeFlag(cmd, name, a.completeNames(known))
	}
}

// completeArgs offers the names that are not on the line yet, while the command takes one more.
func (a *app) completeArgs(known source) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, start string) ([]string, cobra.ShellCompDirective) {
		if cmd.ValidateArgs(append(slices.Clone(args), start)) != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		names, directive := a.completeNames(known)(cmd, args, start)
		return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(args, name) }), directive
	}
}

// completeNames offers what the pool gives in time, and says nothing of a failure.
func (a *app) completeNames(known source) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, start string) (names []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completePatience)
		defer cancel()
		// The line's flags were parsed only after the command that completes was prepared.
		a.poolNamed = cmd.Flags().Changed("pool")
		c, err := a.dial(ctx, client.Config{})
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer c.Close()
		for name := range known(ctx, c) {
			// Others choose these names, so none is offered that a shell or a terminal would act on.
			if strings.HasPrefix(name, start) && escaped(phrase.Command([]string{name})) == name {
				names = append(names, name)
			}
		}
		slices.Sort(names)
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
}
