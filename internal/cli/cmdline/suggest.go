package cmdline

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/billet-sched/billet/internal/text/spelling"
)

// Suggester words the errors for unknown commands and flags.
type Suggester struct {
	// Commands maps other tools' names for top-level commands to this program's.
	Commands map[string]string
	// SlurmFlags maps Slurm's flags to this program's.
	SlurmFlags map[string]string
}

// Add makes cmd suggest what a wrong subcommand or flag was meant to be.
func (s Suggester) Add(cmd *cobra.Command) {
	cmd.SetFlagErrorFunc(s.explainFlagError)
	if !cmd.HasSubCommands() {
		return
	}
	// Cobra checks the arguments only of a command that can run.
	if !cmd.Runnable() {
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	check := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		err := check(cmd, args)
		if err != nil && len(args) > 0 && (check(cmd, args[:1]) != nil || spelling.Nearest(args[0], subcommands(cmd)) != "") {
			return s.UnknownCommand(cmd, args[0])
		}
		return err
	}
}

// subcommands lists the names of the subcommands that are not hidden.
func subcommands(cmd *cobra.Command) (names []string) {
	for _, sub := range cmd.Commands() {
		if !sub.Hidden {
			names = append(names, sub.Name())
		}
	}
	return names
}

// UnknownCommand returns the error for a subcommand that parent lacks, with a suggestion.
func (s Suggester) UnknownCommand(parent *cobra.Command, typed string) error {
	names := subcommands(parent)
	if parent.HasParent() {
		return fmt.Errorf("unknown command %q for %q: %s", typed, parent.CommandPath(), remedy(typed, names))
	}
	if meant := cmp.Or(s.Commands[strings.ToLower(typed)], spelling.Nearest(typed, names)); meant != "" {
		return fmt.Errorf("unknown command %q: did you mean %q?", typed, meant)
	}
	return fmt.Errorf("unknown command %q", typed)
}

// remedy names the word that typed is a misspelling of, or else all that are valid.
func remedy(typed string, valid []string) string {
	if meant := spelling.Nearest(typed, valid); meant != "" {
		return fmt.Sprintf("did you mean %q?", meant)
	}
	return "use " + spelling.Alternatives(valid)
}

// valueForms replaces the words of Go's parsers, by pflag's name for a flag's type.
var valueForms = map[string]string{
	"int": "a whole number", "intSlice": "whole numbers", "uint": "a whole number, 0 or more",
	"bool": "true or false", "duration": "a time with its unit, such as 90s",
}

func (s Suggester) explainFlagError(cmd *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		flag := invalid.GetFlag()
		if form, known := valueForms[flag.Value.Type()]; known {
			return fmt.Errorf("--%s %q: use %s", flag.Name, invalid.GetValue(), form)
		}
		return fmt.Errorf("--%s %q: %w", flag.Name, invalid.GetValue(), invalid.Unwrap())
	}
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	// The flag may be right for the subcommand that was meant.
	if before := cmd.Flags().Args(); len(before) > 0 && cmd.HasSubCommands() && cmd.ValidateArgs(before) != nil {
		return cmd.ValidateArgs(before)
	}
	dashes := "--"
	typed := unknown.GetSpecifiedName()
	if letters := unknown.GetSpecifiedShortnames(); letters != "" {
		dashes = "-"
		typed, _, _ = strings.Cut(letters, "=")
	}
	if typed == "json" {
		return fmt.Errorf("unknown flag %sjson: did you mean -o json?", dashes)
	}
	if ours := s.SlurmFlags[typed]; ours != "" && cmd.Flags().Lookup(ours) != nil {
		return fmt.Errorf("unknown flag %s%s: in place of Slurm's flag, use --%s", dashes, typed, ours)
	}
	var names []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	if meant := spelling.Nearest(typed, names); meant != "" {
		return fmt.Errorf("unknown flag %s%s: did you mean --%s?", dashes, typed, meant)
	}
	return fmt.Errorf("unknown flag %s%s", dashes, typed)
}
