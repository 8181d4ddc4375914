package cmdline

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// CompleteOffline gives cmd the completions that need no pool: fixed words, and paths
// where its help asks for a file or a directory.
func CompleteOffline(cmd *cobra.Command) {
	cmd.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	_, arguments, _ := strings.Cut(cmd.Use, " ")
	if first, _, _ := strings.Cut(arguments, " "); cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = firstArgument(CompletePath(strings.Trim(first, "[]")))
	}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		placeholder, _ := pflag.UnquoteUsage(flag)
		if words, fixed := flag.Value.(*choice); fixed {
			CompleteFlag(cmd, flag.Name, CompleteWords(words.valid...))
		} else if complete := CompletePath(placeholder); complete != nil {
			CompleteFlag(cmd, flag.Name, complete)
		}
	})
}

// CompletePath offers files or directories. It returns nil for a placeholder that stands for neither.
func CompletePath(placeholder string) cobra.CompletionFunc {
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

// CompleteWords offers fixed words.
func CompleteWords[T ~string](words ...T) cobra.CompletionFunc {
	return cobra.FixedCompletions(Strings(words), cobra.ShellCompDirectiveNoFileComp)
}

// CompleteFlag registers the completion of a flag that cmd has.
func CompleteFlag(cmd *cobra.Command, name string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(name, complete); err != nil {
		panic(err) // The flag is missing, or is completed twice.
	}
}
